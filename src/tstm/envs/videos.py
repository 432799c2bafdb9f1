"""The video scenes: which clip an episode plays, its frames, and the green screen."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from tstm.core.errors import UserError
from tstm.core.types import Frames, Masks
from tstm.envs.data import data_folder, default_folder
from tstm.envs.scene_data import describe, list_videos, scene_files, video_set

_CACHE_BYTES = 256 * 2**20
_Resize = Callable[[Frames, int], Frames]


def missing_videos(scene: str, data: Path | None) -> str | None:
    """How to get the scene's videos, if it needs some and there are none."""
    if not (videos := video_set(scene)) or list_videos(videos, data):
        return None
    where = "" if data_folder(data) == default_folder() else f" --to {data}"
    return (
        f"{scene} needs videos, and {data_folder(data) / videos} has none. "
        f"Fetch them with: tstm data get dmcgb{where}"
    )


class VideoBackground:
    """Episode e plays clip e mod N from its start, one frame an agent step, in a loop."""

    def __init__(
        self, scene: str, data: Path | None, size: int, resize: _Resize | None = None
    ) -> None:
        if advice := missing_videos(scene, data):
            raise UserError(advice)
        self._paths, self._size = list_videos(scene, data), size
        self._resize = resize or _shrink
        self._playing: Iterator[Frames] = iter(())
        self.notes = describe(scene, scene_files(scene, data))

    def start(self, episode: int) -> None:
        self._playing = _loop(self._paths[episode % len(self._paths)], self._size, self._resize)

    def next_picture(self) -> Frames:
        return next(self._playing)

    def fill(self, frame: Frames, background: Masks) -> Frames:
        """`frame` with the clip's next picture in place of its background."""
        return np.where(background[..., None], self.next_picture(), frame)


def green_screen(frame: Frames) -> Masks:
    """DMC-GB's chroma key in integers: hue 100 to 185 degrees, saturation 80, value 70 of 255."""
    red, green, blue = np.moveaxis(frame, -1, 0).astype(np.int32)
    value = np.maximum(np.maximum(red, green), blue)
    chroma = value - np.minimum(np.minimum(red, green), blue)
    greenish = (green == value) & (3 * (red - blue) <= chroma)
    cyan = (blue == value) & (12 * (green - red) >= 11 * chroma)
    return (value >= 70) & (255 * chroma >= 80 * value) & (greenish | cyan)


@dataclass
class _Decoded:
    """As much of a clip as has been played and fits in the cache."""

    frames: list[Frames] = field(default_factory=list)
    complete: bool = False


_cache: dict[tuple[Path, int, _Resize, int], _Decoded] = {}


def _loop(path: Path, size: int, resize: _Resize) -> Iterator[Frames]:
    key = (path.resolve(), path.stat().st_mtime_ns, resize, size)
    decoded = _cache.setdefault(key, _Decoded())
    while True:
        shown = 0
        for frame in decoded.frames:
            yield frame
            shown += 1
        if not decoded.complete:
            yield from _decode(path, size, resize, shown, decoded)


def _decode(
    path: Path, size: int, resize: _Resize, start: int, decoded: _Decoded
) -> Iterator[Frames]:
    from tstm.media.video_reader import read_video

    used = sum(len(clip.frames) * 3 * side**2 for (*_, side), clip in _cache.items())
    room = (_CACHE_BYTES - used) // (3 * size**2)
    count = start
    for picture in itertools.islice(read_video(path), start, None):
        frame = resize(picture, size)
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
