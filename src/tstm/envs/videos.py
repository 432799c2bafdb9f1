"""The video scenes: which clip an episode plays, its frames, and the green screen."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from tstm.core.errors import UserError
from tstm.core.types import Frames, Masks
from tstm.envs.data import data_folder, default_folder
from tstm.media.folders import VIDEO_SUFFIXES

VIDEO_SCENES = {"video_easy": 10, "video_hard": 100}
"""The number of clips in each published set."""
_CACHE_BYTES = 256 * 2**20


def list_videos(scene: str, data: Path | None) -> list[Path]:
    """In numeric order: video2 comes before video10."""

    def by_number(path: Path) -> list[Any]:
        pieces = re.split(r"(\d+)", path.name.lower())
        return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)]

    files = (data_folder(data) / scene).glob("[!.]*")
    return sorted((path for path in files if path.suffix.lower() in VIDEO_SUFFIXES), key=by_number)


def missing_videos(scene: str, data: Path | None) -> str | None:
    """How to get the scene's videos, if it needs some and there are none."""
    if scene not in VIDEO_SCENES or list_videos(scene, data):
        return None
    where = "" if data_folder(data) == default_folder() else f" --to {data}"
    return (
        f"{scene} needs videos, and {data_folder(data) / scene} has none. "
        f"Fetch them with: tstm data get dmcgb{where}"
    )


def refuse_as_backgrounds(backgrounds: str | None, data: Path | None) -> None:
    """Training backgrounds must neither lie among the evaluation videos nor contain them."""
    if backgrounds is None:
        return
    path = Path(backgrounds).resolve()
    for folder, scene in itertools.product((data, None), VIDEO_SCENES):
        for video in list_videos(scene, folder):
            if any(place.resolve().is_relative_to(path) for place in (video, video.parent)):
                raise UserError(
                    f"--backgrounds {backgrounds} would train on the evaluation videos in "
                    f"{video.parent}. Name other pictures, or leave it out."
                )


class VideoBackground:
    """Episode e plays clip e mod N from its start, one frame an agent step, in a loop."""

    def __init__(self, scene: str, data: Path | None, size: int) -> None:
        if advice := missing_videos(scene, data):
            raise UserError(advice)
        self._paths, self._size = list_videos(scene, data), size
        self._playing: Iterator[Frames] = iter(())
        self.notes = _describe(scene, self._paths)

    def start(self, episode: int) -> None:
        self._playing = _loop(self._paths[episode % len(self._paths)], self._size)

    def fill(self, frame: Frames, background: Masks) -> Frames:
        """`frame` with the clip's next picture in place of its background."""
        return np.where(background[..., None], next(self._playing), frame)


def green_screen(frame: Frames) -> Masks:
    """DMC-GB's chroma key in integers: hue 100 to 185 degrees, saturation 80, value 70 of 255."""
    red, green, blue = np.moveaxis(frame, -1, 0).astype(np.int32)
    value = np.maximum(np.maximum(red, green), blue)
    chroma = value - np.minimum(np.minimum(red, green), blue)
    greenish = (green == value) & (3 * (red - blue) <= chroma)
    cyan = (blue == value) & (12 * (green - red) >= 11 * chroma)
    return (value >= 70) & (255 * chroma >= 80 * value) & (greenish | cyan)


def _describe(scene: str, paths: list[Path]) -> list[str]:
    published = {f"video{number}.mp4" for number in range(VIDEO_SCENES[scene])}
    found = {path.name for path in paths}
    if found == published:
        return []
    if found < published:
        return [f"{scene} used a partial set: {len(found)} of the {len(published)} videos."]
    return [f"{scene} used {len(found)} videos that are not the published set."]


@dataclass
class _Decoded:
    """As much of a clip as has been played and fits in the cache."""

    frames: list[Frames] = field(default_factory=list)
    complete: bool = False


_cache: dict[tuple[Path, int, int], _Decoded] = {}


def _loop(path: Path, size: int) -> Iterator[Frames]:
    key = (path.resolve(), path.stat().st_mtime_ns, size)
    decoded = _cache.setdefault(key, _Decoded())
    while True:
        shown = 0
        for frame in decoded.frames:
            yield frame
            shown += 1
        if not decoded.complete:
            yield from _decode(path, size, shown, decoded)


def _decode(path: Path, size: int, start: int, decoded: _Decoded) -> Iterator[Frames]:
    from tstm.media.video import read_video

    used = sum(len(clip.frames) * 3 * side**2 for (_, _, side), clip in _cache.items())
    room = (_CACHE_BYTES - used) // (3 * size**2)
    count = start
    for picture in itertools.islice(read_video(path), start, None):
        frame = _shrink(picture, size)
        if count == len(decoded.frames) and count - start < room:
            decoded.frames.append(frame)
        count += 1
        yield frame
    if not count:
        raise UserError(f"{path} holds no frames. Remove it, or fetch it again.")
    decoded.complete = count == len(decoded.frames)


def _shrink(picture: Frames, size: int) -> Frames:
    """As the benchmark does it: bilinear, without antialiasing, and rounded down."""
    scaled = cv2.resize(picture.astype(np.float32), (size, size), interpolation=cv2.INTER_LINEAR)
    return (scaled + 1e-3).astype(np.uint8)  # so that float error cannot take 200 to 199
