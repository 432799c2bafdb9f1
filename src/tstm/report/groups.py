"""Gather runs that differ only in their seed, and give each such group a name."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import product
from typing import Any

from tstm.report.published import Published, ablation_name, published_figure
from tstm.report.results import Result

PAPER_NAMES = {
    "sac": "SAC",
    "soda": "SODA",
    "svea": "SVEA",
    "sgqn": "SGQN",
    "madi": "MaDi",
    "madi_gt": "MaDi+GT",
    "simgrl": "SimGRL",
    "ppo": "PPO",
    "tstm_ppo": "TSTM-PPO",
    "tstm": "TSTM",
}
"""In the order of the paper's tables."""


@dataclass
class Group:
    runs: list[Result]
    """One for each seed."""
    label: str
    """Unique within its task. Groups of several tasks with one label share a table's row."""
    anchor: str = ""

    @property
    def task(self) -> str:
        return self.runs[0].task

    def scores(self, scene: str) -> dict[int, float]:
        return {run.seed: run.scores[scene] for run in self.runs if scene in run.scores}

    def published(self, column: str, task: str | None = None) -> Published | None:
        run = self.runs[0]
        if run.settings.get("env.episode_steps") or run.settings.get("env.action_repeat"):
            return None
        return published_figure(task or run.task, column, run.method, ablation_name(run.settings))


def group_results(results: list[Result]) -> tuple[list[Group], list[str]]:
    """The groups in table order, and a warning for each seed that was found twice."""
    seeds: dict[tuple[str, str], dict[int, Result]] = defaultdict(dict)
    warnings = _complete_sources(results)
    for run in results:
        group = seeds[run.task, json.dumps(_identity(run), sort_keys=True)]
        if (other := group.setdefault(run.seed, run)) is not run:
            kept, spare = sorted((other, run), key=lambda r: (bool(r.problem), -len(r.scores)))
            group[run.seed] = kept
            warnings.append(
                f"{spare.path} has the same settings and seed as {kept.path}, and is left out."
            )
    by_recipe = len({next(iter(group.values())).recipe for group in seeds.values()}) > 1
    codes = {(run.method, run.settings.get("source.method")) for run in results}
    edited = Counter(method for method, _ in codes)
    namesakes: dict[tuple[str, str], list[Group]] = defaultdict(list)
    for group in seeds.values():
        runs = [group[seed] for seed in sorted(group)]
        label = _label(runs, by_recipe)
        if edited[runs[0].method] > 1:  # on any task, since a row spans them
            label += f" source.method={runs[0].settings.get('source.method', 'unknown')}"
        namesakes[runs[0].task, label].append(Group(runs, label))
    for alike in namesakes.values():
        _tell_apart(alike)
    order = {method: i for i, method in enumerate(PAPER_NAMES)}
    groups = sorted(
        (group for alike in namesakes.values() for group in alike),
        key=lambda group: order.get(group.runs[0].method, len(order)),
    )
    for number, found in enumerate(groups, 1):
        found.anchor = f"runs-{number}"
    return groups, warnings


def by_task(groups: list[Group]) -> dict[str, list[Group]]:
    tasks: dict[str, list[Group]] = {task: [] for task in sorted({g.task for g in groups})}
    for group in groups:
        tasks[group.task].append(group)
    return tasks


def scenes_of(groups: list[Group]) -> list[str]:
    fullest_first = sorted((run.scores for g in groups for run in g.runs), key=len, reverse=True)
    return list(dict.fromkeys(scene for scores in fullest_first for scene in scores))


def _complete_sources(results: list[Result]) -> list[str]:
    """A run that has not begun, or that the first release made, tells nothing of its code. It is
    given that of its namesakes, if they agree."""
    warnings = []
    for name, owner in (("source.method", "method"), ("source.environment", "task")):
        known = defaultdict(set)
        for run in (run for run in results if name in run.settings):
            known[getattr(run, owner)].add(run.settings[name])
        for run in results:
            if name not in run.settings and len(found := known[getattr(run, owner)]) == 1:
                (run.settings[name],) = found
                if run.scores:
                    warnings.append(
                        f"{run.path} did not record the source of {getattr(run, owner)}, and "
                        "counts as having the same as the other runs."
                    )
    return warnings


def _identity(run: Result) -> dict[str, Any]:
    """The settings that shape a policy, but for the seed."""
    return {
        name: value
        for name, value in run.settings.items()
        if name not in ("seed", "replay.on_disk") and not name.startswith("evaluation.")
    }


def _label(runs: list[Result], with_recipe: bool) -> str:
    first = runs[0]
    variant = next((run.variant for run in runs if run.variant), ablation_name(first.settings))
    words = [PAPER_NAMES.get(first.method, first.method), variant]
    return " ".join(filter(None, [*words, f"({first.recipe})" if with_recipe else ""]))


def _tell_apart(groups: list[Group]) -> None:
    """Add the settings in which groups of one name differ, as few as it takes.

    A recipe's own values are named last, so that its usual row keeps one name on every task.
    """
    settings = [_identity(group.runs[0]) for group in groups]
    names = dict.fromkeys(name for own in settings for name in own)
    differing = [name for name in names if len({repr(own.get(name)) for own in settings}) > 1]
    for also_recipes, name in product((False, True), differing):
        longer = [
            f"{group.label} {name}={own.get(name, 'unset')}"
            if also_recipes or _was_given(name, group.runs[0])
            else group.label
            for group, own in zip(groups, settings, strict=True)
        ]
        if len(set(longer)) > len({group.label for group in groups}):
            for group, label in zip(groups, longer, strict=True):
                group.label = label


def _was_given(name: str, run: Result) -> bool:
    if name.startswith("reused."):
        return name in run.settings
    return run.overrides is None or name in run.overrides
