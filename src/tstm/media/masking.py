"""Run a segmenter on frames of any size, and give its masks that size."""

from collections.abc import Iterable, Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tstm.core.errors import UserError
from tstm.core.types import Frames, Parts, slide_window, start_window
from tstm.media.resize import resize, shrink_quickly

_BATCH_PIXELS = 16 * 84**2
_BATCH_BYTES = 64 * 2**20
STEP = 16
"""The sides that an `any_size` segmenter reads are multiples of this."""
_NEIGHBOURS = np.ones((3, 3), np.uint8)


class Masker:
    """Any `Segmenter` serves. Ours also have `shape`, the height and width that they work at, and
    `outline`, which gives part numbers and logits at that shape. Those with `any_size` were taught
    on interpolated frames, so they bear quicker scaling, and their logits are worth enlarging.
    They also read frames of another aspect ratio unstretched."""

    def __init__(self, segmenter: Any) -> None:
        self._segmenter = segmenter
        self.window = segmenter.window
        self.shape = getattr(segmenter, "shape", (segmenter.size, segmenter.size))
        self._smooth = getattr(segmenter, "any_size", False)
        self._shrink = shrink_quickly if self._smooth else resize

    def slide(self, window: Frames | None, frame: Frames) -> Frames:
        """The window that ends with `frame`, at the segmenter's size."""
        small = self._small(frame)
        if window is None or window.shape[1:] != small.shape:
            return start_window(small, self.window)
        return slide_window(window, small)

    def _small(self, frame: Frames) -> Frames:
        return self._shrink(frame, *self._shape_for(frame))

    def _shape_for(self, frame: Frames) -> tuple[int, ...]:
        return fitted(self.shape, *frame.shape[:2]) if self._smooth else self.shape

    def parts(self, windows: Frames, sizes: Iterable[tuple[int, ...]]) -> list[Parts]:
        """For windows from `slide`, each newest frame's part numbers at that height and width."""
        if hasattr(self._segmenter, "outline"):
            parts, logits = self._segmenter.outline(windows)
        else:
            parts, logits = self._segmenter.segment(windows).astype(np.uint8), None
        return [
            _enlarged(parts[row], logits[row] if self._smooth else None, *size)
            for row, size in enumerate(sizes)
        ]

    def find(self, windows: Frames) -> Parts:
        """Windows [B, k, H, W, 3] of any size to the newest frame's part numbers [B, H, W]."""
        dtype, shape = getattr(windows, "dtype", type(windows).__name__), np.shape(windows)
        if dtype != np.uint8 or len(shape) != 5 or shape[1::3] != (self.window, 3) or 0 in shape:
            raise UserError(
                f"This segmenter takes uint8 [batch, {self.window}, height, width, 3], not {dtype} "
                f"{list(shape)}. Give a numpy array of windows of RGB frames in 0..255; one window "
                "is window[None]."
            )
        small = np.array([[self._small(frame) for frame in window] for window in windows])
        return np.stack(self.parts(small, [shape[2:4]] * len(windows)))

    def follow(self, frames: Iterable[Frames]) -> Iterator[tuple[Frames, Parts]]:
        """Each of a video's frames with its part numbers."""
        window = None
        for batch in self._batches(frames):
            windows = [window := self.slide(window, frame) for frame in batch]
            found = self.parts(np.stack(windows), [frame.shape[:2] for frame in batch])
            yield from zip(batch, found, strict=True)

    def _batches(self, frames: Iterable[Frames]) -> Iterator[list[Frames]]:
        batch, most = list[Frames](), min(16, _BATCH_PIXELS // (self.shape[0] * self.shape[1]))
        for frame in frames:
            if batch and self._shape_for(frame) != self._shape_for(batch[0]):
                yield batch
                batch = []
            batch.append(frame)
            if len(batch) >= most or sum(held.nbytes for held in batch) > _BATCH_BYTES:
                yield batch
                batch = []
        if batch:
            yield batch


def fitted(trained: tuple[int, ...], height: int, width: int) -> tuple[int, ...]:
    """The frame's aspect ratio with as many pixels as `trained`, so that a turned camera shows
    things at the size that was learned. A frame that rounds to `trained` gets exactly that."""
    (rows, columns), slack = trained, STEP / 2
    scales = (rows - slack) / height, (columns - slack) / width
    if max(scales) <= min((rows + slack) / height, (columns + slack) / width):
        return trained
    return in_steps(height, width, (rows * columns / (height * width)) ** 0.5)


def in_steps(height: int, width: int, scale: float) -> tuple[int, int]:
    """Both sides scaled, to the nearest multiples of `STEP`."""
    rows, columns = (STEP * max(1, round(side * scale / STEP)) for side in (height, width))
    return rows, columns


def _enlarged(parts: Parts, logits: NDArray[np.float32] | None, height: int, width: int) -> Parts:
    """Interpolating before the threshold gives an outline without steps."""
    if logits is None:
        levels = (parts > 0) * np.uint8(255)
    else:
        levels = (logits * 16 + 128).clip(0, 255).astype(np.uint8)
    inside = (cv2.resize(levels, (width, height)) > 127).view(np.uint8)
    if parts.max() <= 1:
        return inside
    spread = np.where(parts, parts, cv2.dilate(parts, _NEIGHBOURS))  # the outline may lie beyond
    which = cv2.resize(spread, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    return inside * np.asarray(which, np.uint8)
