"""Defaults that only a look at the task can give: its label source, and its action repeat."""

from collections.abc import Mapping
from contextlib import closing, suppress
from functools import cache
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

    pace: dict[str, int] = {}

    def resolved(more: Mapping[str, Any]) -> Recipe:
        found = resolve_recipe(task.name, recipe, overrides, {**defaults, **more})
        return found.model_copy(update={"env": found.env.model_copy(update=pace)})

    usual = resolved({})
    if not task.own:
        return usual
    given = usual.env
    paced = given.action_repeat or given.cameras or given.episode_steps or usual.demos

    @cache
    def look() -> tuple[bool, float]:
        """Whether it has masks, and the seconds of a step if its pace is ours to choose."""
        with closing(task.make("train", given, training=True)) as env:
            return env.has_masks, 0.0 if paced else env.time_a_step()

    # A sweep may be planned where its task cannot start. The run itself reports any fault.
    with suppress(UserError):
        seconds = 0.0 if paced else look()[1]
        if seconds and (repeat := int(1 / _FRAMES_A_SECOND / seconds + 1e-3)) > 1:
            pace["action_repeat"] = repeat
    usual = resolved({})
    if segmenter is not None or not (usual.needs.segmenter or usual.needs.labels):
        return usual
    if usual == (fallback := resolved({"labels.source": "motion"})) or look()[0]:
        return usual
    log.info("%s gives no masks, so its labels come from motion.", task.name)
    return fallback
