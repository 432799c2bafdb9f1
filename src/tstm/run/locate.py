"""The run that a command means: its folder, and the settings that it trains with."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tstm.core.runs import RunFolder
from tstm.envs.tasks import Task
from tstm.recipes.resolve import recipe_name
from tstm.recipes.task_defaults import resolve_for
from tstm.recipes.tree import Recipe
from tstm.run.identity import as_begun, how_asked


def locate(
    kind: str,
    task: Task,
    recipe: str | Path,
    overrides: Mapping[str, Any],
    out: str | Path | None,
    segmenter: RunFolder | None = None,
) -> tuple[RunFolder, Recipe, dict[str, Any]]:
    """Its folder, its settings, and what its record says of the command. Nothing is written."""
    resolved = resolve_for(task, recipe, overrides, segmenter)
    label = resolved.method if kind == "policy" else kind
    name = f"{task.name}-{label}-{recipe_name(recipe)}-seed{resolved.seed}"
    run = RunFolder(Path(out).expanduser() if out else Path("runs", re.sub(r"[^\w.-]+", "_", name)))
    about = how_asked(kind, task.name, recipe, overrides)
    return run, as_begun(run, resolved, about), about
