"""A run is a plan of stages. Each has a folder, and is finished once that holds `done.json`."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tstm.core.resources import peak_memory
from tstm.core.trees import flatten
from tstm.recipes.tree import Recipe

if TYPE_CHECKING:
    from tstm.run.job import Job

Summary = dict[str, Any]


@dataclass(frozen=True)
class Stage:
    work: Callable[[Any, Path], Summary]
    """From the job and the stage's folder to what `done.json` reports."""
    after: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    """The branches of the settings that it depends on, beside those of the stages before it."""
    scratch: str | None = None
    """A file that it needs only until it has finished."""


class Plan(dict[str, Stage]):
    """Stages by name. The last is what the run is for."""

    def reads(self, name: str) -> set[str]:
        return {*self[name].reads}.union(*map(self.reads, self[name].after))

    def key(self, name: str, recipe: Recipe) -> dict[str, Any]:
        """All settings that decide a stage's result, but for the seed."""
        return flatten(recipe.model_dump(mode="json", include=self.reads(name)))

    def carry_out(self, job: "Job") -> None:
        self._ensure(job, list(self)[-1])
        for name, stage in self.items():
            if stage.scratch and job.run.stage_summary(name) is not None:
                (job.run.path / name / stage.scratch).unlink(missing_ok=True)

    def _ensure(self, job: "Job", name: str) -> None:
        """A finished stage needs none of those before it."""
        if job.run.stage_summary(name) is not None:
            return
        for earlier in self[name].after:
            self._ensure(job, earlier)
        started = time.monotonic()
        summary = self[name].work(job, job.run.path / name)
        usage = {"seconds": round(time.monotonic() - started, 1), "peak_memory": peak_memory()}
        job.run.finish_stage(
            name, usage | {"device": job.device.type, "threads": job.threads} | summary
        )
