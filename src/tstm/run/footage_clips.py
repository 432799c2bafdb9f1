"""Check the clips that a caller gives, and bring them to the segmenter's size."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tstm.core.errors import UserError
from tstm.core.masks import DIMMEST_WHITE, part_numbers
from tstm.core.types import Clip, Parts
from tstm.labels.sources.davis import Shape
from tstm.media.resize import resize, resize_mask, resize_parts


def checked_clips(clips: Sequence[Clip]) -> list[Clip]:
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


def scaled_clips(clips: list[Clip], shape: Shape) -> list[Clip]:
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


def fingerprint(clips: list[Clip]) -> int:
    crc = 0
    for clip in clips:
        for part in (clip.frames, clip.masks, clip.void, [len(clip.frames), clip.held_out]):
            crc = crc if part is None else zlib.crc32(np.asarray(part).tobytes(), crc)
    return crc
