"""Give a run more steps or evaluation episodes than it began with, or a leveller."""

from collections.abc import Collection
from typing import Any

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.runs import SNAPSHOT, RunFolder
from tstm.recipes.tree import Recipe
from tstm.run.plan import BEFORE_REFINING, plan
from tstm.run.scores import ScoreBook

LEVEL = "view.level."


def level_changes(
    run: RunFolder, stored: dict[str, Any], wanted: dict[str, Any], given: Collection[str]
) -> list[str]:
    """Training never reads these settings. A command that only forgets one does not undo it."""
    changed = [name for name in wanted if name.startswith(LEVEL) and wanted[name] != stored[name]]
    if not changed or not wanted[f"{LEVEL}enabled"] or run.record().get("kind") != "policy":
        return []
    if stored[f"{LEVEL}enabled"]:
        changed = [name for name in changed if name in given]
    return changed


def can_level(run: RunFolder) -> None:
    _steps_taken(run, "be given a leveller")


def can_end_at(run: RunFolder, steps: int) -> bool:
    """A run can be made longer. Until it gets there, that can be taken back."""
    record = run.record()
    if steps > record["settings"]["steps"]:
        _steps_taken(run)
        return True
    only_a_limit = record["settings"]["least_steps"]
    if not only_a_limit and ("earlier_steps" not in record or run.stage_summary("rl") is not None):
        return False
    if steps < (taken := _steps_taken(run)):
        raise UserError(f"{run.path} has taken {taken} steps. Give --steps {taken} or more.")
    return True


def extend(run: RunFolder, recipe: Recipe, more: list[str], entries: dict[str, Any]) -> None:
    """The record comes last, so that no kill leaves a result under the wrong settings."""
    book, record = ScoreBook(run), run.record()
    settings = record["settings"]
    if "steps" in more and (taken := _steps_taken(run)):
        entries = entries | {"earlier_steps": sorted({*record.get("earlier_steps", []), taken})}
        undone = ["rl/done.json"]
        ended_early = run.stage_summary("rl") is not None and taken < settings["steps"]
        # A short trial must not settle the segmenter. A run that had learned refined it in full.
        if recipe.refines and taken < recipe.refine_step and not ended_early:
            undone += [name for name in reversed(plan(recipe)) if name.startswith("refine_")]
            undone.append(f"{BEFORE_REFINING}/done.json")
        log.info("%s goes on from step %d to step %d.", run.path, taken, recipe.steps)
        book.retire(*undone)
    if any(name.startswith(LEVEL) for name in more):
        book.retire("rl/done.json")
        settings["view"]["level"] = recipe.stored()["view"]["level"]
    if "evaluation.episodes" in more:
        book.drop_own()
    if "steps" in more:
        settings["steps"], settings["least_steps"] = recipe.steps, recipe.least_steps
    settings["evaluation"]["episodes"] = recipe.evaluation.episodes
    run.amend(entries | {"settings": settings})


def _steps_taken(run: RunFolder, wish: str = "take more steps") -> int:
    """By its snapshot, which must be whole, with the replay that it names."""
    from tstm.rl.replay import stored_files  # these load torch
    from tstm.tensors.checkpoint import load_checkpoint

    folder, fix = run.path / "rl", "Train a new run with another --out."
    needed, steps = [folder / SNAPSHOT], 0
    if needed[0].exists():
        state = load_checkpoint(needed[0], fix)
        needed, steps = stored_files(folder / "replay", state["replay"]), state["counters"]["steps"]
    elif run.stage_summary("rl") is None and not run.policy_file.exists():
        needed = []
    for path in needed:
        if not path.exists():
            raise UserError(
                f"{run.path} cannot {wish}, since it has no {path.relative_to(run.path)}: "
                f"that was deleted, or the first release kept none. {fix}"
            )
    return steps
