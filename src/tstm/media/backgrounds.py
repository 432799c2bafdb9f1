"""Training backgrounds from the user's own images and videos."""

import hashlib
import math
import os
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import cv2
import numpy as np

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.types import Frames
from tstm.media.folders import IMAGE_SUFFIXES, VIDEO_SUFFIXES, find_names, nothing_found
from tstm.media.images import read_image
from tstm.media.video_reader import sample_video

_AREA = (0.08, 1.0)
_ASPECT = (3 / 4, 4 / 3)
_CROP_TRIES = 10
_FILE_TRIES = 8
_MAX_WARNINGS = 50
_CACHE_BYTES = 256 * 2**20
"""For images, and again for video frames."""
_VIDEO_FRAMES = 4096
_FRAMES_OF_ONE_VIDEO = 256


class BackgroundFolder:
    """The images and videos under a folder, or one file. Every file is equally likely."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser().absolute()
        if self.path.is_file():
            self._root, self._names = self.path.parent, [self.path.name]
        else:
            self._root = self.path
            self._names = find_names(self.path, IMAGE_SUFFIXES + VIDEO_SUFFIXES)
        if not self._names:
            raise nothing_found(self.path, "images or videos", IMAGE_SUFFIXES + VIDEO_SUFFIXES)
        self._videos = sum(map(_is_video, self._names))
        self._unusable: set[int] = set()
        self._images, self._clips = _Cache(), _Cache()
        self._spare = self._first_usable()

    def draw(self, rng: np.random.Generator, count: int, side: int) -> Frames:
        """Pictures [count, side, side, 3], randomly cropped and flipped; a function of `rng`."""
        files = rng.integers(len(self._names), size=(count, _FILE_TRIES)).tolist()
        crops = rng.random((count, _CROP_TRIES, 4)).tolist()
        moments, flips = rng.random((2, count)).tolist()
        detail = math.ceil(side / math.sqrt(_AREA[0]))  # the smallest crop still fills the side
        drawn = np.empty((count, side, side, 3), np.uint8)
        for row in range(count):
            usable = (self._picture(index, moments[row], detail) for index in files[row])
            picture = next((found for found in usable if found is not None), self._spare)
            picture = _resize(_random_crop(picture, crops[row]), side, side)
            drawn[row] = cv2.flip(picture, 1) if flips[row] < 0.5 else picture
        return drawn

    def describe(self) -> dict[str, Any]:
        """For a run's record. The fingerprint covers names and sizes, so it survives a move."""
        return {
            "path": str(self.path),
            "images": len(self._names) - self._videos,
            "videos": self._videos,
            "fingerprint": self._fingerprint,
        }

    @cached_property
    def _fingerprint(self) -> str:
        digest = hashlib.sha256()
        for name in self._names:
            try:
                size = os.stat(f"{self._root}/{name}").st_size  # noqa: PTH116 (millions of files)
            except OSError:
                size = -1
            digest.update(os.fsencode(f"{name}\0{size}\0"))
        return digest.hexdigest()[:16]

    def _first_usable(self) -> Frames:
        """Proof that the folder serves, and the picture of last resort if it stops doing so."""
        problems = []
        for name in self._names:
            path = self._root / name
            try:
                if _is_video(name):
                    return sample_video(path, 1, 512)[0]
                return _shrink(read_image(path, 512), 512)
            except UserError as error:
                problems.append(error)
        if len(problems) == 1:
            raise problems[0]
        raise UserError(f"No file in {self.path} can be read. The first: {problems[0]}")

    def _picture(self, index: int, moment: float, detail: int) -> Frames | None:
        if index in self._unusable:
            return None
        try:
            if _is_video(self._names[index]):
                return self._video_frame(index, moment, detail)
            return self._image(index, detail)
        except UserError as error:
            self._unusable.add(index)
            if len(self._unusable) <= _MAX_WARNINGS:
                log.warning("Skipping a background: %s", error)
            elif len(self._unusable) == _MAX_WARNINGS + 1:
                log.warning("More files in %s cannot be read; they are not listed.", self.path)
            return None

    def _image(self, index: int, detail: int) -> Frames:
        pictures = self._images.entries.get((index, detail))
        if pictures is None:
            pictures = [_shrink(read_image(self._root / self._names[index], detail), detail)]
            self._images.offer((index, detail), pictures)
        return pictures[0]

    def _video_frame(self, index: int, moment: float, detail: int) -> Frames:
        """Sampled frames are held as JPEG, so that those of all videos fit in the cache."""
        packed = self._clips.entries.get((index, detail))
        if packed is None:
            count = min(_FRAMES_OF_ONE_VIDEO, max(1, _VIDEO_FRAMES // self._videos))
            frames = sample_video(self._root / self._names[index], count, detail)
            packed = [cv2.imencode(".jpg", frame[..., ::-1])[1] for frame in frames]
            self._clips.offer((index, detail), packed)
        return cast(Frames, cv2.imdecode(packed[int(moment * len(packed))], cv2.IMREAD_COLOR_RGB))


class _Cache:
    """Keeps what comes first; under uniform draws, evicting would gain nothing."""

    def __init__(self) -> None:
        self.entries: dict[tuple[int, int], list[Frames]] = {}
        self._bytes = 0

    def offer(self, key: tuple[int, int], arrays: list[Frames]) -> None:
        size = sum(array.nbytes for array in arrays)
        if self._bytes + size <= _CACHE_BYTES:
            self.entries[key] = arrays
            self._bytes += size

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Cache, ()  # travels empty


def _is_video(name: str) -> bool:
    return not name.lower().endswith(IMAGE_SUFFIXES)


def _random_crop(picture: Frames, tries: list[list[float]]) -> Frames:
    """The first proposal that fits, each from four uniform numbers; failing that, the centre."""
    height, width = picture.shape[:2]
    for share, shape, down, across in tries:
        area = height * width * (_AREA[0] + share * (_AREA[1] - _AREA[0]))
        aspect = _ASPECT[0] * (_ASPECT[1] / _ASPECT[0]) ** shape
        h, w = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < h <= height and 0 < w <= width:
            top, left = int(down * (height - h + 1)), int(across * (width - w + 1))
            return picture[top : top + h, left : left + w]
    h, w = min(height, round(width / _ASPECT[0])), min(width, round(height * _ASPECT[1]))
    top, left = (height - h) // 2, (width - w) // 2
    return picture[top : top + h, left : left + w]


def _shrink(picture: Frames, short_side: int) -> Frames:
    height, width = picture.shape[:2]
    scale = short_side / min(height, width)
    return _resize(picture, round(width * scale), round(height * scale)) if scale < 1 else picture


def _resize(picture: Frames, width: int, height: int) -> Frames:
    shrinks = picture.shape[0] >= height and picture.shape[1] >= width
    method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    return cast(Frames, cv2.resize(picture, (width, height), interpolation=method))
