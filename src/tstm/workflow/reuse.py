"""Take over another run's stage 1, so that runs can share one segmenter."""

import filecmp
import shutil

from tstm.core.errors import UserError
from tstm.core.files import atomic_path
from tstm.core.runs import RunFolder, differences
from tstm.tensors.checkpoint import load_checkpoint
from tstm.workflow.job import Job
from tstm.workflow.recipe import validate
from tstm.workflow.settings import Recipe

STAGES = ("labels", "teacher", "student")


def check_reusable(job: Job, source: RunFolder) -> None:
    """Both runs must agree on all that stage 1 depends on, but for the seed and the task."""
    if not job.recipe.needs.segmenter:
        raise UserError(f"This run of {job.recipe.method} uses no segmenter. Drop --segmenter.")
    theirs, ours = validate(source.record()["settings"]), job.recipe
    if source.stage_summary("student") is None:
        raise UserError(f"{source.path} has no finished student. Run its command again first.")

    def essentials(recipe: Recipe) -> dict:
        shared = {"window": True, "env": {"size"}, "labels": {"source"}, "segmenter": {"distil"}}
        return recipe.model_dump(include=shared)  # type: ignore[arg-type]

    if changes := differences(essentials(theirs), essentials(ours)):
        raise UserError(
            f"The segmenter in {source.path} does not fit this run: {'; '.join(changes)}. "
            "Give this run the same values, or train another segmenter."
        )


def check_copies(job: Job, source: RunFolder) -> None:
    """What is still to be copied must be whole, and what the run has must be the source's."""
    for stage in STAGES:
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


def copy_segmenter(job: Job, source: RunFolder) -> None:
    """Copy the stages' files, so that this run stands alone."""
    for stage in STAGES:
        summary = source.stage_summary(stage)
        if summary is None or job.run.stage_summary(stage) is not None:
            continue
        for path in (source.path / stage).iterdir():
            if path.name != "done.json" and not path.name.startswith("."):
                with atomic_path(job.run.path / stage / path.name) as partial:
                    shutil.copyfile(path, partial)
        job.run.finish_stage(stage, summary)
