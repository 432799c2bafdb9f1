"""Carry out a plan."""

import dataclasses
from pathlib import Path

from tstm.core.console import log
from tstm.core.errors import require_extra
from tstm.core.runs import RunFolder
from tstm.report.manifest import Entry, read_manifest, write_manifest
from tstm.workflow.recipe import recipe_name, setting_names
from tstm.workflow.sweep.costs import run_costs
from tstm.workflow.sweep.describe import check_disk, work_left
from tstm.workflow.sweep.machines import Machines
from tstm.workflow.sweep.plan import Plan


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
    log.info("%s", work_left(plan))
    sized = commands and machines.scheduler is None
    costs = run_costs(plan, machines.device == "cuda", machines.threads) if sized else {}
    workers = machines.count_workers(costs, len(plan.unfinished))
    check_disk(plan, costs, workers)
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
            endings = dispatch(commands, pool, place, plan.objection)
            for count, (name, failure) in enumerate(endings, 1):
                news = f"FAILED {name}: {failure}" if failure else f"Finished {name}"
                log.info("[%d/%d] %s", count, len(commands), news)
                if failure:
                    culprit = segmenters[name] if segmenters[name] in failures else name
                    logged = place.log_file(culprit or name)
                    failures[name] = f"{failure} (log: {logged})" if logged.exists() else failure
                if failure and name in entries:
                    entries[name].failure = failure
                    write_manifest(plan.out, entries)
    return {name: failure for name, failure in failures.items() if name in entries}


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
