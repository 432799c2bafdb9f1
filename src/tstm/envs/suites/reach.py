"""Reach: one task, judged by its mean over five test scenes."""

from operator import methodcaller
from pathlib import Path

from tstm.envs.base import EnvSettings, PixelEnv
from tstm.envs.disturbances import DISTURBED_SCENES
from tstm.envs.reach.scenes import TINTS
from tstm.envs.render.gl import ensure_gl
from tstm.envs.suites import Suite, published_beside

_TESTS = tuple(TINTS)[1:]


def make(task: str, scene: str, settings: EnvSettings, data: Path | None) -> PixelEnv:
    ensure_gl()
    from tstm.envs.reach.env import ReachEnv

    return ReachEnv(scene, settings)


SUITE = Suite(
    tasks=("reach",),
    make=make,
    test_scenes=_TESTS,
    headline=_TESTS,
    headline_mean="test1-5",
    published=published_beside(__file__),
    controller=methodcaller("straight_line_action"),
    controller_name="straight_line",
    named_only=lambda task: DISTURBED_SCENES,
)
