"""Stage 1: labels, teacher, student, and a look at the student's masks."""

from pathlib import Path

import numpy as np

from tstm.augment.scenery import Scenery
from tstm.core.console import log
from tstm.core.metrics import MetricsLog
from tstm.core.runs import SNAPSHOT, WEIGHTS
from tstm.core.types import LOW_IOU, NEARLY_EMPTY, NEARLY_FULL, Clip, mask_iou
from tstm.kernels.accelerate import accelerate, fast
from tstm.kernels.swap import compose
from tstm.labels import transfer
from tstm.labels.store import load_clips, save_clips
from tstm.media.images import write_image
from tstm.policy.views import fitting_span
from tstm.report.pictures import contact_sheet
from tstm.run.job import Job, TaskJob
from tstm.run.stage import Summary
from tstm.segment.fit import Lesson, fit
from tstm.segment.network import SegmenterNetwork
from tstm.segment.parts import choose_parts
from tstm.segment.settings import ModelSettings, SegmenterSettings
from tstm.segment.store import build_segmenter, read_segmenter, save_segmenter
from tstm.segment.windows import WindowSet, split_clips
from tstm.tensors.device import cpu_threads

CLIPS = "clips.safetensors"


def label(job: TaskJob, folder: Path) -> Summary:
    recipe = job.recipe
    clips = recipe.labels.chosen.clips(job.recorder, recipe.env.size, recipe.window)
    if not recipe.needs.segmenter:  # so no student's masks will be checked
        coverage = float(np.mean([clip.masks.mean() for clip in clips if clip.masks is not None]))
        log.info("The labels cover %.1f%% of a frame.", 100 * coverage)
        _warn_if_useless(coverage, "Look at them with `tstm preview`, and try other --labels.")
    return store_clips(folder, clips)


def teach(prefix: str, role: str, job: Job, folder: Path) -> Summary:
    """Train the teacher or the student. With a prefix, it goes on from the first one."""
    recipe, settings, seed = job.recipe, _schedule(job, prefix), job.seed(folder.name)
    clips = clips_of(job, f"{prefix}labels")
    sides = split_clips(clips, settings.validation_share, job.seed("split"))
    training, validation = (WindowSet(side, recipe.window) for side in sides)
    model = getattr(settings, role) if settings.distil else _unguided_student(settings)
    if prefix:
        network = weights_of(job, role)
    else:
        parts = choose_parts(clips, settings.parts)
        network = build_segmenter(model, recipe.window, recipe.env.size, seed, parts)
        network.shape = training.frames.shape[1:3]
    guide = weights_of(job, f"{prefix}teacher") if settings.distil and role == "student" else None
    if guide is not None and settings.inherit:
        own, theirs = network.state_dict(), guide.state_dict().items()
        network.load_state_dict(
            own | {n: w for n, w in theirs if n in own and own[n].shape == w.shape}
        )
    images = job.images
    if settings.scenery:
        hidden = training.masks if training.void is None else training.masks | training.void
        images = Scenery(training.frames, hidden, images, settings.scenery)
    lesson = Lesson(settings, training, validation, images, job.device, compose)
    return _fit(network, model, lesson, folder, seed, guide)


def self_label(job: TaskJob, folder: Path) -> Summary:
    recipe, labels = job.recipe, job.recipe.labels
    clips = job.recorder.record(
        folder.name, labels.episodes, labels.episode_steps, true_masks=False
    )
    teacher = weights_of(job, "teacher" if recipe.segmenter.distil else "student")
    return store_clips(folder, transfer.label(clips, teacher, recipe.self_label.threshold))


def teach_self_student(job: Job, folder: Path) -> Summary:
    """A new student on the teacher's labels of the task, with no distillation."""
    recipe, seed = job.recipe, job.seed(folder.name)
    model = _unguided_student(recipe.transfer.applied(recipe.segmenter))
    settings, clips = recipe.self_label.applied(recipe.segmenter), clips_of(job, "self_labels")
    training, validation = split_clips(clips, settings.validation_share, job.seed("split"))
    shifted = transfer.ShiftedWindows(training, recipe.window, recipe.self_label.shift, seed)
    lesson = Lesson(
        settings, shifted, WindowSet(validation, recipe.window), job.images, job.device, compose
    )
    parts = choose_parts(clips, settings.parts)
    network = build_segmenter(model, recipe.window, recipe.env.size, seed, parts)
    return _fit(network, model, lesson, folder, seed, None)


