"""DMC-GB and DMC-GB2: the tasks of dm_control, which all score from 0 to 1000."""

from pathlib import Path

from tstm.envs.base import EnvSettings, PixelEnv
from tstm.envs.disturbances import DISTURBED_SCENES
from tstm.envs.dmc.colours import COLOUR_SCENES
from tstm.envs.dmc.gb2 import GB2_SCENES, GB2_TASKS, GEOMETRIC, PHOTOMETRIC
from tstm.envs.extras import require
from tstm.envs.render.gl import ensure_gl
from tstm.envs.rivals import read_rivals
from tstm.envs.scene_data import VIDEO_SCENES
from tstm.envs.suites import Suite, published_beside
from tstm.envs.videos import missing_videos

# The suite of the pinned dm_control, listed here so that a name resolves without importing it.
_DOMAINS = {
    "acrobot": "swingup swingup_sparse",
    "ball_in_cup": "catch",
    "cartpole": "balance balance_sparse swingup swingup_sparse two_poles three_poles",
    "cheetah": "run",
    "dog": "stand walk trot run fetch",
    "finger": "spin turn_easy turn_hard",
    "fish": "upright swim",
    "hopper": "stand hop",
    "humanoid": "stand walk run run_pure_state",
    "humanoid_CMU": "stand walk run",
    "lqr": "lqr_2_1 lqr_6_2",
    "manipulator": "bring_ball bring_peg insert_ball insert_peg",
    "pendulum": "swingup",
    "point_mass": "easy hard",
    "quadruped": "walk run escape fetch",
    "reacher": "easy hard",
    "stacker": "stack_2 stack_4",
    "swimmer": "swimmer6 swimmer15",
    "walker": "stand walk run",
}
_TASKS = {f"{d}_{task}": (d, task) for d, tasks in _DOMAINS.items() for task in tasks.split()}


def make(task: str, scene: str, settings: EnvSettings, data: Path | None) -> PixelEnv:
    require("dmc", task)
    ensure_gl()
    from tstm.envs.dmc.env import DmcEnv

    return DmcEnv(*_TASKS[task], scene, settings, data)


SUITE = Suite(
    tasks=tuple(_TASKS),
    make=make,
    test_scenes=(*COLOUR_SCENES, *VIDEO_SCENES),
    headline=tuple(VIDEO_SCENES),
    pooled=True,
    missing=missing_videos,
    require=lambda task: require("dmc", task),
    published=published_beside(__file__),
    named_only=lambda task: DISTURBED_SCENES + GB2_SCENES * (task in GB2_TASKS),
    means={"gb2_geometric": GEOMETRIC, "gb2_photometric": PHOTOMETRIC},
    rivals=read_rivals(Path(__file__).with_name("dmc_rivals.toml")),
    any_repeat=GB2_SCENES,
)
