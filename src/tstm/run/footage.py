"""Train a segmenter from labelled footage alone, with no environment."""

import hashlib
import os
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tstm.core.console import log, muted
from tstm.core.errors import UserError
from tstm.core.masks import DIMMEST_WHITE, part_numbers
from tstm.core.resources import count_threads
from tstm.core.runs import RunFolder
from tstm.core.types import Clip, Parts
from tstm.envs.backgrounds import training_images
from tstm.labels import held_out
from tstm.labels.davis_layout import find_sequences, is_davis
from tstm.labels.sources import davis
from tstm.labels.sources.davis import Shape
from tstm.labels.trial import refuse_unusable_set
from tstm.media.images import write_image
from tstm.media.masking import in_steps
from tstm.media.resize import resize, resize_mask, resize_parts
from tstm.recipes.resolve import recipe_name, resolve_recipe
from tstm.recipes.tree import Recipe
from tstm.run.budget import check_segmenter_fits
from tstm.run.footage_sheet import comparison
from tstm.run.identity import as_begun, how_asked
from tstm.run.job import Job
from tstm.run.plan import plan
from tstm.run.record import check_record, claim
from tstm.run.segmenter_stages import store_clips, weights_of
from tstm.run.stage import Stage
from tstm.segment.windows import part_of, split_clips
from tstm.tensors.device import cpu_threads, keep_freed_memory, pick_device

Footage = str | Path | Clip | Sequence[Clip]
LARGEST_SMALL_FRAME = 160
"""Up to this longer side, footage is taken for a simulator's, and gets the recipe `quick`."""
_SCORED, _SHOWN = 64, 6


def train_from_footage(
    footage: Footage,
    recipe: str | Path | None,
    seed: int | None,
    settings: Mapping[str, Any] | None,
    out: str | Path | None,
    device: str,
    threads: int | None,
) -> Path:
    overrides = _overrides(settings, seed)
    data_set = Path(footage).expanduser().resolve() if isinstance(footage, str | Path) else None
    name = data_set.name if data_set else "clips"
    recipe = recipe or _fitting_recipe(data_set, out)
    tuned_as = f"footage:{name}"  # a folder named reach is not the benchmark's task
    run_seed = resolve_recipe(tuned_as, recipe, overrides, {"labels.source": "/"}).seed
    default = Path("runs", f"{name}-segmenter-{recipe_name(recipe)}-seed{run_seed}")
    run = RunFolder(Path(out).expanduser() if out else default)
    run.check_usable()
    source = (data_set or run.path / "labels").resolve()  # given clips are kept in the run
    defaults = _defaults(source)
    about = how_asked("segmenter", tuned_as, recipe, overrides)
    chosen = resolve_recipe(tuned_as, recipe, overrides, defaults)
    if chosen.labels.folder != source or chosen.self_label.enabled:
        raise UserError(
            "Footage brings its own labels, and no environment to label. "
            "Leave out --labels and --self-label.enabled, or name a task."
        )

    given: list[Clip] = []
    clips: list[Clip] = []
    if not isinstance(footage, str | Path):
        given = _checked([footage] if isinstance(footage, Clip) else footage)
        clips = _scaled(given, _shape(chosen, [f.shape[:2] for c in given for f in c.frames]))
        name = f"clips-{_fingerprint(clips):08x}"  # so that other clips cannot resume this run
    about["asked"]["names"] += list(defaults)
    chosen, images = as_begun(run, chosen, about), training_images(chosen.backgrounds)
    found = pick_device(device, chosen.large_segmenter)
    job = Job(name, chosen, run, images, found, count_threads(threads), {})
    check_record(job, about)
    check_segmenter_fits(job)
    stored = run.stage_summary("labels")
    if stored is None:
        if data_set:
            davis.check(data_set)
            reading = chosen.labels.chosen.settings
            shape = chosen.env.size if reading.crop else _shape(chosen, _sizes(data_set))
            clips = davis.load(data_set, reading, shape, chosen.window)
        else:
            numbered = ((f"clip {number}", clip) for number, clip in enumerate(clips))
            fix = "Mark only the agent, with True or 255, where it is in the frame."
            refuse_unusable_set(numbered, "the footage", fix)
    digest = _label_digest(data_set, clips)
    if stored and digest and stored.get("digest", digest) != digest:
        raise UserError(
            f"The labels have changed since {run.path} was trained on them. "
            "Choose another --out, or delete that run."
        )

    stages = plan(chosen, with_rl=False)
    stages["labels"] = Stage(lambda _, folder: store_clips(folder, clips) | {"digest": digest})
    stages["mask_check"] = Stage(partial(_score, data_set, given), ("student",))
    keep_freed_memory()
    with run.locked(), cpu_threads(job.threads):
        claim(job, about)
        stages.carry_out(job)
    _report(run)
    return run.path


def recipe_for(
    folder: str | Path,
    recipe: str | Path | None,
    seed: int | None,
    settings: Mapping[str, Any] | None,
    out: str | Path | None,
) -> Recipe:
    """The settings that a new run on this data set would get."""
    data_set = Path(folder).expanduser().resolve()
    recipe, overrides = recipe or _fitting_recipe(data_set, out), _overrides(settings, seed)
    return resolve_recipe(f"footage:{data_set.name}", recipe, overrides, _defaults(data_set))


def _overrides(settings: Mapping[str, Any] | None, seed: int | None) -> dict[str, Any]:
    return {**(settings or {}), "method": "tstm", **({} if seed is None else {"seed": seed})}


def _defaults(source: Path) -> dict[str, Any]:
    return {"labels.source": str(source), "labels.davis.crop": False}


