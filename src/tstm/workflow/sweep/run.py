"""Carry out a plan, or say what that would take."""

import dataclasses
from pathlib import Path

from tstm.core import resources
from tstm.core.console import log
from tstm.core.errors import require_extra
from tstm.core.resources import format_bytes
from tstm.core.runs import RunFolder
from tstm.report.formats import aligned
from tstm.report.manifest import Entry, read_manifest, write_manifest
from tstm.workflow.recipe import recipe_name
from tstm.workflow.sweep.costs import SMALL_NETWORKS, Cost, peak_disk, run_costs, run_times
from tstm.workflow.sweep.machines import Machines
from tstm.workflow.sweep.plan import Plan

_BASES = {
    "measured": "seconds a step of the most alike trained runs of this sweep",
    "published": "the paper's training speed on a GPU (Table H1); a CPU is many times slower",
    "guess": f"{1000 * SMALL_NETWORKS:g} ms a step. Finish one run for a measured figure",
}


def run_plan(plan: Plan, machines: Machines, options: list[str]) -> dict[str, str]:
    """Run what is not finished, with `options` for each `tstm train`.

    Returns the cause and the log file of each run that failed.
    """
    require_extra("sweep", "distributed")
    from tstm.workflow.sweep.dispatch import dispatch
    from tstm.workflow.sweep.task import Place

    commands = [
        dataclasses.replace(command, words=command.words + options * (command.words[0] == "train"))
        for command in plan.commands()
    ]
    log.info("%s", _counts(plan))
    sized = commands and machines.scheduler is None
    costs = run_costs(plan, machines.device == "cuda", machines.threads) if sized else {}
    workers = machines.count_workers(costs, len(commands))
    _check_disk(plan, costs, workers)
    place = Place(plan.out, Path.cwd(), machines.threads, machines.gpus)
    segmenters = {command.name: command.after for command in commands}
    failures: dict[str, str] = {}
    with RunFolder(plan.out).locked():
        entries = _entries(plan)
        if not commands:
            write_manifest(plan.out, entries)
            return failures
        with machines.pool(workers, plan.out) as pool:
            write_manifest(plan.out, entries)
            log.info("Each run's progress is in %s", plan.out / "logs")
            for count, (name, failure) in enumerate(dispatch(commands, pool, place), 1):
                news = f"FAILED {name}: {failure}" if failure else f"Finished {name}"
                log.info("[%d/%d] %s", count, len(commands), news)
                if failure:
                    culprit = segmenters[name] if segmenters[name] in failures else name
                    failures[name] = f"{failure} (log: {place.log_file(culprit or name)})"
                if failure and name in entries:
                    entries[name].failure = failure
                    write_manifest(plan.out, entries)
    return {name: failure for name, failure in failures.items() if name in entries}


def describe_plan(plan: Plan, machines: Machines) -> str:
    costs = run_costs(plan, machines.device == "cuda", machines.threads)
    times = run_times(plan)
    rows = [["run", "state", "memory", "disk", "time", "basis"]]
    for run in plan.runs:
        cost, time = costs.get(run.name), times.get(run.name)
        sizes = [format_bytes(cost.memory), format_bytes(cost.disk)] if cost else ["", ""]
        timing = [_duration(time[0]), time[1]] if time else ["", ""]
        rows.append([run.name, run.state, *sizes, *timing])
    lines = [aligned(rows), "", _counts(plan)]
    if not times:
        return "\n".join(lines)
    workers = machines.count_workers(costs, len(plan.commands()))
    _check_disk(plan, costs, workers)
    seconds = [time for time, _ in times.values()]
    total = f"About {_duration(sum(seconds))} of runs"
    if machines.scheduler is None:
        total += f", or {_duration(max(sum(seconds) / workers, *seconds))} on {workers} worker(s)"
    lines.append(f"{total}, and up to {format_bytes(peak_disk(costs, workers))} of disk.")
    used = {basis for _, basis in times.values()}
    lines += [f"{basis}: {about}." for basis, about in _BASES.items() if basis in used]
    lines.append("Times count a started run in full, and leave out the final evaluation.")
    if machines.slurm is not None:
        from tstm.workflow.sweep.slurm import job_script

        lines += ["", "Each Slurm job runs:", "", job_script(machines.slurm, plan.out)]
    return "\n".join(lines)


def _entries(plan: Plan) -> dict[str, Entry]:
    """This sweep's runs, with those that other sweeps plan or an earlier command began."""
    earlier = read_manifest(plan.out).items()
    entries = {
        name: entry
        for name, entry in earlier
        if entry.sweep != plan.name or (plan.out / name).exists()
    }
    for run in plan.runs:
        entries[run.name] = Entry(
            sweep=plan.name,
            task=run.row.task.name,
            recipe=recipe_name(plan.recipe),
            variant=run.row.variant,
            scenes=run.row.scenes,
            settings=run.recipe.stored(),
        )
    return entries


def _counts(plan: Plan) -> str:
    left = len(plan.unfinished)
    return (
        f"{plan.name} with the recipe {recipe_name(plan.recipe)}: {len(plan.runs)} run(s). "
        f"To do: {len(plan.commands()) - left} segmenter(s) and {left} run(s)."
    )


def _check_disk(plan: Plan, costs: dict[str, Cost], workers: int) -> None:
    if (needed := peak_disk(costs, workers)) > (free := resources.free_disk(plan.out)):
        log.warning(
            "These runs need up to %s on the disk of %s, and %s is free.",
            *(format_bytes(needed), plan.out, format_bytes(free)),
        )


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds >= 5400 else f"{max(seconds / 60, 1):.0f} min"
