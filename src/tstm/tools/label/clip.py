"""A clip that is to be labelled, and which of its frames are worth it."""

import zlib
from collections.abc import Collection, Iterator
from pathlib import Path

import cv2
import numpy as np

from tstm.core.console import muted, progress
from tstm.core.types import Frames
from tstm.media.frames import open_frames
from tstm.media.resize import resize

_SMALL = 192
_FEWEST, _MOST, _ONE_IN = 32, 100, 15


class Survey:
    """One pass over a video or a folder, which keeps two numbers for each frame."""

    def __init__(self, path: Path) -> None:
        self.path, self.numbers, self.width, self.height = path, list[int](), 0, 0
        frames, total, _ = open_frames(path, "Give each size a folder of its own.")
        changes, sharpness, last, crc = [], [], None, 0
        with progress(f"reading {path.name}", total, "frames") as bar:
            for number, frame in frames:
                self.numbers.append(number)
                self.height, self.width = frame.shape[:2]
                grey = resize(np.asarray(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)), _SMALL, _SMALL)
                coarse = resize(grey, _SMALL // 4, _SMALL // 4).astype(np.float32)
                changes.append(0.0 if last is None else np.abs(coarse - last).mean())
                sharpness.append(cv2.Laplacian(grey, cv2.CV_32F).var())
                last, crc = coarse, zlib.crc32(frame[::4, ::4].tobytes(), crc)
                bar.update()
        self.fingerprint = f"{crc:08x}"
        self._changes, self._sharpness = np.array(changes), np.array(sharpness)

    def worth_labelling(self, count: int | None) -> list[int]:
        count = count or min(max(len(self.numbers) // _ONE_IN, _FEWEST), _MOST)
        return [self.numbers[at] for at in spread(self._changes, self._sharpness, count)]

    def read(self, wanted: Collection[int]) -> Iterator[tuple[int, Frames]]:
        with muted():  # the first pass gave the warnings
            for number, frame in open_frames(self.path)[0]:
                if number in wanted:
                    yield number, frame
                if number >= max(wanted):
                    return


def spread(changes: np.ndarray, sharpness: np.ndarray, count: int) -> list[int]:
    """`count` positions, both ends among them. They lie closer where the picture changes more, and
    each is the sharpest frame near its place."""
    total = len(changes)
    if total <= count:
        return list(range(total))
    usual = changes.mean() + 1e-6
    way = np.cumsum(np.minimum(changes, 4 * usual) + 0.5 * usual)  # a cut is not many frames' worth
    places = np.searchsorted(way, np.linspace(way[0], way[-1], count))
    ranks = np.arange(count)
    places = np.minimum(np.maximum.accumulate(places - ranks), total - count) + ranks  # distinct
    chosen = [0]
    for before, place, after in zip(places, places[1:], places[2:], strict=False):
        near = np.arange(place - (place - before) // 4, place + (after - place) // 4 + 1)
        chosen.append(int(near[np.argmax(sharpness[near])]))
    return [*chosen, total - 1]
