"""Write a run's record, or check that a job may go on with the run that a folder holds."""

from typing import Any

from tstm.core import trust
from tstm.core.console import log
from tstm.core.runs import versions
from tstm.core.trees import differences
from tstm.envs.backgrounds import background_videos
from tstm.run.going_on import extend
from tstm.run.identity import additions, other_run, refuse_other_code
from tstm.run.job import Job


def check_record(job: Job, about: dict[str, Any], accept_edits: bool = False) -> list[str]:
    """Refuse another run's folder. Returns the settings in which the job asks for more."""
    if not job.run.record_file.exists():
        return []
    more = additions(job.run, job.name, job.recipe, job.images, about["asked"]["names"])
    refuse_other_code(job.run, job.source, accept_edits)
    stored, inputs = job.run.record(), job.inputs() | {"kind": about["kind"]}
    if "path" in inputs["backgrounds"]:  # the folder may have moved
        inputs["backgrounds"]["path"] = stored["backgrounds"].get("path")
    if changes := differences(stored, stored | inputs):
        raise other_run(job.run, changes)
    return more


def claim(job: Job, about: dict[str, Any], accept_edits: bool = False) -> None:
    """Call it under the run's lock."""
    run, recipe = job.run, job.recipe
    if run.record_file.exists():
        if more := check_record(job, about, accept_edits):
            how = {name: about[name] for name in ("recipe", "overrides", "asked")}
            extend(run, recipe, more, how)
        if run.stage_summary("rl" if about["kind"] == "policy" else "mask_check") is None:
            _note_changes(job)
    else:
        record = {"task": job.name, "method": recipe.method, **about, "settings": recipe.stored()}
        seen = sorted(set(background_videos(recipe.backgrounds).values()))
        run.create(record | job.inputs() | {"source": job.source, "background_videos": seen})
    remember(job)


def remember(job: Job) -> None:
    """That this user has named the run's modules. It lasts until the record changes."""
    trust.remember(job.run.record_file, [job.name, job.recipe.method])


def _note_changes(job: Job) -> None:
    """Record what differs since the last attempt."""
    stored = job.run.record()
    if stored.get("source") != job.source:
        earlier = stored.get("earlier_sources", []) + [stored.get("source")] * ("source" in stored)
        job.run.amend({"source": job.source} | ({"earlier_sources": earlier} if earlier else {}))
    attempts = [stored.get("versions", {}), *stored.get("resumed_with", [])]
    if changes := differences(attempts[-1], versions()):
        log.warning("This run goes on with other versions: %s.", "; ".join(changes))
        job.run.amend({"resumed_with": [*attempts[1:], versions()]})
