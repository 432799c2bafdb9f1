"""Carry out a plan."""

import dataclasses
from pathlib import Path

from tstm.core.console import log
from tstm.core.errors import require_extra
from tstm.core.runs import RunFolder
from tstm.recipes.resolve import recipe_name, setting_names
from tstm.report.manifest import Entry, read_manifest, write_manifest
from tstm.sweep.describe import check_disk, staff, work_left
from tstm.sweep.machines import Machines
from tstm.sweep.plan import Plan
from tstm.sweep.shifts import plan_shifts


def run_plan(plan: Plan, machines: Machines, options: list[str]) -> dict[str, str]:
    """Run what is not finished, with `options` for each `tstm train`.

    Returns the cause and the log file of each run that failed.
    """
    require_extra("sweep", "distributed", *(["cryptography"] * (machines.scheduler is None)))
    from tstm.sweep.dispatch import dispatch
    from tstm.sweep.task import Place

    log.info("%s", work_left(plan))
    shifts = plan_shifts(plan, machines, sized=machines.scheduler is None)
    check_disk(plan, shifts)
    segmenters = {command.name: command.after for shift in shifts for command in shift.commands}
    scenes = {run.name: run.row.scenes for run in plan.runs}
    ended: dict[str, str | None] = {}
    failures: dict[str, str] = {}
    with RunFolder(plan.out).locked():
        entries = _entries(plan)
        if not shifts:
            write_manifest(plan.out, entries)
        for shift in shifts:
            commands = [
                dataclasses.replace(c, words=c.words + options * (c.name in scenes))
                for c in shift.commands
            ]
            place = Place(plan.out, Path.cwd(), shift.threads, shift.machines.gpus)
            with shift.machines.pool(shift.workers, plan.out) as pool:
                write_manifest(plan.out, entries)
                if machines.scheduler is None:
                    log.info("Using %s.", staff(shift))
                log.info("Each run's progress is in %s", plan.out / "logs")
                for name, failure in dispatch(commands, pool, place, scenes, plan.objection, ended):
                    ended[name] = failure
                    news = f"FAILED {name}: {failure}" if failure else f"Finished {name}"
                    log.info("[%d/%d] %s", len(ended), len(segmenters), news)
                    if failure and name in scenes:
                        segmenter = segmenters[name] or name
                        logged = place.log_file(segmenter if ended.get(segmenter) else name)
                        failures[name] = failure + f" (log: {logged})" * logged.exists()
                        entries[name].failure = failure
                        write_manifest(plan.out, entries)
    return failures


def _entries(plan: Plan) -> dict[str, Entry]:
    """This sweep's runs, with those that other sweeps plan or an earlier command began."""
    earlier = read_manifest(plan.out).items()
    entries = {
        name: entry
        for name, entry in earlier
        if entry.sweep != plan.name or entry.failure or (plan.out / name).exists()
    }
    for run in plan.runs:
        entries[run.name] = Entry(
            sweep=plan.name,
            task=run.row.task.name,
            recipe=recipe_name(plan.recipe),
            variant=run.row.variant,
            scenes=run.row.scenes,
            settings=run.recipe.stored(),
            overrides=setting_names(run.row.flags),
        )
    return entries