def is_for_real_frames(run: RunFolder) -> bool:
    return run.record()["settings"]["segmenter"]["student"]["architecture"] == "unet"


def _fitting_recipe(data_set: Path | None, out: str | Path | None) -> str:
    """`footage` for a data set of large frames, and else `quick`. A run keeps its own of these."""
    run = RunFolder(Path(out).expanduser()) if out else None
    begun = run.record().get("recipe") if run and run.record_file.exists() else None
    if begun in ("quick", "footage"):
        return str(begun)
    is_large = data_set and max(_usual(_sizes(data_set))) > LARGEST_SMALL_FRAME
    return "footage" if is_large else "quick"


def _sizes(data_set: Path) -> list[Shape]:
    """Of each labelled frame."""
    with muted():
        return [s.size[::-1] for s in find_sequences(data_set) for mask in s.masks if mask]


def _usual(sizes: list[Shape]) -> Shape:
    return Counter(sizes).most_common(1)[0][0]


def _shape(recipe: Recipe, sizes: list[Shape]) -> Shape:
    """A unet keeps the usual frame's aspect ratio, with about `env.size` squared pixels at most."""
    size, models = recipe.env.size, recipe.segmenter.trained
    if any(model.architecture != "unet" for model in models):
        return size, size
    height, width = _usual(sizes)
    scale = min(1, size / (height * width) ** 0.5)
    return in_steps(height, width, scale)


def _given_held_out(clips: list[Clip], job: Job, most: int) -> Iterator[Clip]:
    window = job.recipe.window
    held = split_clips(clips, job.recipe.segmenter.validation_share, job.seed("split"))[1]
    ends = [(clip, end) for clip in held for end in range(len(clip.frames))]
    for row in np.unique(np.linspace(0, len(ends) - 1, most).astype(int)):
        clip, end = ends[row]
        yield part_of(clip, slice(max(0, end + 1 - window), end + 1))


def _score(data_set: Path | None, clips: list[Clip], job: Job, folder: Path) -> dict[str, Any]:
    """The student on held-out frames, as `tstm mask` would mask them."""
    student = weights_of(job, "student")
    if data_set:
        reading = job.recipe.labels.chosen.settings
        windows = partial(davis.held_out, data_set, reading, student.window)
    else:
        windows = partial(_given_held_out, clips, job)
    write_image(folder / "masks.png", comparison(student, windows(_SHOWN), any(student.parts)))
    return held_out.score(student, windows(_SCORED), by_object=any(student.parts))


def _report(run: RunFolder) -> None:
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


def _checked(clips: Sequence[Clip]) -> list[Clip]:
    """The clips at their own size, with boolean masks and part numbers."""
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
        parts = _numbers(clip.masks, frames.shape[:3], f"masks of clip {number}")
        values = np.asarray(clip.masks)
        if DIMMEST_WHITE <= values.max().item() <= 255:  # its shades are noise, and no objects
            parts[(parts > 0) & (values > 127)] = 1
        if clip.parts is not None:
            numbers = _numbers(clip.parts, frames.shape[:3], f"parts of clip {number}")
            parts = np.where(parts, np.maximum(numbers, 1), parts)
        void = clip.void
        if void is not None:
            void = _numbers(void, frames.shape[:3], f"void pixels of clip {number}") > 0
        ready.append(Clip(frames, parts > 0, void, bool(clip.held_out), parts))
    if sum(len(clip.frames) for clip in ready) < 2:
        raise UserError("Training needs at least two labelled frames. Give more clips.")
    return ready


def _numbers(masks: ArrayLike | None, shape: tuple[int, ...], what: str) -> Parts:
    if masks is None or np.shape(masks) != shape:
        found = "missing" if masks is None else f"of shape {np.shape(masks)}"
        raise UserError(f"The {what} are {found}. Give one value a pixel: shape {shape}.")
    try:
        return part_numbers(masks)
    except UserError as error:
        raise UserError(f"The {what} cannot be read. {error}") from None


def _scaled(clips: list[Clip], shape: Shape) -> list[Clip]:
    """Whole, as `tstm mask` will show the segmenter other footage."""

    def each(scale: Callable[..., np.ndarray], pictures: np.ndarray | None) -> Any:
        return None if pictures is None else np.stack([scale(one, *shape) for one in pictures])

    ready = []
    for clip in clips:
        frames, parts = each(resize, clip.frames), each(resize_parts, clip.parts)
        ready.append(Clip(frames, parts > 0, each(resize_mask, clip.void), clip.held_out, parts))
    if not any(np.any(clip.masks) for clip in ready):
        size = f"{shape[1]}x{shape[0]}"
        raise UserError(f"Every mask is empty at {size}. Mark the agent with True or 255.")
    return ready


def _label_digest(data_set: Path | None, clips: list[Clip]) -> str | None:
    """Of the mask files and their split, or of the clips' parts. None if the data set is gone."""
    digest = hashlib.sha256()
    for clip in clips if data_set is None else ():
        digest.update(np.asarray(clip.parts, np.uint8).tobytes())
    if data_set and not is_davis(data_set):
        return None
    with muted():
        for sequence in find_sequences(data_set) if data_set else ():
            for mask in filter(None, sequence.masks):
                digest.update(os.fsencode(f"{sequence.name} {sequence.split} {mask.name}"))
                digest.update(mask.read_bytes())
    return digest.hexdigest()[:16]


def _fingerprint(clips: list[Clip]) -> int:
    crc = 0
    for clip in clips:
        for part in (clip.frames, clip.masks, clip.void, [len(clip.frames), clip.held_out]):
            crc = crc if part is None else zlib.crc32(np.asarray(part).tobytes(), crc)
    return crc
