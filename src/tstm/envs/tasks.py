"""From a task's name to its environments. Nothing here needs OpenGL until one is made."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym

from tstm.core.errors import UserError, canonical, choose
from tstm.envs.base import EnvSettings, PixelEnv
from tstm.envs.colours import COLOUR_SCENES
from tstm.envs.gl import ensure_gl
from tstm.envs.reach_scenes import TINTS
from tstm.envs.videos import VIDEO_SCENES, missing_videos

_DEFAULTS = EnvSettings()
# The suite of the pinned dm_control, listed here so that a name resolves without importing it.
_SUITE = {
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
    "manipulator": "bring_ball bring_peg insert_ball insert_peg",
    "pendulum": "swingup",
    "point_mass": "easy hard",
    "quadruped": "walk run escape fetch",
    "reacher": "easy hard",
    "stacker": "stack_2 stack_4",
    "swimmer": "swimmer6 swimmer15",
    "walker": "stand walk run",
}


@dataclass(frozen=True)
class Task:
    """One task in all its scenes, `train` first."""

    name: str
    scenes: tuple[str, ...]
    build: Callable[[str, EnvSettings, Path | None], PixelEnv]

    def make(
        self,
        scene: str = "train",
        settings: EnvSettings = _DEFAULTS,
        *,
        training: bool = False,
        data: Path | None = None,
    ) -> PixelEnv:
        """A new environment. Only one for `training` may render cheaply."""
        scene = choose(scene, self.scenes, "scene")
        if training and scene != "train":
            raise UserError(f"Training sees the scene 'train' only; '{scene}' is for evaluation.")
        if not training:
            settings = settings.model_copy(update={"cheap_render": False})
        return self.build(scene, settings, data)

    def missing(self, scene: str, data: Path | None) -> str | None:
        """If the scene cannot run for want of videos, one line that says how to get them."""
        return missing_videos(choose(scene, self.scenes, "scene"), data)


def _reach() -> Task:
    def build(scene: str, settings: EnvSettings, data: Path | None) -> PixelEnv:
        ensure_gl()
        from tstm.envs.reach import ReachEnv

        return ReachEnv(scene, settings)

    return Task("reach", tuple(TINTS), build)


def _dmc(domain: str, task: str) -> Task:
    def build(scene: str, settings: EnvSettings, data: Path | None) -> PixelEnv:
        ensure_gl()
        from tstm.envs.dmc import DmcEnv

        return DmcEnv(domain, task, scene, settings, data)

    return Task(f"{domain}_{task}", ("train", *COLOUR_SCENES, *VIDEO_SCENES), build)


BENCHMARKS = {
    task.name: task
    for task in (
        _reach(),
        *(_dmc(domain, task) for domain, tasks in _SUITE.items() for task in tasks.split()),
    )
}


def find_task(task: str | Callable[[], gym.Env]) -> Task:
    """A benchmark's name, a Gymnasium id, or a function that makes a Gymnasium environment."""
    assert isinstance(task, str)
    return BENCHMARKS[choose(canonical(task), BENCHMARKS, "task")]
