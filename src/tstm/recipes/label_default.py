"""The label source of a run that names none."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from tstm.core.console import log
from tstm.core.runs import RunFolder
from tstm.core.trees import flatten
from tstm.envs.tasks import Task
from tstm.recipes.resolve import resolve_recipe, validate
from tstm.recipes.tree import ALONE, Recipe


def resolve_for(
    task: Task, recipe: str | Path, overrides: Mapping[str, Any], segmenter: RunFolder | None = None
) -> Recipe:
    """Labels default to those of the given segmenter, else the simulator's, else motion."""
    if segmenter is not None:
        theirs = validate(segmenter.record()["settings"], ALONE)
        inherited = theirs.model_dump(include={"labels": {"source"}, "self_label": True})
        return resolve_recipe(task.name, recipe, overrides, flatten(inherited))

    def resolved(source: str) -> Recipe:
        return resolve_recipe(task.name, recipe, overrides, {"labels.source": source})

    usual, fallback = resolved("simulator"), resolved("motion")
    if not task.own or usual == fallback or not (usual.needs.segmenter or usual.needs.labels):
        return usual
    with closing(task.make("train", usual.env, training=True)) as env:
        if env.has_masks:
            return usual
    log.info("%s gives no masks, so its labels come from motion.", task.name)
    return fallback
