"""A sweep's commands by device. One device's follow the other's, so each has all the cores."""

from dataclasses import dataclass

from tstm.sweep.costs import Cost, run_costs
from tstm.sweep.machines import Machines
from tstm.sweep.plan import Command, Plan


@dataclass(frozen=True)
class Shift:
    machines: Machines
    commands: list[Command]
    workers: int
    threads: int | None
    costs: dict[str, Cost]
    """Of the runs that it trains, or trains a segmenter for."""
    script: str | None
    """What each Slurm job runs."""


def plan_shifts(plan: Plan, machines: Machines, sized: bool = True) -> list[Shift]:
    """Compact networks come first: a compact segmenter may serve a large policy, never the reverse.

    Unless `sized`, no run is set up on this machine to learn its costs.
    """
    commands, runs = plan.commands(), {run.name: run for run in plan.unfinished}
    large = {name: run.recipe.large_networks for name, run in runs.items()}
    large |= {c.after: runs[c.name].recipe.large_segmenter for c in commands if c.after}
    chosen = {size: machines.for_networks(size) for size in sorted(set(large.values()))}
    shifts = []
    for own in {each.device: each for each in chosen.values()}.values():
        script = None
        if own.slurm is not None:
            from tstm.sweep.slurm import job_script

            script = job_script(own.slurm, own.device, plan.out)
        names = {name for name in large if chosen[large[name]] == own}
        served = [runs[c.name] for c in commands if c.name in runs and {c.name, c.after} & names]
        threads = own.threads_each(min(own.workers or len(own.gpus) or 1, len(served)))
        costs = run_costs(plan.out, served, own.device == "cuda", threads or 1) if sized else {}
        workers = own.count_workers(costs, len(served))
        work = [command for command in commands if command.name in names]
        shifts.append(Shift(own, work, workers, own.threads_each(workers), costs, script))
    return shifts
