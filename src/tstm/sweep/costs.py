"""What a sweep's runs will take: memory, disk and time."""

import dataclasses
import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import torch

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.runs import RunFolder
from tstm.core.trees import flatten
from tstm.core.workers import WORKER_MEMORY
from tstm.report.published import published_figure
from tstm.run.budget import Budget, estimate
from tstm.run.job import TaskJob
from tstm.sweep.plan import Plan, PlannedRun

SMALL_NETWORKS = 0.025
"""A round figure for the seconds of one agent step with small networks, all stages counted."""
START = 20
"""And one for the seconds that any run takes to start and end."""


@dataclass(frozen=True)
class Cost:
    memory: float
    disk: float
    """At its peak."""
    kept: float
    """Once it has finished."""


def run_costs(out: Path, runs: list[PlannedRun], on_gpu: bool, threads: int) -> dict[str, Cost]:
    """Bytes for each run. A run that cannot be set up here is left out."""
    jobs: dict[str, TaskJob] = {}
    budgets: dict[str, Budget | None] = {}
    keys: dict[str, str] = {}
    problems: dict[str, str] = {}
    costs = {}

    def budget_of(run: PlannedRun) -> Budget | None:
        task, recipe = run.row.task, run.recipe
        try:
            if (env := f"{task.name} {recipe.env!r}") not in jobs:
                jobs[env] = TaskJob.prepare(task, recipe, out / run.name, "cpu", threads)
            device = torch.device("cuda" if on_gpu else "cpu")
            return estimate(dataclasses.replace(jobs[env], recipe=recipe, device=device))
        except Exception as error:  # a user's environment or method may raise anything
            problems.setdefault(str(error) or type(error).__name__, run.name)
            return None

    for run in runs:
        if run.row.folder not in keys:
            # Rates and weights change no size, except by being zero.
            settings = flatten(run.row.recipe.stored()).values()
            sizes = [bool(value) if isinstance(value, float) else value for value in settings]
            keys[run.row.folder] = json.dumps([run.row.task.name, sizes])
        if (key := keys[run.row.folder]) not in budgets:
            budgets[key] = budget_of(run)
        if budget := budgets[key]:
            memory = budget.memory + WORKER_MEMORY
            costs[run.name] = Cost(memory, budget.disk, budget.kept)
    for problem, name in problems.items():
        log.warning("%s could not be set up on this machine: %s", name, problem)
    return costs


def peak_disk(costs: dict[str, Cost], workers: int) -> float:
    replays = sorted((cost.disk - cost.kept for cost in costs.values()), reverse=True)
    return sum(cost.kept for cost in costs.values()) + sum(replays[:workers])


def run_times(plan: Plan) -> dict[str, tuple[float, str]]:
    """Seconds for each unfinished run from its first step, and what that figure rests on."""

    def kinds(run: PlannedRun) -> list[object]:
        """From the most alike to the least."""
        return [(run.row.folder,), (run.row.task.name, run.recipe.method), run.recipe.method, None]

    rates = defaultdict(list)
    for run in plan.runs:
        with suppress(UserError, KeyError):
            stages = RunFolder(plan.out / run.name).stage_summaries() if run.state != "new" else {}
            for kind in kinds(run) if "rl" in stages else ():
                rates[kind].append(sum(s["seconds"] for s in stages.values()) / run.recipe.steps)
    typical = {kind: median(found) for kind, found in rates.items()}

    def rate(run: PlannedRun) -> tuple[float, str]:
        for kind in kinds(run):
            if kind in typical:
                return typical[kind], "measured"
        if run.recipe.networks.trunk != "paper":
            return SMALL_NETWORKS, "guess"
        methods = run.recipe.method, "tstm"
        speeds = (published_figure("walker_walk", "training_speed", name) for name in methods)
        return 1 / next(filter(None, speeds)).mean, "published"

    times = {}
    for run in plan.unfinished:
        seconds, basis = rate(run)
        times[run.name] = START + seconds * run.recipe.steps, basis
    return times
