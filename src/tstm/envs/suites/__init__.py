"""The benchmarks. Each file here defines one `SUITE`, and imports its simulator only in `make`."""

import pkgutil
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from statistics import fmean

from tstm.core.errors import UserError
from tstm.core.names import canonical
from tstm.core.types import Actions
from tstm.envs.base import EnvSettings, PixelEnv
from tstm.envs.rivals import Rival

Figures = dict[str, dict[str, dict[str, list[float]]]]
"""By task, scene and method: [mean] or [mean, spread]. A mean across tasks stands under their
sorted names, joined by `+`."""


@dataclass(frozen=True, eq=False)
class Suite:
    """Tasks that share their scenes, and how their scores are summed up."""

    tasks: tuple[str, ...]
    make: Callable[[str, str, EnvSettings, Path | None], PixelEnv]
    """From the task, the scene, the settings and the data folder."""
    test_scenes: tuple[str, ...] = ()
    """Those beside `train`."""
    headline: tuple[str, ...] = ()
    """The scenes that it is judged by. A report of several tasks has a table for each."""
    headline_mean: str = ""
    """If it is judged by their mean instead, the name of that."""
    pooled: bool = False
    """Whether its tasks score on one scale, so that they can be averaged."""
    missing: Callable[[str, Path | None], str | None] = lambda scene, data: None
    """From a scene and the data folder: what it lacks, if anything, and how to get that."""
    require: Callable[[str], None] = lambda task: None
    """Refuses a task if its simulator is not installed, without importing that."""
    published: Mapping[str, Figures] = field(default_factory=dict)
    """By source. Of two figures for one thing, the first counts."""
    controller: Callable[[PixelEnv], Actions] | None = None
    """A script that reads the true state of an environment: the practical ceiling."""
    controller_name: str = "controller"
    """What its score is called."""
    named_only: Callable[[str], tuple[str, ...]] = lambda task: ()
    """A task's further scenes, which are scored only when named."""
    means: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Further means of scenes, by name. A report of several tasks has a table for each."""
    rivals: tuple[Rival, ...] = ()
    """Published scores of methods that tstm does not have."""
    any_repeat: tuple[str, ...] = ()
    """The scenes whose benchmark lets a policy hold its actions for as long as it likes."""

    def __post_init__(self) -> None:
        if unknown := sorted(set(self.headline) - set(self.scenes)):
            raise UserError(f"A suite's headline names '{unknown[0]}'. Add it to its test_scenes.")

    @property
    def scenes(self) -> tuple[str, ...]:
        return ("train", *self.test_scenes)

    def offers(self, task: str, mean: str) -> bool:
        """Whether the task has every scene of that one of `means`."""
        return {*self.means.get(mean, ())} <= {*self.scenes, *self.named_only(task)}

    def mean(self, returns: Mapping[str, float]) -> dict[str, float]:
        """Each mean under its name, the headline's first, if none of its scenes is missing."""
        return {
            name: fmean(returns[scene] for scene in scenes)
            for name, scenes in {self.headline_mean: self.headline, **self.means}.items()
            if name and set(scenes) <= returns.keys()
        }


def published_beside(file: str) -> dict[str, Figures]:
    """From the TOML file of the same name, in which each table has a `source` and `results`."""
    tables = tomllib.loads(Path(file).with_suffix(".toml").read_text(encoding="utf-8"))
    return {table["source"]: table["results"] for table in tables.values()}


@cache
def suites_by_task() -> dict[str, Suite]:
    found, files = {}, dict[str, str]()
    for file in (module.name for module in pkgutil.iter_modules(__path__)):
        suite = getattr(import_module(f"{__name__}.{file}"), "SUITE", None)
        if not isinstance(suite, Suite):
            raise UserError(f"{__path__[0]}/{file}.py must define `SUITE = Suite(...)`.")
        for task in suite.tasks:
            if (first := files.setdefault(canonical(task), file)) != file:
                raise UserError(f"The suites {first} and {file} both have '{task}'. Rename one.")
            found[task] = suite
    return found
