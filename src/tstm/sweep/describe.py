"""Say what a plan would take."""

from tstm.core import resources
from tstm.core.console import log
from tstm.core.resources import format_bytes
from tstm.recipes.resolve import recipe_name
from tstm.report.formats import aligned
from tstm.sweep.costs import SMALL_NETWORKS, Cost, peak_disk, run_times
from tstm.sweep.machines import Machines
from tstm.sweep.plan import Plan
from tstm.sweep.shifts import Shift, plan_shifts

_BASES = {
    "measured": "seconds a step of the most alike trained runs of this sweep",
    "published": "the paper's training speed on a GPU (Table H1); a CPU is many times slower",
    "guess": f"{1000 * SMALL_NETWORKS:g} ms a step. Finish one run for a measured figure",
}


def describe_plan(plan: Plan, machines: Machines) -> str:
    shifts = plan_shifts(plan, machines)
    costs, times = _costs(shifts), run_times(plan)
    rows = [["run", "state", "memory", "disk", "time", "basis"]]
    for run in plan.runs:
        cost, time = costs.get(run.name), times.get(run.name)
        sizes = [format_bytes(cost.memory), format_bytes(cost.disk)] if cost else ["", ""]
        timing = [_duration(time[0]), time[1]] if time else ["", ""]
        rows.append([run.name, run.state, *sizes, *timing])
    scenes = dict.fromkeys(scene for run in plan.runs for scene in run.row.scenes)
    lines = [aligned(rows), "", f"Scored in: {', '.join(scenes)}.", work_left(plan)]
    if not times:
        return "\n".join(lines)
    check_disk(plan, shifts)
    total = f"About {_duration(sum(time for time, _ in times.values()))} of runs"
    if machines.scheduler is None:
        spans = []
        for shift in shifts:
            seconds = [times[c.name][0] for c in shift.commands if c.name in times]
            spans.append(max([sum(seconds) / shift.workers, *seconds]))
        total += f", or {_duration(sum(spans))} on {', then '.join(map(staff, shifts))}"
    lines.append(f"{total}, and up to {format_bytes(_disk(shifts))} of disk.")
    used = {basis for _, basis in times.values()}
    lines += [f"{basis}: {about}." for basis, about in _BASES.items() if basis in used]
    lines.append("Times count a started run in full, and leave out the final evaluation.")
    for shift in shifts:
        lines += ["", "Each Slurm job runs:", "", shift.script] if shift.script else []
    return "\n".join(lines)


def work_left(plan: Plan) -> str:
    left = len(plan.unfinished)
    return (
        f"{plan.name} with the recipe {recipe_name(plan.recipe)}: {len(plan.runs)} run(s). "
        f"To do: {len(plan.commands()) - left} segmenter(s) and {left} run(s)."
    )


def staff(shift: Shift) -> str:
    return f"{shift.workers} {shift.machines.device.upper()} worker(s) of {shift.threads} thread(s)"


def check_disk(plan: Plan, shifts: list[Shift]) -> None:
    if (needed := _disk(shifts)) > (free := resources.free_disk(plan.out)):
        log.warning(
            "These runs need up to %s on the disk of %s, and %s is free.",
            *(format_bytes(needed), plan.out, format_bytes(free)),
        )


def _costs(shifts: list[Shift]) -> dict[str, Cost]:
    return {name: cost for shift in shifts for name, cost in shift.costs.items()}


def _disk(shifts: list[Shift]) -> float:
    return peak_disk(_costs(shifts), max((shift.workers for shift in shifts), default=0))


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds >= 5400 else f"{max(seconds / 60, 1):.0f} min"
