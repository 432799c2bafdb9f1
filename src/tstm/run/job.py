"""Everything that the stages of one run share, checked before the run's folder is touched."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tstm.core.resources import count_threads
from tstm.core.runs import RunFolder
from tstm.core.seeds import derive_seed
from tstm.core.types import Images
from tstm.envs.backgrounds import training_images
from tstm.envs.base import PixelEnv
from tstm.envs.tasks import Task
from tstm.labels.source import Recorder
from tstm.recipes.tree import Recipe
from tstm.run.demo_stage import demos_of
from tstm.run.identity import Source, source_of
from tstm.tensors.device import pick_device


@dataclass(frozen=True)
class EnvFacts:
    """What a policy must know of its environment."""

    action_low: list[float]
    action_high: list[float]
    action_repeat: int
    episode_steps: int
    has_masks: bool
    least_reward_scale: float | None = None
    """Rewards are divided by the largest one seen, or by this if it is more. None: the action
    repeat, which bounds a benchmark's. A user's rewards may be of any size, so theirs is 0."""
    state_size: int | None = None

    @classmethod
    def of(cls, env: PixelEnv, least_reward_scale: float | None = None) -> "EnvFacts":
        bounds = env.action_low.tolist(), env.action_high.tolist()
        episodes = env.action_repeat, env.episode_steps
        return cls(*bounds, *episodes, env.has_masks, least_reward_scale, env.state_size or None)

    def stored(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class Job:
    """All that training a segmenter on stored clips needs."""

    name: str
    """Of the task, or of the footage."""
    recipe: Recipe
    run: RunFolder
    images: Images
    device: torch.device
    threads: int
    source: Source

    def seed(self, *purpose: str) -> int:
        return derive_seed(self.recipe.seed, *purpose)

    def inputs(self) -> dict[str, Any]:
        """What must stay as it is between attempts, beside the settings and the code."""
        return {"backgrounds": self.images.describe()}


@dataclass(frozen=True)
class TaskJob(Job):
    task: Task
    facts: EnvFacts
    data: Path | None = None
    snapshot_seconds: float = 30

    @classmethod
    def prepare(
        cls,
        task: Task,
        recipe: Recipe,
        out: Path,
        device: str,
        threads: int | None,
        data: Path | None = None,
    ) -> "TaskJob":
        run, images = RunFolder(out), training_images(recipe.backgrounds, data)
        source = source_of(task, recipe.method)
        chosen, threads = pick_device(device, recipe.large_networks), count_threads(threads)
        scale = 0.0 if task.own else None
        if run.record_file.exists():
            scale = run.record().get("environment", {}).get("least_reward_scale")
        with closing(task.make("train", recipe.env, training=True)) as env:
            facts = EnvFacts.of(env, scale)
        return cls(task.name, recipe, run, images, chosen, threads, source, task, facts, data)

    @property
    def make_env(self) -> Callable[[], PixelEnv]:
        return partial(self.task.make, "train", self.recipe.env, training=True)

    @property
    def recorder(self) -> Recorder:
        recipe = self.recipe
        play = recipe.seed, recipe.window, recipe.labels.hold
        demos = partial(demos_of, self)
        return Recorder(self.name, self.make_env, *play, recipe.env.camera_count, demos)

    def inputs(self) -> dict[str, Any]:
        return super().inputs() | {"environment": self.facts.stored()}
