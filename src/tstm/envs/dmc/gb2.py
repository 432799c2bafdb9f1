"""DMC-GB2's twelve modes: each episode's camera turn, colours and clip. Episodes count from 1."""

import numpy as np

from tstm.envs.disturbances import Disturbance, turned

GB2_TASKS = (
    *("walker_walk", "walker_stand", "cheetah_run"),
    *("finger_spin", "cartpole_swingup", "ball_in_cup_catch"),
)
GEOMETRIC, PHOTOMETRIC = (
    tuple(f"gb2_{kind}_{level}" for kind in kinds for level in ("easy", "hard"))
    for kinds in (("rotate", "shift", "rotate_shift"), ("color", "video", "color_video"))
)
GB2_SCENES = (*GEOMETRIC, *PHOTOMETRIC)
SHIFTS = {
    "walker": ((-10, 10), (-10, 10)),
    "cheetah": ((-10, 10), (-10, 10)),
    "cartpole": ((-8, 8), (-10, 10)),
    "finger": ((-6, 6), (-6, 12)),
    "ball_in_cup": ((-6, 6), (-6, 12)),
}
"""The ends of the pan and of the tilt in the hard modes, in degrees."""
_VIEWS = 100


def gb2_turn(scene: str, domain: str, seed: int, episode: int) -> Disturbance | None:
    """None in any scene but the geometric modes."""
    if scene not in GEOMETRIC:
        return None
    easy = scene.endswith("easy")
    view = np.random.RandomState(seed % 2**32).permutation(_VIEWS)[(episode - 1) % _VIEWS]
    roll = (90 if easy else 180) * (2 * view / _VIEWS - 1) * ("rotate" in scene)
    pans, tilts = np.array(SHIFTS[domain]) / (1.5 if easy else 1) * ("shift" in scene)
    around = 4 * view / _VIEWS  # edges of the rectangle that have been walked
    pan = np.interp(around, range(5), pans[[0, 1, 1, 0, 0]])
    tilt = np.interp(around, range(5), tilts[[0, 0, 1, 1, 0]])
    return Disturbance(turned(pan, tilt, roll))


def gb2_entries(seed: int, episode: int) -> tuple[int, int]:
    """The episode's colouring and its clip, each modulo the length of its list."""
    clip = int(np.random.RandomState(seed % 2**32).randint(100)) + episode
    return clip - 1, clip
