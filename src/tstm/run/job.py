"""Everything that the stages of one run share, checked before the run's folder is touched."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from tstm.core import trust
from tstm.core.console import log
from tstm.core.resources import count_threads, peak_memory
from tstm.core.runs import RunFolder, differences, versions
from tstm.core.seeds import derive_seed
from tstm.core.types import Images
from tstm.envs.backgrounds import background_videos, training_images
from tstm.envs.base import PixelEnv
from tstm.envs.tasks import Task
from tstm.recipes.tree import Recipe
from tstm.run.identity import (
    Source,
    other_run,
    refuse_other_code,
    refuse_other_settings,
    source_of,
)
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

    def stored(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class Job:
    task: Task
    recipe: Recipe
    run: RunFolder
    facts: EnvFacts
    images: Images
    device: torch.device
    threads: int
    accept_edits: bool = False

    @classmethod
    def prepare(
        cls,
        task: Task,
        recipe: Recipe,
        out: Path,
        device: str,
        threads: int | None,
        data: Path | None = None,
        accept_edits: bool = False,
    ) -> "Job":
        run = RunFolder(out)
        run.check_usable()
        images = training_images(recipe.backgrounds, data)
        refuse_other_settings(run, task, recipe, images)
        refuse_other_code(run, source_of(task, recipe.method), accept_edits)
        chosen, threads = pick_device(device, recipe.large_networks), count_threads(threads)
        scale = 0.0 if task.own else None
        if run.record_file.exists():
            scale = run.record().get("environment", {}).get("least_reward_scale")
        with closing(task.make("train", recipe.env, training=True)) as env:
            bounds = env.action_low.tolist(), env.action_high.tolist()
            facts = EnvFacts(*bounds, env.action_repeat, env.episode_steps, env.has_masks, scale)
        return cls(task, recipe, run, facts, images, chosen, threads, accept_edits)

    @cached_property
    def source(self) -> Source:
        return source_of(self.task, self.recipe.method)

    def make_env(self) -> PixelEnv:
        return self.task.make("train", self.recipe.env, training=True)

    def seed(self, *purpose: str) -> int:
        return derive_seed(self.recipe.seed, *purpose)

    def claim(self, about: dict[str, Any]) -> None:
        """Write the record of a new run, or check that of an old one. Call it under the lock."""
        run = self.run
        inputs = {"backgrounds": self.images.describe(), "environment": self.facts.stored()}
        if run.record_file.exists():
            self._go_on(inputs | {"kind": about["kind"]})
        else:
            record = {"task": self.task.name, "method": self.recipe.method, **about}
            seen = sorted(set(background_videos(self.recipe.backgrounds).values()))
            code = {"source": self.source, "background_videos": seen}
            run.create(record | {"settings": self.recipe.stored()} | inputs | code)
        self.remember()

    def remember(self) -> None:
        """That this user has named the run's modules. It lasts until the record changes."""
        trust.remember(self.run.record_file, [self.task.name, self.recipe.method])

    def _go_on(self, inputs: dict[str, Any]) -> None:
        """Refuse another run's folder, and record what has changed since the last attempt."""
        run, stored = self.run, self.run.record()
        refuse_other_settings(run, self.task, self.recipe, self.images)
        refuse_other_code(run, self.source, self.accept_edits)
        if "path" in inputs["backgrounds"]:  # the folder may have moved
            inputs["backgrounds"]["path"] = stored["backgrounds"].get("path")
        if changes := differences(stored, stored | inputs):
            raise other_run(run, changes)
        if run.stage_summary("rl" if inputs["kind"] == "policy" else "mask_check") is not None:
            return
        if stored.get("source") != self.source:
            earlier = [stored["source"]] if "source" in stored else []
            earlier = stored.get("earlier_sources", []) + earlier
            run.amend({"source": self.source} | ({"earlier_sources": earlier} if earlier else {}))
        attempts = [stored.get("versions", {}), *stored.get("resumed_with", [])]
        if changes := differences(attempts[-1], versions()):
            log.warning("This run goes on with other versions: %s.", "; ".join(changes))
            run.amend({"resumed_with": [*attempts[1:], versions()]})

    def stage(self, name: str, work: Callable[[Path], dict[str, Any]]) -> dict[str, Any]:
        """Run `work` in the stage's folder, unless it has finished before. Returns its summary."""
        summary = self.run.stage_summary(name)
        if summary is None:
            started = time.monotonic()
            summary = work(self.run.path / name)
            usage = {"seconds": round(time.monotonic() - started, 1), "peak_memory": peak_memory()}
            summary = usage | {"device": self.device.type, "threads": self.threads} | summary
            self.run.finish_stage(name, summary)
        return summary
