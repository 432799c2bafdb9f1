"""Defaults that only a look at the task can give: its label source, and its action repeat."""

from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.runs import RunFolder
from tstm.core.trees import flatten
from tstm.envs.tasks import Task
from tstm.recipes.resolve import resolve_recipe, validate
from tstm.recipes.tree import ALONE, Recipe

_FRAMES_A_SECOND = 30
"""Faster frames differ too little to show a speed, and the discount reaches too short a time."""


def resolve_for(
    task: Task, recipe: str | Path, overrides: Mapping[str, Any], segmenter: RunFolder | None = None
) -> Recipe:
    """Labels default to those of the given segmenter, else the simulator's, else motion.

    A simulator that has no camera of its own is filmed at about `_FRAMES_A_SECOND`.
    """
    defaults: dict[str, Any] = {"labels.source": "simulator"}
    if segmenter is not None:
        theirs = validate(segmenter.record()["settings"], ALONE)
        defaults = flatten(theirs.model_dump(include={"labels": {"source"}, "self_label": True}))

    def resolved(more: Mapping[str, Any]) -> Recipe:
        return resolve_recipe(task.name, recipe, overrides, {**defaults, **more})

    usual = resolved({})
    if not task.own:
        return usual
    if (repeat := _action_repeat(task, usual)) > 1:
        defaults["env.action_repeat"] = repeat
        usual = resolved({})
    if segmenter is not None or not (usual.needs.segmenter or usual.needs.labels):
        return usual
    if usual == (fallback := resolved({"labels.source": "motion"})):
        return usual
    with closing(task.make("train", usual.env, training=True)) as env:
        if env.has_masks:
            return usual
    log.info("%s gives no masks, so its labels come from motion.", task.name)
    return fallback


def _action_repeat(task: Task, recipe: Recipe) -> int:
    settings, seconds = recipe.env, 0.0
    if settings.action_repeat or settings.cameras or settings.episode_steps or recipe.demos:
        return 1
    # A sweep may be planned where its task cannot start. The run itself reports any fault.
    with suppress(UserError), closing(task.make("train", settings, training=True)) as env:
        seconds = env.time_a_step()
    return int(1 / _FRAMES_A_SECOND / seconds + 1e-3) if seconds else 1
