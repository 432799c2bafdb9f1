"""Segment a video or a folder of frames, holding only a few frames at a time."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from tstm.core.console import log, progress
from tstm.core.errors import UserError
from tstm.core.types import (
    NEARLY_EMPTY,
    NEARLY_FULL,
    Frames,
    Masks,
    Segmenter,
    slide_window,
    start_window,
)
from tstm.media.folders import IMAGE_SUFFIXES, VIDEO_SUFFIXES, is_clutter
from tstm.media.images import find_images, read_image, read_images, write_image
from tstm.media.resize import resize
from tstm.media.scratch import scratch_folder
from tstm.media.video_reader import probe_video, read_video
from tstm.media.video_writer import WRITABLE_SUFFIXES, write_video

_FOLDER_FPS = 25.0
_BATCH_FRAMES = 16
_BATCH_BYTES = 64 * 2**20
_Pairs = Iterator[tuple[Frames, Masks]]


def mask_video(segmenter: Segmenter, source: Path, out: Path) -> dict[str, Any]:
    """Write the cut-out video if `out` is a video's name, or else a folder of PNG masks."""
    source, out = Path(source).expanduser(), Path(out).expanduser()
    as_video = _check_out(source, out)
    unread: set[int] = set()
    frames, total, fps = _open(source, unread, one_size=as_video)
    tally = _Tally()
    with scratch_folder(out) as scratch, progress("masking", total, "frames") as bar:
        pairs = tally.count(_segment(segmenter, frames), bar.update)
        staged = scratch / (out.name if as_video else "masks")
        if as_video:
            write_video(staged, (frame * mask[..., None] for frame, mask in pairs), fps)
        else:
            _write_masks(staged, (mask for _, mask in pairs), unread)
        _check_out(source, out)  # another process may have got there first
        _publish(staged, out)
    for state, count in (("empty", tally.empty), ("full", tally.full)):
        if count > tally.frames / 2:
            log.warning(
                f"{count} of {tally.frames} masks are nearly {state}. A segmenter finds only "
                "the agent that it was trained on, seen from a similar view."
            )
    return {"out": str(out), "kind": "video" if as_video else "masks", **asdict(tally)}


@dataclass
class _Tally:
    frames: int = 0
    width: int = 0
    height: int = 0
    coverage: float = 0.0
    """The mean share of a frame that its mask covers."""
    empty: int = 0
    full: int = 0

    def count(self, pairs: _Pairs, on_frame: Callable[[], object]) -> _Pairs:
        for frame, mask in pairs:
            share = float(np.count_nonzero(mask) / mask.size)
            self.frames += 1
            self.height, self.width = mask.shape
            self.coverage += (share - self.coverage) / self.frames
            self.empty += share < NEARLY_EMPTY
            self.full += share > NEARLY_FULL
            yield frame, mask
            on_frame()


def _check_out(source: Path, out: Path) -> bool:
    """Whether `out` names a video. Refuses one that would replace or mix with other files."""
    suffix = "" if out.is_dir() else out.suffix.lower()
    if out.resolve() == source.resolve():
        raise UserError(f"{out} is the input. Choose another --out.")
    if suffix in IMAGE_SUFFIXES + VIDEO_SUFFIXES and suffix not in WRITABLE_SUFFIXES:
        raise UserError(
            f"Cannot write {out}. Give --out a folder for PNG masks, "
            f"or a name that ends in {', '.join(WRITABLE_SUFFIXES)}."
        )
    if out.is_dir() and not all(is_clutter(entry.name) for entry in out.iterdir()):
        raise UserError(f"{out} already holds files. Empty it, or choose another --out.")
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} already exists. Remove it, or choose another --out.")
    if suffix not in WRITABLE_SUFFIXES and out.resolve().is_relative_to(source.resolve()):
        raise UserError(f"{out} is inside the input, among the frames. Choose another --out.")
    return suffix in WRITABLE_SUFFIXES


def _open(
    source: Path, unread: set[int], one_size: bool
) -> tuple[Iterator[Frames], int | None, float]:
    """The frames, roughly how many there are, and their rate.

    As it is read, a folder adds to `unread` the positions of the files that it skips.
    """
    if source.is_dir():
        paths = find_images(source)
        return _folder_frames(source, paths, unread, one_size), len(paths), _FOLDER_FPS
    if source.suffix.lower() in IMAGE_SUFFIXES:
        return iter([read_image(source)]), 1, _FOLDER_FPS
    info = probe_video(source)
    return read_video(source), info.frames, info.fps


def _folder_frames(
    folder: Path, paths: list[Path], unread: set[int], one_size: bool
) -> Iterator[Frames]:
    first = None
    for position, path in enumerate(paths):
        frame = dict(read_images([path])).get(path)
        if frame is None:
            unread.add(position)
            continue
        size = f"{frame.shape[1]}x{frame.shape[0]}"
        first = first or size
        if one_size and size != first:
            raise UserError(
                f"{path} is {size}, but earlier frames are {first}, and a video has one size. "
                "Give --out a folder instead."
            )
        yield frame
    if first is None:
        raise UserError(f"No image in {folder} can be read. Replace the files named above.")


def _segment(segmenter: Segmenter, frames: Iterable[Frames]) -> _Pairs:
    """Each frame with its mask at the frame's own size."""
    side, window = segmenter.size, None
    for batch in _batches(frames):
        windows = []
        for frame in batch:
            small = resize(frame, side, side)
            if window is None:
                window = start_window(small, segmenter.window)
            window = slide_window(window, small)
            windows.append(window)
        for frame, mask in zip(batch, segmenter.segment(np.stack(windows)), strict=True):
            # Interpolating before the threshold gives an outline without steps.
            soft = cv2.resize(mask.astype(np.uint8) * 255, (frame.shape[1], frame.shape[0]))
            yield frame, soft > 127


def _batches(frames: Iterable[Frames]) -> Iterator[list[Frames]]:
    batch = []
    for frame in frames:
        batch.append(frame)
        if len(batch) == _BATCH_FRAMES or sum(held.nbytes for held in batch) > _BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


def _write_masks(folder: Path, masks: Iterable[Masks], unread: set[int]) -> None:
    """Each is numbered as its frame is."""
    positions = (n for n in itertools.count() if n not in unread)
    for mask in masks:
        write_image(folder / f"{next(positions):06d}.png", mask)


def _publish(staged: Path, out: Path) -> None:
    if out.is_dir():  # it may be a mount, or someone's working directory: keep it
        for path in staged.iterdir():
            path.rename(out / path.name)
    else:
        out.parent.mkdir(parents=True, exist_ok=True)
        staged.rename(out)
