"""Take over another run's stage 1, so that runs can share one segmenter."""

import filecmp
import shutil
from pathlib import Path
from typing import Any

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.files import atomic_path
from tstm.core.runs import RunFolder
from tstm.core.trees import differences
from tstm.envs.backgrounds import refuse_seen
from tstm.recipes.resolve import validate
from tstm.recipes.tree import ALONE, Recipe
from tstm.run.identity import seen_videos
from tstm.run.job import TaskJob
from tstm.run.plan import plan
from tstm.run.record import remember
from tstm.segment.settings import Architecture
from tstm.tensors.checkpoint import load_checkpoint

ORIGIN = "segmenter_origin"


def check_reusable(job: TaskJob, source: RunFolder, data: Path, named: list[str]) -> None:
    """Both runs must agree on frames, labels and networks, and on parts if those are among the
    `named` settings. The training may have differed."""
    if not job.recipe.needs.segmenter:
        raise UserError(f"This run of {job.recipe.method} uses no segmenter. Drop --segmenter.")
    record = source.record()
    theirs, ours = validate(record["settings"], ALONE), job.recipe
    if source.stage_summary("student") is None:
        raise UserError(f"{source.path} has no finished student. Run its command again first.")

    def essentials(recipe: Recipe) -> dict:
        roles = ("teacher", "student") if ours.segmenter.distil else ("student",)
        flat = ["distil", *["parts"] * ("segmenter.parts" in named)]
        networks = dict.fromkeys(flat, True) | {
            role: set(Architecture.model_fields) for role in roles
        }
        shared = {"window": True, "env": {"size"}, "labels": {"source"}, "segmenter": networks}
        return recipe.model_dump(include=shared)  # type: ignore[arg-type]

    if changes := differences(essentials(theirs), essentials(ours)):
        raise UserError(
            f"The segmenter in {source.path} does not fit this run: {'; '.join(changes)}. "
            "Give this run the same recipe and values, or train another segmenter."
        )
    refuse_seen(seen_videos(record), job.task.scenes, data, source.path)
    task = record.get(ORIGIN, record)["task"]
    if task != job.task.name and theirs.labels.folder is None:  # footage belongs to no task
        log.warning(
            "The segmenter in %s was trained on %s, not %s. Look at its masks in %s.",
            source.path,
            task,
            job.task.name,
            job.run.path / "mask_check" / "masks.png",
        )


def check_copies(job: TaskJob, source: RunFolder) -> None:
    """What is still to be copied must be whole, and what the run has must be the source's."""
    for stage in _stages(job, source):
        finished = job.run.stage_summary(stage) is not None
        for theirs in (source.path / stage).glob("[!.]*.safetensors"):
            ours = job.run.path / stage / theirs.name
            if not finished:
                load_checkpoint(theirs)
            elif ours.exists() and not filecmp.cmp(ours, theirs, shallow=False):
                raise UserError(
                    f"{job.run.path} began with another segmenter than that in {source.path}. "
                    "Drop --segmenter to resume it, or choose another --out."
                )


def copy_segmenter(job: TaskJob, source: RunFolder) -> None:
    """Copy the stages' files, so that this run stands alone, and record how they were made."""
    if job.run.stage_summary("student") is None:
        origin = {
            "segmenter_from": str(source.path.resolve()),
            ORIGIN: _origin(job, source.record()),
        }
        seen = {*seen_videos(job.run.record()), *seen_videos(source.record())}
        job.run.amend(origin | {"background_videos": sorted(seen)})
        remember(job)
    for stage in _stages(job, source):
        summary = source.stage_summary(stage)
        if summary is None or job.run.stage_summary(stage) is not None:
            continue
        for path in (source.path / stage).iterdir():
            if path.name != "done.json" and not path.name.startswith("."):
                with atomic_path(job.run.path / stage / path.name) as partial:
                    shutil.copyfile(path, partial)
        job.run.finish_stage(stage, summary)


def _stages(job: TaskJob, source: RunFolder) -> list[str]:
    """Self-labelling is taken over only if it was done on this task, with these settings."""
    record = source.record()
    theirs = record["task"], validate(record["settings"], ALONE).self_label
    alike = theirs == (job.task.name, job.recipe.self_label)
    return ["labels", "teacher", "student", *(["self_labels", "self_student"] if alike else [])]


def _origin(job: TaskJob, record: dict[str, Any]) -> dict[str, Any]:
    """How a run's segmenter was trained, by that run or by one that it took it from."""
    branches = plan(job.recipe).reads("student") - {"backgrounds"}
    own = {name: record.get(name) for name in ("task", "recipe", "backgrounds")}
    settings = {name: record["settings"].get(name) for name in ("seed", *sorted(branches))}
    return record.get(ORIGIN) or own | {"settings": settings}
