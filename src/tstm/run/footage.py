"""Train a segmenter from labelled footage alone, with no environment."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.masks import foreground
from tstm.core.resources import count_threads
from tstm.core.runs import RunFolder
from tstm.core.types import Clip, Masks
from tstm.envs.backgrounds import training_images
from tstm.labels.trial import refuse_unusable_set
from tstm.media.images import write_image
from tstm.media.resize import resize, resize_mask
from tstm.recipes.resolve import recipe_name, resolve_recipe
from tstm.report.pictures import contact_sheet
from tstm.run.budget import check_segmenter_fits
from tstm.run.identity import as_begun, how_asked
from tstm.run.job import Job
from tstm.run.plan import plan
from tstm.run.record import check_record, claim
from tstm.run.segmenter_stages import clips_of, store_clips, weights_of
from tstm.run.stage import Stage
from tstm.segment.windows import WindowSet, split_clips
from tstm.tensors.device import cpu_threads, keep_freed_memory, pick_device

Footage = str | Path | Clip | Sequence[Clip]


def train_from_footage(
    footage: Footage,
    recipe: str | Path,
    seed: int | None,
    settings: Mapping[str, Any] | None,
    out: str | Path | None,
    device: str,
    threads: int | None,
) -> Path:
    overrides = {**(settings or {}), "method": "tstm", **({} if seed is None else {"seed": seed})}
    data_set = Path(footage).expanduser().resolve() if isinstance(footage, str | Path) else None
    name = data_set.name if data_set else "clips"
    tuned_as = f"footage:{name}"  # a folder named reach is not the benchmark's task
    run_seed = resolve_recipe(tuned_as, recipe, overrides, {"labels.source": "/"}).seed
    default = Path("runs", f"{name}-segmenter-{recipe_name(recipe)}-seed{run_seed}")
    run = RunFolder(Path(out).expanduser() if out else default)
    run.check_usable()
    source = (data_set or run.path / "labels").resolve()  # given clips are kept in the run
    defaults = {"labels.source": str(source), "labels.davis.crop": False}
    about = how_asked("segmenter", tuned_as, recipe, overrides)
    chosen = resolve_recipe(tuned_as, recipe, overrides, defaults)
    if chosen.labels.folder != source or chosen.self_label.enabled:
        raise UserError(
            "Footage brings its own labels, and no environment to label. "
            "Leave out --labels and --self-label.enabled, or name a task."
        )

    clips: list[Clip] = []
    if not isinstance(footage, str | Path):
        clips = _checked([footage] if isinstance(footage, Clip) else footage, chosen.env.size)
        name = f"clips-{_fingerprint(clips):08x}"  # so that other clips cannot resume this run
    about["asked"]["names"] += list(defaults)
    chosen, images = as_begun(run, chosen, about), training_images(chosen.backgrounds)
    found = pick_device(device, chosen.large_segmenter)
    job = Job(name, chosen, run, images, found, count_threads(threads), {})
    check_record(job, about)
    check_segmenter_fits(job)
    if run.stage_summary("labels") is None:
        if data_set:
            chosen.labels.chosen.check(None)
            clips = chosen.labels.chosen.clips(None, chosen.env.size, chosen.window)
        else:
            numbered = ((f"clip {number}", clip) for number, clip in enumerate(clips))
            fix = "Mark only the agent, with True or 255, where it is in the frame."
            refuse_unusable_set(numbered, "the footage", fix)

    stages = plan(chosen, with_rl=False)
    stages["labels"] = Stage(lambda _, folder: store_clips(folder, clips))
    stages["mask_check"] = Stage(_show, ("student",))
    keep_freed_memory()
    with run.locked(), cpu_threads(job.threads):
        claim(job, about)
        stages.carry_out(job)
    iou = (run.stage_summary("student") or {})["validation"]["iou"]
    log.info("IoU %.2f on held-out frames. Look at %s", iou, run.path / "mask_check/masks.png")
    return run.path


def _show(job: Job, folder: Path) -> dict[str, Any]:
    """Save the student's masks of some held-out frames."""
    recipe, clips, student = job.recipe, clips_of(job, "labels"), weights_of(job, "student")
    held = split_clips(clips, recipe.segmenter.validation_share, job.seed("split"))[1]
    data = WindowSet(held, recipe.window)
    windows = data.frames[data.windows[np.unique(np.linspace(0, len(data) - 1, 6).astype(int))]]
    found = student.segment(windows)
    write_image(folder / "masks.png", contact_sheet(windows[:, -1], found))
    return {"coverage": float(found.mean())}


def _checked(clips: Sequence[Clip], size: int) -> list[Clip]:
    """The clips at the segmenter's size, whole, as `tstm mask` will show it other footage."""
    ready = []
    for number, clip in enumerate(clips):
        if not isinstance(clip, Clip):
            found = type(clip).__name__
            raise UserError(f"Clip {number} is a {found}. Give tstm.Clip(frames, masks).")
        frames = np.asarray(clip.frames)
        if frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[3] != 3 or not frames.size:
            raise UserError(
                f"The frames of clip {number} are {frames.dtype} of shape {frames.shape}. "
                "Give uint8 RGB [T, H, W, 3]."
            )
        masks = _scaled(clip.masks, frames.shape[:3], size, f"masks of clip {number}")
        void = clip.void
        if void is not None:
            void = _scaled(void, frames.shape[:3], size, f"void pixels of clip {number}")
        frames = np.stack([resize(frame, size, size) for frame in frames])
        ready.append(Clip(frames, masks, void, bool(clip.held_out)))
    if sum(len(clip.frames) for clip in ready) < 2:
        raise UserError("Training needs at least two labelled frames. Give more clips.")
    if not any(np.any(clip.masks) for clip in ready):
        raise UserError(f"Every mask is empty at {size}x{size}. Mark the agent with True or 255.")
    return ready


def _scaled(masks: Masks | None, shape: tuple[int, ...], size: int, what: str) -> Masks:
    if masks is None or np.shape(masks) != shape:
        found = "missing" if masks is None else f"of shape {np.shape(masks)}"
        raise UserError(f"The {what} are {found}. Give one value a pixel: shape {shape}.")
    try:
        return np.stack([resize_mask(mask, size, size) for mask in foreground(masks)])
    except UserError as error:
        raise UserError(f"The {what} cannot be read. {error}") from None


def _fingerprint(clips: list[Clip]) -> int:
    crc = 0
    for clip in clips:
        for part in (clip.frames, clip.masks, clip.void, [len(clip.frames), clip.held_out]):
            crc = crc if part is None else zlib.crc32(np.asarray(part).tobytes(), crc)
    return crc
