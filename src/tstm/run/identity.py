"""What makes two runs the same run, and two scores the same score."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tstm.core.errors import UserError
from tstm.core.runs import RunFolder
from tstm.core.seeds import evaluation_seed
from tstm.core.source import source_digest
from tstm.core.trees import differences, flatten, nest
from tstm.core.types import Images
from tstm.envs.backgrounds import background_videos
from tstm.envs.scene_data import scene_files
from tstm.envs.tasks import Task
from tstm.methods.table import find_method
from tstm.recipes.resolve import asked_for, recipe_name, validate
from tstm.recipes.tree import Recipe
from tstm.run.going_on import can_end_at, can_level, level_changes

Source = dict[str, str]
"""Digests of the user's code, under `environment` and `method`. What is built in has none."""


@dataclass(frozen=True)
class Protocol:
    """How a policy is scored, in any scene."""

    task: str
    source: Source | None
    """None for a run that did not record it."""
    episodes: int
    seed: int
    true_masks: bool = False

    def conditions(self, scene: str, data: Path | None) -> dict[str, Any]:
        """All that a score belongs to, beside its policy and its scene."""
        return vars(self) | {"data": scene_files(scene, data)}


def own_protocol(task: str, recipe: Recipe, source: Source | None) -> Protocol:
    return Protocol(task, source, recipe.evaluation.episodes, evaluation_seed(recipe.seed))


def source_of(task: Task, method: str | None) -> Source:
    source = {"environment": task.source} if task.source else {}
    if method and ":" in method:
        source["method"] = source_digest([method, find_method(method)])
    return source


def seen_videos(record: dict[str, Any]) -> list[str]:
    """The digests of the videos that a run, or the segmenter that it took over, was trained on."""
    if "background_videos" in record:
        return record["background_videos"]
    runs = record, record.get("segmenter_origin", {})  # the first release recorded only the place
    places = ((run.get("backgrounds") or {}).get("path") for run in runs)
    return sorted({digest for place in places for digest in background_videos(place).values()})


def how_asked(kind: str, task: str, recipe: str | Path, flags: Mapping[str, Any]) -> dict[str, Any]:
    """What a run's record says of the command."""
    asked = asked_for(task, recipe, flags)
    return {"kind": kind, "recipe": recipe_name(recipe)} | {
        "overrides": asked.pop("flags"),
        "asked": asked,
    }


def as_begun(run: RunFolder, recipe: Recipe, about: dict[str, Any]) -> Recipe:
    """A run keeps the values that it began with, where its user named none, then or now."""
    record, asked = run.record() if run.record_file.exists() else {}, about["asked"]
    then = record.get("asked") or {
        "base": asked["base"] if record.get("recipe") == about["recipe"] else None,
        "names": record.get("overrides", []),
    }
    if then["base"] != asked["base"] or record["settings"].get("method") != recipe.method:
        return recipe
    named, today = {"seed", *then["names"], *asked["names"]}, flatten(recipe.stored())
    named |= {"least_steps"} if "steps" in named else set()
    stored = flatten(record["settings"]).items()
    kept = {key: value for key, value in stored if key not in named and today.get(key) != value}
    return validate(nest(today | kept)) if kept else recipe


def additions(
    run: RunFolder, task: str, recipe: Recipe, images: Images, given: Collection[str]
) -> list[str]:
    """Refuse other settings than the run's, but for a leveller, and more steps or evaluation
    episodes that are `given`. Where the replay and the backgrounds are kept changes no number."""
    record = run.record()
    names = {"task": record["task"], "method": record["settings"].get("method")}
    if names["method"] != recipe.method:  # reading its settings would import it
        raise other_run(run, differences(names, {"task": task, "method": recipe.method}))
    stored = flatten(names | validate(record["settings"]).stored())
    wanted = flatten({"task": task} | recipe.stored())
    more = [name for name in ("steps", "evaluation.episodes") if name in given]
    exactly = "steps" in more and stored["least_steps"] and not wanted["least_steps"]
    more = [n for n in more if wanted[n] != stored[n] or (exactly and n == "steps")]
    level = level_changes(run, stored, wanted, given)
    free = ["replay.on_disk", *more, *level, *["least_steps"] * bool(exactly)]
    if "steps" in more and (run.stage_summary("rl") or {}).get("agent_steps") == recipe.steps:
        more.remove("steps")  # it has ended just there
    if record.get("backgrounds", {}).get("fingerprint", 0) == images.describe().get("fingerprint"):
        free.append("backgrounds")
    if changes := differences(stored, wanted | {name: stored[name] for name in free}):
        raise other_run(run, changes)
    fewer = wanted["evaluation.episodes"] < stored["evaluation.episodes"]
    if fewer or ("steps" in more and not can_end_at(run, recipe.steps)):
        raise other_run(run, differences(stored, stored | {name: wanted[name] for name in more}))
    if level:
        can_level(run)
    return more + level


def refuse_other_code(run: RunFolder, source: Source, accept_edits: bool = False) -> None:
    """An unfinished run may go on with edited code, if the user says so."""
    stored = run.record().get("source", source) if run.record_file.exists() else source
    finished = run.stage_summary("rl") is not None
    edited = [part for part in stored | source if stored.get(part) != source.get(part)]
    if not edited or (accept_edits and not finished):
        return
    fix = "To go on with the edited code, pass --accept-edits to `tstm train`."
    if finished or run.record().get("kind") == "segmenter":
        fix = "Only an unfinished policy can go on with edited code."
    raise UserError(
        f"{run.path} holds a run with other code: its {' and its '.join(edited)} had another "
        f"source or other arguments. Restore that, or choose another --out. {fix}"
    )


def other_run(run: RunFolder, changes: list[str]) -> UserError:
    more = f"; and {len(changes) - 4} more" if len(changes) > 4 else ""
    record = run.record()
    settings, named = flatten(record["settings"]), record.get("overrides", [])
    flags = [f"--{name} {settings[name]}" for name in named if name in settings]
    its = [f"the recipe {record.get('recipe', 'in its run.json')}", *flags]
    return UserError(
        f"{run.path} holds a run with other settings: {'; '.join(changes[:4])}{more}. "
        f"Use its settings to resume it ({', '.join(its)}), or choose another --out."
    )
