"""Everything that the stages of one run share, checked before the run's folder is touched."""

import dataclasses
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from tstm.core.errors import UserError
from tstm.core.resources import count_threads, peak_memory
from tstm.core.runs import RunFolder, differences
from tstm.core.seeds import derive_seed
from tstm.core.types import Images
from tstm.envs.base import PixelEnv
from tstm.envs.tasks import Task
from tstm.envs.videos import refuse_as_backgrounds
from tstm.media.backgrounds import BackgroundFolder
from tstm.media.leaves import DeadLeaves
from tstm.tensors.device import pick_device
from tstm.workflow.recipe import validate
from tstm.workflow.settings import Recipe


@dataclass(frozen=True)
class EnvFacts:
    """What a policy must know of its environment."""

    action_low: list[float]
    action_high: list[float]
    action_repeat: int
    episode_steps: int
    has_masks: bool


@dataclass(frozen=True)
class Job:
    task: Task
    recipe: Recipe
    run: RunFolder
    facts: EnvFacts
    images: Images
    device: torch.device
    threads: int

    @classmethod
    def prepare(
        cls,
        task: Task,
        recipe: Recipe,
        out: Path,
        device: str,
        threads: int | None,
        data: Path | None = None,
    ) -> "Job":
        run = RunFolder(out)
        run.check_usable()
        images = training_images(recipe.backgrounds, data)
        refuse_other_settings(run, task, recipe, images)
        chosen, threads = pick_device(device, recipe.large_networks), count_threads(threads)
        with closing(task.make("train", recipe.env, training=True)) as env:
            bounds = env.action_low.tolist(), env.action_high.tolist()
            facts = EnvFacts(*bounds, env.action_repeat, env.episode_steps, env.has_masks)
        return cls(task, recipe, run, facts, images, chosen, threads)

    def make_env(self) -> PixelEnv:
        return self.task.make("train", self.recipe.env, training=True)

    def seed(self, *purpose: str) -> int:
        return derive_seed(self.recipe.seed, *purpose)

    def claim(self, about: dict[str, Any]) -> None:
        """Write the record of a new run, or check that of an old one. Call it under the lock."""
        inputs = {
            "backgrounds": self.images.describe(),
            "environment": dataclasses.asdict(self.facts),
        }
        if not self.run.record_file.exists():
            record = {"task": self.task.name, "method": self.recipe.method, **about}
            self.run.create(record | {"settings": self.recipe.stored()} | inputs)
            return
        refuse_other_settings(self.run, self.task, self.recipe, self.images)
        stored = self.run.record()
        if "path" in inputs["backgrounds"]:  # the folder may have moved
            inputs["backgrounds"]["path"] = stored["backgrounds"].get("path")
        if changes := differences(stored, stored | inputs | {"kind": about["kind"]}):
            raise _other_run(self.run, changes)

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


def training_images(backgrounds: str | None, data: Path | None = None) -> Images:
    refuse_as_backgrounds(backgrounds, data)
    return BackgroundFolder(backgrounds) if backgrounds else DeadLeaves()


def refuse_other_settings(run: RunFolder, task: Task, recipe: Recipe, images: Images) -> None:
    """Where the replay and the backgrounds are kept changes no number, so that may differ."""
    if not run.record_file.exists():
        return
    record = run.record()
    stored: dict[str, Any] = {"task": record["task"]} | validate(record["settings"]).stored()
    wanted: dict[str, Any] = {"task": task.name} | recipe.stored()
    wanted["replay"]["on_disk"] = stored["replay"]["on_disk"]
    if recipe.backgrounds and stored["backgrounds"] not in (None, recipe.backgrounds):
        fingerprint = record.get("backgrounds", {}).get("fingerprint")
        if fingerprint == images.describe()["fingerprint"]:
            wanted["backgrounds"] = stored["backgrounds"]
    if changes := differences(stored, wanted):
        raise _other_run(run, changes)


def _other_run(run: RunFolder, changes: list[str]) -> UserError:
    more = f"; and {len(changes) - 4} more" if len(changes) > 4 else ""
    return UserError(
        f"{run.path} holds a run with other settings: {'; '.join(changes[:4])}{more}. "
        "Use its settings to resume it, or choose another --out."
    )
