"""Stage 1: labels, teacher, student, and a look at the student's masks. Later, their refinement."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tstm.core.console import log, muted
from tstm.core.errors import UserError
from tstm.core.metrics import MetricsLog
from tstm.core.types import LOW_IOU, NEARLY_EMPTY, NEARLY_FULL, Clip, mask_iou
from tstm.labels import davis, transfer
from tstm.labels.simulator import Behaviour, random_behaviour, record_clips
from tstm.labels.table import load_clips, save_clips, with_labels
from tstm.labels.trial import refuse_unusable
from tstm.media.images import write_image
from tstm.policy.views import fitting_span
from tstm.report.pictures import contact_sheet
from tstm.run.job import Job
from tstm.segment.fit import Lesson, fit
from tstm.segment.network import SegmenterNetwork
from tstm.segment.settings import ModelSettings, SegmenterSettings
from tstm.segment.store import build_segmenter, read_segmenter, save_segmenter
from tstm.segment.windows import WindowSet, split_clips
from tstm.tensors.device import cpu_threads

CLIPS = "clips.safetensors"
WEIGHTS = "weights.safetensors"
SNAPSHOT = "snapshot.safetensors"


def check_labels(job: Job) -> None:
    """Refuse a label source that cannot work, before anything is written."""
    labels = job.recipe.labels
    if labels.source == "simulator" and not job.facts.has_masks:
        raise UserError(
            f'{job.task.name} gives no masks. Have it return info["mask"], or pass --labels motion.'
        )
    if job.run.stage_summary("labels") is not None:
        return
    if labels.source == "simulator" and job.task.own:
        with muted():
            clips = _record(job, "trial", None, 4, 10)
        fix = 'Have info["mask"] mark the agent and its goals alone, or pass --labels motion.'
        refuse_unusable(clips, job.task.name, fix)
    if labels.folder is not None:
        davis.check(labels.folder)


def labelled_clips(job: Job) -> list[Clip]:
    def work(folder: Path) -> dict[str, Any]:
        labels = job.recipe.labels
        if labels.folder is not None:
            clips = davis.load(labels.folder, labels.davis, job.recipe.env.size, job.recipe.window)
        else:
            clips = _record(job, "labels", None, labels.episodes, labels.episode_steps)
        return _store(folder, with_labels(clips, labels))

    job.stage("labels", work)
    return load_clips(job.run.path / "labels" / CLIPS)


def first_student(job: Job) -> SegmenterNetwork:
    """The student that RL starts with."""
    recipe = job.recipe
    if job.run.stage_summary("student") is None:
        own = recipe.segmenter
        settings = own if recipe.labels.folder is None else recipe.transfer.applied(own)
        if settings != own:
            log.info("On %s, teacher and student follow --transfer.*.", recipe.labels.folder)
        _teach(job, "", labelled_clips(job), settings)
    if not recipe.self_label.enabled:
        return _weights(job, "student")
    job.stage("self_labels", partial(_self_label, job))
    job.stage("self_student", partial(_teach_self_student, job))
    (job.run.path / "self_student" / SNAPSHOT).unlink(missing_ok=True)
    return _weights(job, "self_student")


def refined_student(job: Job, behaviour: Behaviour) -> SegmenterNetwork:
    """Label the frames that `behaviour` reaches, and go on training on them and the first ones."""
    settings, refine = job.recipe.segmenter, job.recipe.refine

    def work(folder: Path) -> dict[str, Any]:
        with cpu_threads(1):  # or the policy's rounding could depend on the number of cores
            clips = _record(job, folder.name, behaviour, refine.episodes, refine.episode_steps)
        return _store(folder, with_labels(labelled_clips(job) + clips, job.recipe.labels))

    if job.run.stage_summary("refine_student") is None:
        job.stage("refine_labels", work)
        teacher = settings.teacher.model_copy(update={"epochs": refine.teacher_epochs})
        student = settings.student.model_copy(update={"epochs": refine.student_epochs})
        settings = settings.model_copy(update={"teacher": teacher, "student": student})
        _teach(job, "refine_", load_clips(job.run.path / "refine_labels" / CLIPS), settings)
    return _weights(job, "refine_student")


def check_masks(job: Job, student: SegmenterNetwork) -> dict[str, Any]:
    """Report the student's masks on fresh frames of the task. True masks only score them."""

    def work(folder: Path) -> dict[str, Any]:
        clips = _record(job, "mask_check", None, 4, 30, with_masks=job.facts.has_masks)
        frames = np.concatenate([clip.frames for clip in clips])
        unlabelled = [Clip(clip.frames, np.zeros(clip.frames.shape[:3], bool)) for clip in clips]
        windows = WindowSet(unlabelled, student.window).windows
        with cpu_threads(1):  # these masks may size the glimpse, on any number of cores alike
            found = np.concatenate([student.segment(frames[rows[None]]) for rows in windows])
        write_image(folder / "masks.png", contact_sheet(frames, found))
        truths = [clip.masks for clip in clips if clip.masks is not None]
        iou = float(mask_iou(found, np.concatenate(truths)).mean()) if truths else None
        return {"coverage": float(found.mean()), "iou": iou, "span": fitting_span(found)}

    summary = job.stage("mask_check", work)
    coverage, iou = summary["coverage"], summary["iou"]
    against = "" if iou is None else f", IoU {iou:.2f} against the true masks"
    log.info("The student's masks cover %.1f%% of a frame%s.", 100 * coverage, against)
    picture = job.run.path / "mask_check" / "masks.png"
    fix = f"Look at {picture}. Train the segmenter longer"
    if job.recipe.self_label.enabled:
        fix += ", or try another --self-label.threshold"
    elif job.recipe.labels.source != "simulator":
        fix += ", or try other --labels"
    _warn_if_useless(coverage, f"{fix}.", iou)
    return summary


