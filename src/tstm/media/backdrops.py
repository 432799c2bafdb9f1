"""New backgrounds behind a video's objects."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.types import Frames, Masks
from tstm.media.folders import IMAGE_SUFFIXES, VIDEO_SUFFIXES, find_names, nothing_found
from tstm.media.images import read_image
from tstm.media.resize import resize
from tstm.media.video_reader import read_video

_A_PICTURE_STAYS = 25


class Backdrops:
    """The files in a seeded order, over and over. Each stays for `hold` frames; without that, a
    video plays to its end."""

    def __init__(self, path: Path, seed: int, hold: int | None) -> None:
        suffixes = IMAGE_SUFFIXES + VIDEO_SUFFIXES
        files = [path] if path.is_file() else [path / name for name in find_names(path, suffixes)]
        if not files:
            raise nothing_found(path, "images or videos", suffixes)
        pictures = self._play(path, files, np.random.default_rng(seed), hold)
        self._pictures = itertools.chain([next(pictures)], pictures)  # refuses at once
        self._last: tuple[Frames, Frames] | None = None

    def behind(self, frame: Frames, mask: Masks) -> Frames:
        """The next background, scaled and cropped to fill the frame. The seam is blended."""
        picture = next(self._pictures)
        if not self._last or self._last[0] is not picture or self._last[1].shape != frame.shape:
            self._last = picture, _covering(picture, *mask.shape)
        weight = cv2.GaussianBlur(mask.astype(np.float32), (3, 3), 0)
        return np.asarray(cv2.blendLinear(frame, self._last[1], weight, 1 - weight))

    @staticmethod
    def _play(
        path: Path, files: list[Path], rng: np.random.Generator, hold: int | None
    ) -> Iterator[Frames]:
        alone = len(files) == 1
        while files:
            for file in [files[index] for index in rng.permutation(len(files))]:
                try:
                    if file.suffix.lower() in IMAGE_SUFFIXES:
                        yield from itertools.repeat(read_image(file), hold or _A_PICTURE_STAYS)
                    elif hold:
                        looped = (frame for _ in range(hold) for frame in read_video(file))
                        yield from itertools.islice(looped, hold)
                    else:
                        yield from read_video(file)
                except UserError as error:
                    if alone:
                        raise
                    files.remove(file)
                    log.warning("Skipping a background: %s", error)
        raise UserError(f"No file in {path} can be read. Replace the files named above.")


def _covering(picture: Frames, height: int, width: int) -> Frames:
    rows, columns = picture.shape[:2]
    scale = min(rows / height, columns / width)
    tall, wide = max(1, round(height * scale)), max(1, round(width * scale))
    top, left = (rows - tall) // 2, (columns - wide) // 2
    centre = picture[top : top + tall, left : left + wide]
    if scale > 1:
        return resize(centre, height, width)
    return np.asarray(cv2.resize(centre, (width, height)))
