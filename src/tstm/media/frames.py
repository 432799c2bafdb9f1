"""A video, a folder of images or one image, as a sequence of frames."""

from collections.abc import Iterator
from pathlib import Path

from tstm.core.errors import UserError
from tstm.core.types import Frames
from tstm.media.folders import IMAGE_SUFFIXES
from tstm.media.images import find_images, read_image, read_images
from tstm.media.video_reader import probe_video, read_video

FOLDER_FPS = 25.0
Numbered = Iterator[tuple[int, Frames]]


def open_frames(source: Path, if_sizes_differ: str = "") -> tuple[Numbered, int | None, float]:
    """The frames with their positions, roughly how many there are, and their rate.

    A folder's unreadable files keep their positions. `if_sizes_differ` is the fix with which a
    folder of several sizes is refused; without one, it is read.
    """
    if source.is_dir():
        paths = find_images(source)
        return _folder_frames(source, paths, if_sizes_differ), len(paths), FOLDER_FPS
    if source.suffix.lower() in IMAGE_SUFFIXES:
        return enumerate([read_image(source)]), 1, FOLDER_FPS
    info = probe_video(source)
    return enumerate(read_video(source)), info.frames, info.fps


def _folder_frames(folder: Path, paths: list[Path], fix: str) -> Numbered:
    first = None
    for position, path in enumerate(paths):
        for _, frame in read_images([path]):
            size = f"{frame.shape[1]}x{frame.shape[0]}"
            first = first or size
            if fix and size != first:
                raise UserError(
                    f"{path} is {size}, but earlier frames are {first}, and a video has one size. "
                    f"{fix}"
                )
            yield position, frame
    if first is None:
        raise UserError(f"No image in {folder} can be read. Replace the files named above.")
