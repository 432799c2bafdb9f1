"""Labels from DAVIS, or any set in its layout: windows cropped around the objects."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
from pydantic import Field

from tstm.core.console import log, muted, progress
from tstm.core.errors import UserError
from tstm.core.settings import Settings
from tstm.core.types import Clip, Frames, Masks, Parts, Window
from tstm.labels.davis_layout import RECORD, MaskedSequence, find_sequences
from tstm.labels.source import LabelSource, Recorder
from tstm.labels.trial import refuse_unusable_set
from tstm.media.images import read_image
from tstm.media.masks import read_mask, read_parts
from tstm.media.resize import resize, resize_mask

_BYTES_A_PIXEL = 5  # RGB, mask and void
_SMALLEST_CROP = 16
_HOLD_OUT_ONE_IN = 5
_TRIAL_FRAMES, _TRIAL_SIDE = 6, 84
Shape = tuple[int, int]


class DavisSettings(Settings):
    """How a mask data set becomes training windows."""

    crop: bool = True
    """Cut a square around the objects; off: scale the whole frame, as `tstm mask` does."""
    margin: float = Field(0.15, ge=0, le=100)
    """Space on each side of the objects in a crop, as a share of their extent."""
    hold_out: Literal["sequences", "middles"] = "sequences"
    """Where no lists name a split: every fifth sequence, or the end of a single one; or the middle
    fifth of each, so that every clip and both its ends are trained on."""
    max_megabytes: int = Field(1100, ge=1)
    """Memory for the windows. A set that needs more is thinned evenly; DAVIS 2017 fits."""


def check(folder: Path) -> None:
    """Refuse a set that cannot teach, from its layout and a few frames of each sequence."""
    with muted():  # `load` gives the warnings
        sequences = find_sequences(folder)
    _try_out(folder, sequences)


def load(folder: Path, settings: DavisSettings, size: int | Shape, window: int) -> list[Clip]:
    """A clip [window, size, size] for each run of consecutive frames that ends on a labelled one.

    A shorter sequence gives one shorter clip. A frame without a mask is void all over. Object
    numbers become parts if `tstm label` wrote them, or if every sequence has the same ones.
    """
    shape = (size, size) if isinstance(size, int) else size
    sequences = _with_splits(find_sequences(folder), settings)
    windows = [(sequence, end) for sequence in sequences for end in _ends(sequence, window)]
    room = max(2, settings.max_megabytes * 10**6 // (window * shape[0] * shape[1] * _BYTES_A_PIXEL))
    if len(windows) > room:
        log.warning("Using %d of the %d windows in %s (max_megabytes).", room, len(windows), folder)
        windows = [windows[i] for i in np.linspace(0, len(windows) - 1, room).astype(int)]
    clips, numbers = [], defaultdict[str, set[int]](set)
    with progress("reading masks", len(windows), "windows") as bar:
        for sequence, group in groupby(windows, key=lambda pair: pair[0]):
            for clip in _clips(sequence, [end for _, end in group], settings, shape, window):
                clips.append(clip)
                numbers[sequence.name] |= set(np.unique(clip.parts[clip.masks]).tolist())  # type: ignore[index]
                bar.update()
    if not any(clip.masks is not None and clip.masks.any() for clip in clips):
        raise UserError(
            f"The objects in {folder} vanish at {shape[1]}x{shape[0]}. Raise --env.size."
        )
    kinds = {frozenset(found) for found in numbers.values() if found}
    if len(frozenset().union(*kinds)) > 1 and (len(kinds) == 1 or (folder / RECORD).exists()):
        return clips
    return [replace(clip, parts=None) for clip in clips]


def held_out(folder: Path, settings: DavisSettings, window: int, most: int) -> Iterator[Clip]:
    """Up to `most` of the windows that `load` holds out, whole and at their own size."""
    with muted():
        sequences = [s for s in _with_splits(find_sequences(folder), settings) if s.split == "val"]
    windows = [(sequence, end) for sequence in sequences for end in _ends(sequence, window)]
    for row in np.unique(np.linspace(0, len(windows) - 1, most).astype(int)):
        sequence, end = windows[row]
        read = (_read(sequence, index) for index in range(max(0, end + 1 - window), end + 1))
        frames, parts, void = map(np.stack, zip(*read, strict=True))
        yield Window(frames, parts > 0, void, parts=parts)


def describe(folder: Path) -> dict[str, Any]:
    """Decode every file, and count each frame's pixels at the file's own size."""
    sequences, found = find_sequences(folder), {}
    _try_out(folder, sequences)
    with progress("checking", sum(len(s.frames) for s in sequences), "frames") as bar:
        for sequence in sequences:
            foreground, void = [], []
            for index, path in enumerate(sequence.masks):
                _, parts, unknown = _read(sequence, index)
                foreground.append(int(np.count_nonzero(parts)) if path else None)
                void.append(int(unknown.sum()) if path else None)
                bar.update()
            found[sequence.name] = {
                "frames": len(sequence.frames),
                "width": sequence.size[0],
                "height": sequence.size[1],
                "split": sequence.split,
                "foreground_pixels": foreground,
                "void_pixels": void,
            }
    return {"kind": "masks", "sequences": found}


def _try_out(folder: Path, sequences: list[MaskedSequence]) -> None:
    used = [s for s in sequences if any(s.masks) and s.split != "unlisted"]
    if not used:
        raise UserError(f"No sequence in {folder} is both labelled and listed. Check ImageSets.")
    if not any(read_mask(path)[0].any() for s in used for path in s.masks if path):
        raise UserError(
            f"Every mask in {folder} is empty. Mark objects in white on black, or number them "
            "from 1 to 254, and save the masks as PNG."
        )
    samples = ((f"sequence {sequence.name}", _sample(sequence)) for sequence in used)
    fix = "Mark only the objects, on black or 0, where they are in the frame."
    refuse_unusable_set(samples, str(folder), fix)


def _sample(sequence: MaskedSequence) -> Clip:
    """A few labelled frames from all over the sequence, small and uncropped."""
    pairs = [(f, mask) for f, mask in zip(sequence.frames, sequence.masks, strict=True) if mask]
    side, rows = _TRIAL_SIDE, []
    for index in np.unique(np.linspace(0, len(pairs) - 1, _TRIAL_FRAMES).astype(int)):
        frame, mask = pairs[index]
        marks = (resize_mask(marked, side, side) for marked in read_mask(mask))
        rows.append((resize(read_image(frame, 2 * side), side, side), *marks))
    frames, masks, void = map(np.stack, zip(*rows, strict=True))
    return Clip(frames, masks, void)


def _with_splits(sequences: list[MaskedSequence], settings: DavisSettings) -> list[MaskedSequence]:
    """Windows overlap, so validation takes whole stretches even where no list names them."""
    labelled = [sequence for sequence in sequences if any(sequence.masks)]
    kept = [sequence for sequence in labelled if sequence.split != "unlisted"]
    if len(kept) < len(labelled):
        log.warning("Leaving out %d sequences that no split list names.", len(labelled) - len(kept))
    if {sequence.split for sequence in kept} == {"train", "val"}:
        return kept
    if settings.hold_out == "middles" and any(sum(map(bool, s.masks)) > 2 for s in kept):
        return [stretch for sequence in kept for stretch in _cut_in_three(sequence)]
    if len(kept) == 1:
        return _cut_in_two(kept[0])
    return [
        replace(sequence, split="val" if (len(kept) - 1 - i) % _HOLD_OUT_ONE_IN == 0 else "train")
        for i, sequence in enumerate(kept)
    ]


def _cut_in_two(sequence: MaskedSequence) -> list[MaskedSequence]:
    labelled = [index for index, mask in enumerate(sequence.masks) if mask]
    if len(labelled) < 2:
        raise UserError(f"Sequence {sequence.name} has one mask. Training needs at least two.")
    cut = labelled[-1 - max(1, len(labelled) // _HOLD_OUT_ONE_IN)] + 1
    return [
        replace(sequence, frames=sequence.frames[part], masks=sequence.masks[part], split=split)
        for part, split in ((slice(cut), "train"), (slice(cut, None), "val"))
    ]


def _cut_in_three(sequence: MaskedSequence) -> list[MaskedSequence]:
    labelled = [index for index, mask in enumerate(sequence.masks) if mask]
    count = max(1, len(labelled) // _HOLD_OUT_ONE_IN)
    if len(labelled) < 3:
        return [replace(sequence, split="train")]
    before = (len(labelled) - count) // 2
    start, end = labelled[before - 1] + 1, labelled[before + count - 1] + 1
    stretches = (slice(start), "train"), (slice(start, end), "val"), (slice(end, None), "train")
    return [
        replace(sequence, frames=sequence.frames[part], masks=sequence.masks[part], split=split)
        for part, split in stretches
    ]


def _ends(sequence: MaskedSequence, window: int) -> list[int]:
    """The labelled frames that end a full window, or else the last labelled one."""
    labelled = [index for index, mask in enumerate(sequence.masks) if mask]
    return [index for index in labelled if index >= window - 1] or labelled[-1:]


def _read(sequence: MaskedSequence, index: int) -> tuple[Frames, Parts, Masks]:
    frame = read_image(sequence.frames[index])
    if path := sequence.masks[index]:
        return frame, *read_parts(path)
    return frame, np.zeros(frame.shape[:2], np.uint8), np.ones(frame.shape[:2], bool)


def _clips(
    sequence: MaskedSequence, ends: list[int], settings: DavisSettings, shape: Shape, window: int
) -> Iterator[Clip]:
    read = lru_cache(window)(lambda index: _read(sequence, index))
    for end in ends:
        frames, numbers, voids = zip(
            *map(read, range(max(0, end + 1 - window), end + 1)), strict=True
        )
        top, left, (width, height) = 0, 0, sequence.size
        if settings.crop:
            top, left, height = _square_around(np.any(numbers, axis=0), settings.margin)
            width = height
        crops = [frame[top : top + height, left : left + width] for frame in frames]
        method = cv2.INTER_AREA if height * width >= shape[0] * shape[1] else cv2.INTER_LINEAR
        rows, columns = (
            ((np.arange(size) + 0.5) * n / size).astype(int)
            for n, size in zip((height, width), shape, strict=True)
        )
        nearest = np.ix_(top + rows, left + columns)
        parts = np.stack([each[nearest] for each in numbers])
        yield Window(
            np.stack([cv2.resize(crop, shape[::-1], interpolation=method) for crop in crops]),
            parts > 0,
            np.stack([void[nearest] for void in voids]),
            held_out=sequence.split == "val",
            parts=parts,
        )


def _square_around(mask: Masks, margin: float) -> tuple[int, int, int]:
    """Top, left and side of a square inside the image. With no object, the central one."""
    height, width = mask.shape
    x, y, w, h = cv2.boundingRect(mask.view(np.uint8)) if mask.any() else (0, 0, width, height)
    side = min(max(round(max(w, h) * (1 + 2 * margin)), _SMALLEST_CROP), height, width)
    top = min(max(y + (h - side) // 2, 0), height - side)
    left = min(max(x + (w - side) // 2, 0), width - side)
    return top, left, side


class Source(LabelSource):
    Settings = DavisSettings
    of_the_task = False

    def check(self, recorder: Recorder | None) -> None:
        check(self.labels.folder)

    def clips(self, recorder: Recorder | None, size: int, window: int) -> list[Clip]:
        return load(self.labels.folder, self.settings, size, window)
