"""Say what a plan would take."""

from tstm.core import resources
from tstm.core.console import log
from tstm.core.resources import format_bytes
from tstm.report.formats import aligned
from tstm.workflow.recipe import recipe_name
from tstm.workflow.sweep.costs import SMALL_NETWORKS, Cost, peak_disk, run_costs, run_times
from tstm.workflow.sweep.machines import Machines
from tstm.workflow.sweep.plan import Plan

_BASES = {
    "measured": "seconds a step of the most alike trained runs of this sweep",
    "published": "the paper's training speed on a GPU (Table H1); a CPU is many times slower",
    "guess": f"{1000 * SMALL_NETWORKS:g} ms a step. Finish one run for a measured figure",
}


def describe_plan(plan: Plan, machines: Machines) -> str:
    costs = run_costs(plan, machines.device == "cuda", machines.threads)
    times = run_times(plan)
    rows = [["run", "state", "memory", "disk", "time", "basis"]]
    for run in plan.runs:
        cost, time = costs.get(run.name), times.get(run.name)
        sizes = [format_bytes(cost.memory), format_bytes(cost.disk)] if cost else ["", ""]
        timing = [_duration(time[0]), time[1]] if time else ["", ""]
        rows.append([run.name, run.state, *sizes, *timing])
    lines = [aligned(rows), "", work_left(plan)]
    if not times:
        return "\n".join(lines)
    workers = machines.count_workers(costs, len(plan.unfinished))
    check_disk(plan, costs, workers)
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


def work_left(plan: Plan) -> str:
    left = len(plan.unfinished)
    return (
        f"{plan.name} with the recipe {recipe_name(plan.recipe)}: {len(plan.runs)} run(s). "
        f"To do: {len(plan.commands()) - left} segmenter(s) and {left} run(s)."
    )


def check_disk(plan: Plan, costs: dict[str, Cost], workers: int) -> None:
    if (needed := peak_disk(costs, workers)) > (free := resources.free_disk(plan.out)):
        log.warning(
            "These runs need up to %s on the disk of %s, and %s is free.",
            *(format_bytes(needed), plan.out, format_bytes(free)),
        )


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds >= 5400 else f"{max(seconds / 60, 1):.0f} min"
