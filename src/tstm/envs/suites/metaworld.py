"""Meta-World: fifty tasks for one arm, which all earn from 0 to 10 a control step."""

from collections import defaultdict
from operator import methodcaller
from pathlib import Path

from tstm.envs.base import EnvSettings, PixelEnv
from tstm.envs.disturbances import DISTURBED_SCENES
from tstm.envs.extras import require
from tstm.envs.render.gl import ensure_gl
from tstm.envs.rivals import Rival
from tstm.envs.suites import Suite, published_beside
from tstm.envs.videos import missing_videos

_PREFIX = "metaworld_"
# Listed here so that a name resolves without the package.
_TASKS = """
assembly basketball bin_picking box_close button_press button_press_topdown
button_press_topdown_wall button_press_wall coffee_button coffee_pull coffee_push dial_turn
disassemble door_close door_lock door_open door_unlock drawer_close drawer_open faucet_close
faucet_open hammer hand_insert handle_press handle_press_side handle_pull handle_pull_side
lever_pull peg_insert_side peg_unplug_side pick_out_of_hole pick_place pick_place_wall plate_slide
plate_slide_back plate_slide_back_side plate_slide_side push push_back push_wall reach reach_wall
shelf_place soccer stick_pull stick_push sweep sweep_into window_close window_open
"""
_TESTS = ("video_hard", "clutter")


def make(task: str, scene: str, settings: EnvSettings, data: Path | None) -> PixelEnv:
    require("metaworld", task)
    ensure_gl()
    from tstm.envs.metaworld.env import MetaWorldEnv

    return MetaWorldEnv(task.removeprefix(_PREFIX), scene, settings, data)


def _rivals() -> tuple[Rival, ...]:
    """MWM after each number of frames."""
    ((source, results),) = published_beside(__file__).items()
    shares: dict[int, dict[str, dict[str, float]]] = defaultdict(dict)
    for task, figures in results.items():
        for name, (share,) in figures["success"].items():
            if name.startswith("MWM"):
                shares[int(name[4:-1])][task] = {"train": 100 * share}
    return tuple(Rival(f"MWM at {k}k frames", source, shares[k], "success") for k in sorted(shares))


SUITE = Suite(
    tasks=tuple(_PREFIX + task for task in _TASKS.split()),
    make=make,
    test_scenes=_TESTS,
    headline=_TESTS,
    pooled=True,
    missing=missing_videos,
    require=lambda task: require("metaworld", task),
    controller=methodcaller("expert_action"),
    controller_name="expert",
    named_only=lambda task: DISTURBED_SCENES,
    rivals=_rivals(),
)
