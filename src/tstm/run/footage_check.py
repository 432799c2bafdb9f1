"""Score a segmenter on the footage that was held out, and say how it did."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tstm.core.console import log
from tstm.core.runs import RunFolder
from tstm.core.types import Clip
from tstm.labels import held_out
from tstm.labels.sources import davis
from tstm.media.images import write_image
from tstm.run.footage_sheet import comparison
from tstm.run.job import Job
from tstm.run.segmenter_stages import weights_of
from tstm.segment.windows import part_of, split_clips

_SCORED, _SHOWN = 64, 6


def _given_held_out(clips: list[Clip], job: Job, most: int) -> Iterator[Clip]:
    window = job.recipe.window
    held = split_clips(clips, job.recipe.segmenter.validation_share, job.seed("split"))[1]
    ends = [(clip, end) for clip in held for end in range(len(clip.frames))]
    for row in np.unique(np.linspace(0, len(ends) - 1, most).astype(int)):
        clip, end = ends[row]
        yield part_of(clip, slice(max(0, end + 1 - window), end + 1))


def score_held_out(
    data_set: Path | None, clips: list[Clip], job: Job, folder: Path
) -> dict[str, Any]:
    """The student on held-out frames, as `tstm mask` would mask them."""
    student = weights_of(job, "student")
    if data_set:
        reading = job.recipe.labels.chosen.settings
        windows = partial(davis.held_out, data_set, reading, student.window)
    else:
        windows = partial(_given_held_out, clips, job)
    write_image(folder / "masks.png", comparison(student, windows(_SHOWN), any(student.parts)))
    return held_out.score(student, windows(_SCORED), by_object=any(student.parts))


def report_scores(run: RunFolder) -> None:
    scores, picture = run.stage_summary("mask_check") or {}, run.path / "mask_check/masks.png"
    if "objects" not in scores:  # the first release's
        return log.info("Look at %s", picture)
    if scores["iou"] is None:
        return log.warning("No held-out frame shows an object, so no IoU. Look at %s", picture)
    objects = scores["objects"] if len(scores["objects"]) > 1 else {}
    each = "".join(f", object {number}: {iou:.2f}" for number, iou in objects.items())
    frames = "frame at its" if scores["frames"] == 1 else "frames at their"
    text = "IoU %.2f on %d held-out %s own size%s. Look at %s"
    log.info(text, scores["iou"], scores["frames"], frames, each, picture)
