"""Segment a video or a folder of frames, holding only a few frames at a time."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tstm.core.console import log, progress
from tstm.core.errors import UserError
from tstm.core.types import NEARLY_EMPTY, NEARLY_FULL, Frames, Parts, Segmenter
from tstm.media.backdrops import Backdrops
from tstm.media.folders import IMAGE_SUFFIXES, VIDEO_SUFFIXES, is_clutter
from tstm.media.frames import open_frames
from tstm.media.images import write_image
from tstm.media.masking import Masker
from tstm.media.masks import write_parts
from tstm.media.scratch import scratch_folder
from tstm.media.video_writer import WRITABLE_SUFFIXES, write_video

_Pairs = Iterator[tuple[Frames, Parts]]


def mask_video(
    segmenter: Segmenter,
    source: str | Path,
    out: str | Path,
    *,
    parts: bool = False,
    backgrounds: str | Path | None = None,
    hold: int | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Write the cut-out video if `out` is a video's name, or else a folder of PNG masks.

    With `parts`, the masks hold the objects' numbers. With `backgrounds`, the video or the folder
    has the objects on those images and videos, in the order of `seed`, each for `hold` frames.
    """
    source, out = Path(source).expanduser(), Path(out).expanduser()
    as_video = _check_out(source, out)
    if parts and (as_video or backgrounds is not None):
        raise UserError("--parts writes masks. Give --out a folder, and leave out --backgrounds.")
    backdrops = _backdrops(backgrounds, seed, hold)
    numbered, total, fps = open_frames(source, "Give --out a folder instead." if as_video else "")
    numbers, tally = deque[int](), _Tally()

    def frames() -> Iterator[Frames]:
        for number, frame in numbered:
            numbers.append(number)
            yield frame

    def picture(frame: Frames, found: Parts) -> Frames:
        return backdrops.behind(frame, found > 0) if backdrops else frame * (found > 0)[..., None]

    with scratch_folder(out) as scratch, progress("masking", total, "frames") as bar:
        pairs = tally.count(Masker(segmenter).follow(frames()), bar.update)
        staged = scratch / (out.name if as_video else "masks")
        if as_video:
            write_video(staged, (picture(*pair) for pair in pairs), fps)
        for frame, found in () if as_video else pairs:
            file = staged / f"{numbers.popleft():06d}.png"
            if backdrops:
                write_image(file, picture(frame, found), compress_level=1)
            elif parts:
                write_parts(file, found)
            else:
                write_image(file, found > 0)
        _check_out(source, out)  # another process may have got there first
        _publish(staged, out)
    for state, count in (("empty", tally.empty), ("full", tally.full)):
        if count > tally.frames / 2:
            log.warning(
                f"{count} of {tally.frames} masks are nearly {state}. A segmenter finds only "
                "the agent that it was trained on, seen from a similar view."
            )
    kind = "video" if as_video else "frames" if backdrops else "masks"
    return {"out": str(out), "kind": kind, **asdict(tally)}


def _backdrops(backgrounds: str | Path | None, seed: int, hold: int | None) -> Backdrops | None:
    if backgrounds is None:
        if hold is not None or seed:
            raise UserError("--hold and --seed concern backgrounds. Give --backgrounds too.")
        return None
    if backgrounds == "":  # an unset shell variable must not mean the working folder
        raise UserError("--backgrounds is empty. Name a video, an image or a folder of them.")
    if seed < 0 or (hold is not None and hold < 1):
        raise UserError("Give --hold a number from 1, and --seed one from 0.")
    return Backdrops(Path(backgrounds).expanduser(), seed, hold)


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


def _publish(staged: Path, out: Path) -> None:
    if out.is_dir():  # it may be a mount, or someone's working directory: keep it
        for path in staged.iterdir():
            path.rename(out / path.name)
    else:
        out.parent.mkdir(parents=True, exist_ok=True)
        staged.rename(out)
