"""Say where runs that stand in one table are not alike, and which are not finished or sound."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from tstm.core.types import LOW_IOU, NEARLY_EMPTY, NEARLY_FULL
from tstm.report.groups import Group, by_task
from tstm.report.results import NOT_STARTED, Result

NAMED = 3
"""A warning names this many rows or runs. More are only counted."""


def unfinished(groups: list[Group]) -> list[str]:
    """Runs that have not started come last, and are only counted if there are many."""
    found = [
        (
            run.problem == NOT_STARTED,
            f"{group.label} on {group.task}, seed {run.seed}: {run.problem}",
        )
        for group in groups
        for run in group.runs
        if run.problem
    ]
    waiting = [line for waits, line in found if waits]
    counted = [f"{len(waiting)} runs: {NOT_STARTED}"] if waiting[NAMED:] else waiting
    return [line for waits, line in found if not waits] + counted


def useless_masks(groups: list[Group]) -> list[str]:
    def failed(run: Result) -> bool:
        if "train" in run.ious:
            return run.ious["train"] < LOW_IOU
        return run.coverage is not None and not NEARLY_EMPTY <= run.coverage <= NEARLY_FULL

    found = [(f"{g.label} on {g.task}", run.seed) for g in groups for run in g.runs if failed(run)]
    advice = "Look at mask_check/masks.png in a run's folder, and train the segmenter longer."
    return [f"The masks miss the agent in {_some(found)}. {advice}"] if found else []


def mismatches(groups: list[Group]) -> list[str]:
    warnings = []
    for task, own in by_task(groups).items():
        warnings += _differences(own, f"Runs on {task}", _conditions)
    return warnings + _differences(groups, "Runs", _versions)


def _conditions(run: Result) -> dict[str, Any]:
    environment = run.record.get("environment", {})
    backgrounds = run.record.get("backgrounds", {})
    named = PurePath(backgrounds.get("path", "")).name, backgrounds.get("fingerprint", "")[:6]
    pictures = " ".join(filter(None, named))
    found = {
        "budget (recipe)": run.recipe,
        "budget (agent steps)": run.budget,
        "budget (action repeat)": environment.get("action_repeat"),
        "budget (episode length)": environment.get("episode_steps"),
        "budget (evaluation episodes)": run.episodes,
        # SODA's frames are larger by design: it crops them.
        "data (frame size)": None if run.method == "soda" else run.settings.get("env.size"),
        "data (training backgrounds)": pictures or backgrounds.get("source"),
    }
    for scene, note in run.notes.items():
        found[f"data ({scene})"] = f'"{note}"' if note else "the published set"
    return found | {f"data (the files of {scene})": digest for scene, digest in run.data.items()}


def _versions(run: Result) -> dict[str, Any]:
    attempts = [run.record.get("versions", {}), *run.record.get("resumed_with", [])]
    used = {name: dict.fromkeys(str(each.get(name)) for each in attempts) for name in attempts[0]}
    used.get("mujoco", {}).update(dict.fromkeys(run.mujoco.values()))
    return {f"version ({name})": " then ".join(found) for name, found in used.items()}


def _differences(groups: list[Group], subject: str, facts: Callable[[Result], dict]) -> list[str]:
    owners: dict[str, dict[str, list[tuple[str, int]]]] = defaultdict(lambda: defaultdict(list))
    for group in groups:
        place = "" if group.task in subject else f" on {group.task}"
        for run in group.runs:
            for name, value in facts(run).items():
                if value is not None:
                    owners[name][str(value)].append((group.label + place, run.seed))
    return [
        f"{subject} differ in {name}: "
        + "; ".join(f"{value} in {_some(runs)}" for value, runs in values.items())
        + "."
        for name, values in owners.items()
        if len(values) > 1
    ]


def _some(runs: list[tuple[str, int]]) -> str:
    """Each row's name once, with its seeds."""
    seeds = defaultdict(list)
    for row, seed in runs:
        seeds[row].append(str(seed))
    if len(seeds) > NAMED:
        return f"{len(runs)} runs"
    return " and ".join(f"{row} seed {', '.join(own)}" for row, own in seeds.items())