def checked_clips(job: Job) -> list[Clip]:
    """The labelled clips, for a method that learns from them with no student to check."""
    clips = labelled_clips(job)
    coverage = float(np.mean([clip.masks.mean() for clip in clips if clip.masks is not None]))
    log.info("The labels cover %.1f%% of a frame.", 100 * coverage)
    _warn_if_useless(coverage, "Look at them with `tstm preview`, and try other --labels.")
    return clips


def _warn_if_useless(coverage: float, fix: str, iou: float | None = None) -> None:
    if not NEARLY_EMPTY <= coverage <= NEARLY_FULL:
        state = "empty" if coverage < NEARLY_EMPTY else "full"
        log.warning(
            "The masks are nearly %s, so the policy may not learn or generalize. %s", state, fix
        )
    elif iou is not None and iou < LOW_IOU:
        log.warning("The masks miss the agent, so the policy may not learn. %s", fix)


def _record(
    job: Job,
    stage: str,
    behaviour: Behaviour | None,
    episodes: int,
    steps: int | None,
    with_masks: bool = False,
) -> list[Clip]:
    recipe, actions = job.recipe, len(job.facts.action_low)
    with closing(job.make_env()) as env:
        return record_clips(
            env,
            behaviour or random_behaviour(actions, recipe.labels.hold, job.seed(stage, "actions")),
            job.seed(stage, "episodes"),
            episodes=episodes,
            steps=steps,
            window=recipe.window,
            with_masks=with_masks or recipe.labels.source == "simulator",
        )


def _store(folder: Path, clips: list[Clip]) -> dict[str, Any]:
    save_clips(folder / CLIPS, clips)
    return {"clips": len(clips), "frames": sum(len(clip.frames) for clip in clips)}


def _weights(job: Job, stage: str) -> SegmenterNetwork:
    return read_segmenter(job.run.path / stage / WEIGHTS).to(job.device)


def _teach(job: Job, prefix: str, clips: list[Clip], settings: SegmenterSettings) -> None:
    """Train a teacher and distil a student. With a prefix, both go on from the first ones."""
    recipe = job.recipe
    sides = split_clips(clips, settings.validation_share, job.seed("split"))
    training, validation = (WindowSet(side, recipe.window) for side in sides)
    lesson = Lesson(settings, training, validation, job.images, job.device)

    def work(role: str, model: ModelSettings, guide: SegmenterNetwork | None, folder: Path) -> dict:
        seed = job.seed(folder.name)
        network = (
            _weights(job, role)
            if prefix
            else build_segmenter(model, recipe.window, recipe.env.size, seed)
        )
        if guide is not None and settings.inherit:
            own = network.state_dict()
            alike = {
                n: w for n, w in guide.state_dict().items() if n in own and own[n].shape == w.shape
            }
            network.load_state_dict(own | alike)
        return _fit(network, model, lesson, folder, seed, guide)

    guide, student = None, _unguided_student(settings)
    if settings.distil:
        job.stage(f"{prefix}teacher", partial(work, "teacher", settings.teacher, None))
        guide, student = _weights(job, f"{prefix}teacher"), settings.student
    job.stage(f"{prefix}student", partial(work, "student", student, guide))
    for role in ("teacher", "student"):
        (job.run.path / f"{prefix}{role}" / SNAPSHOT).unlink(missing_ok=True)


def _unguided_student(settings: SegmenterSettings) -> ModelSettings:
    """A student that would have started from the teacher gets its share of the training too."""
    teacher, student = settings.teacher, settings.student
    both = {"epochs": teacher.epochs + student.epochs, "lr": teacher.lr}
    return student.model_copy(update=both) if settings.inherit else student


def _self_label(job: Job, folder: Path) -> dict[str, Any]:
    recipe = job.recipe
    clips = _record(job, folder.name, None, recipe.labels.episodes, recipe.labels.episode_steps)
    teacher = _weights(job, "teacher" if recipe.segmenter.distil else "student")
    clips = transfer.label(clips, teacher, recipe.self_label.threshold)
    return _store(folder, clips)


def _teach_self_student(job: Job, folder: Path) -> dict[str, Any]:
    """A new student on the teacher's labels of the task, with no distillation."""
    recipe, seed = job.recipe, job.seed(folder.name)
    model = _unguided_student(recipe.transfer.applied(recipe.segmenter))
    settings = recipe.self_label.applied(recipe.segmenter)
    clips = load_clips(job.run.path / "self_labels" / CLIPS)
    training, validation = split_clips(clips, settings.validation_share, job.seed("split"))
    shifted = transfer.ShiftedWindows(training, recipe.window, recipe.self_label.shift, seed)
    lesson = Lesson(settings, shifted, WindowSet(validation, recipe.window), job.images, job.device)
    network = build_segmenter(model, recipe.window, recipe.env.size, seed)
    return _fit(network, model, lesson, folder, seed, None)


def _fit(
    network: SegmenterNetwork,
    model: ModelSettings,
    lesson: Lesson,
    folder: Path,
    seed: int,
    guide: SegmenterNetwork | None,
) -> dict[str, Any]:
    history = fit(network, model, lesson, folder / SNAPSHOT, seed, guide)
    save_segmenter(folder / WEIGHTS, network)
    with MetricsLog(folder, "epoch") as metrics:
        for epoch, row in enumerate(history, 1):
            metrics.write({"epoch": epoch} | row)
    return {"validation": lesson.validate(network)}