def check_masks(job: TaskJob, folder: Path) -> Summary:
    """Report the student's masks on fresh frames of the task. True masks only score them."""
    student = weights_of(job, job.recipe.first_student)
    clips = job.recorder.record(folder.name, 4, 30, true_masks=True)
    frames = np.concatenate([clip.frames for clip in clips])
    unlabelled = [Clip(clip.frames, np.zeros(clip.frames.shape[:3], bool)) for clip in clips]
    windows = WindowSet(unlabelled, student.window).windows
    with cpu_threads(1):  # these masks may size the glimpse, on any number of cores alike
        found = np.concatenate([student.segment(frames[rows[None]]) for rows in windows])
    write_image(folder / "masks.png", contact_sheet(frames, found))
    truths, coverage = [clip.masks for clip in clips if clip.masks is not None], float(found.mean())
    iou = float(mask_iou(found, np.concatenate(truths)).mean()) if truths else None

    against = "" if iou is None else f", IoU {iou:.2f} against the true masks"
    log.info("The student's masks cover %.1f%% of a frame%s.", 100 * coverage, against)
    fix = f"Look at {folder / 'masks.png'}. Train the segmenter longer"
    if job.recipe.self_label.enabled:
        fix += ", or try another --self-label.threshold"
    elif not job.recipe.labels.chosen.true_masks:
        fix += ", or try other --labels"
    _warn_if_useless(coverage, f"{fix}.", iou)
    return {"coverage": coverage, "iou": iou, "span": fitting_span(found)}


def store_clips(folder: Path, clips: list[Clip]) -> Summary:
    save_clips(folder / CLIPS, clips)
    return {"clips": len(clips), "frames": sum(len(clip.frames) for clip in clips)}


def clips_of(job: Job, stage: str) -> list[Clip]:
    return load_clips(job.run.path / stage / CLIPS)


def weights_of(job: Job, stage: str) -> SegmenterNetwork:
    return fast(read_segmenter(job.run.path / stage / WEIGHTS)).to(job.device)


def _schedule(job: Job, prefix: str) -> SegmenterSettings:
    recipe, settings = job.recipe, job.recipe.segmenter
    if prefix:
        teacher_epochs, student_epochs = recipe.refine.epochs(recipe.steps)
        teacher = settings.teacher.model_copy(update={"epochs": teacher_epochs})
        student = settings.student.model_copy(update={"epochs": student_epochs})
        return settings.model_copy(update={"teacher": teacher, "student": student})
    if (
        recipe.labels.chosen.of_the_task
        or (applied := recipe.transfer.applied(settings)) == settings
    ):
        return settings
    log.info("On %s, teacher and student follow --transfer.*.", recipe.labels.source)
    return applied


def _unguided_student(settings: SegmenterSettings) -> ModelSettings:
    """A student that would have started from the teacher gets its share of the training too."""
    teacher, student = settings.teacher, settings.student
    both = {"epochs": teacher.epochs + student.epochs, "lr": teacher.lr}
    return student.model_copy(update=both) if settings.inherit else student


def _fit(
    network: SegmenterNetwork,
    model: ModelSettings,
    lesson: Lesson,
    folder: Path,
    seed: int,
    guide: SegmenterNetwork | None,
) -> Summary:
    history = fit(fast(network), model, lesson, folder / SNAPSHOT, seed, guide)
    save_segmenter(folder / WEIGHTS, network)
    with MetricsLog(folder, "epoch") as metrics:
        for epoch, row in enumerate(history, 1):
            metrics.write({"epoch": epoch} | row)
    return {"validation": lesson.validate(network), "kernels": accelerate({"segmenter": network})}


def _warn_if_useless(coverage: float, fix: str, iou: float | None = None) -> None:
    if not NEARLY_EMPTY <= coverage <= NEARLY_FULL:
        state = "empty" if coverage < NEARLY_EMPTY else "full"
        log.warning(
            "The masks are nearly %s, so the policy may not learn or generalize. %s", state, fix
        )
    elif iou is not None and iou < LOW_IOU:
        log.warning("The masks miss the agent, so the policy may not learn. %s", fix)
