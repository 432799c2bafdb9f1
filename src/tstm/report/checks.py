"""Say where runs that stand in one table are not alike, and which are not finished."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from tstm.report.groups import Group, by_task
from tstm.report.results import Result

NAMED = 3
"""A warning names this many runs. More are only counted."""


def unfinished(groups: list[Group]) -> list[str]:
    return [
        f"{group.label} on {group.task}, seed {run.seed}: {run.problem}"
        for group in groups
        for run in group.runs
        if run.problem
    ]


def mismatches(groups: list[Group]) -> list[str]:
    warnings = []
    for task, own in by_task(groups).items():
        warnings += _differences(own, f"Runs on {task}", _conditions)
    return warnings + _differences(groups, "Runs", _versions)


def _conditions(run: Result) -> dict[str, Any]:
    environment = run.record.get("environment", {})
    backgrounds = run.record.get("backgrounds", {})
    found = {
        "budget (recipe)": run.recipe,
        "budget (agent steps)": run.settings.get("steps"),
        "budget (action repeat)": environment.get("action_repeat"),
        "budget (episode length)": environment.get("episode_steps"),
        "budget (evaluation episodes)": run.episodes,
        "data (frame size)": run.settings.get("env.size"),
        "data (training backgrounds)": backgrounds.get("fingerprint", backgrounds.get("source")),
    }
    for scene, note in run.notes.items():
        found[f"data ({scene})"] = f'"{note}"' if note else "the published set"
    return found


def _versions(run: Result) -> dict[str, Any]:
    return {f"version ({name})": v for name, v in run.record.get("versions", {}).items()}


def _differences(groups: list[Group], subject: str, facts: Callable[[Result], dict]) -> list[str]:
    owners: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for group in groups:
        place = "" if group.task in subject else f" on {group.task}"
        for run in group.runs:
            for name, value in facts(run).items():
                if value is not None:
                    owners[name][str(value)].append(f"{group.label}{place} seed {run.seed}")
    return [
        f"{subject} differ in {name}: "
        + "; ".join(f"{value} in {_some(runs)}" for value, runs in values.items())
        + "."
        for name, values in owners.items()
        if len(values) > 1
    ]


def _some(names: list[str]) -> str:
    return " and ".join(names) if len(names) <= NAMED else f"{len(names)} runs"
