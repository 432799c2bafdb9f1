"""Say how a video, an image folder or a mask data set is read, by reading all of it."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tstm.core.console import log, progress
from tstm.core.errors import UserError
from tstm.labels.davis_layout import is_davis
from tstm.labels.sources import davis
from tstm.media.folders import IMAGE_SUFFIXES, VIDEO_SUFFIXES, find_names, nothing_found
from tstm.media.images import read_image
from tstm.media.video_reader import probe_video, read_video


def check_data(path: Path | str) -> dict[str, Any]:
    """A summary whose `kind` is video, images, videos or masks. Unusable input is refused."""
    path = Path(path).expanduser()
    if is_davis(path):
        return davis.describe(path)
    if path.is_dir():
        return _check_folder(path)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        height, width = read_image(path).shape[:2]
        return _collection(Counter([(height, width)]), {}, [])
    with progress("checking", probe_video(path).frames, "frames") as bar:
        return _check_video(path, bar.update)


def _check_video(path: Path, on_frame: Callable[[], object] = lambda: None) -> dict[str, Any]:
    count, height, width = 0, 0, 0
    for frame in read_video(path):
        count += 1
        height, width = frame.shape[:2]
        on_frame()
    fps = probe_video(path).fps
    return {"kind": "video", "frames": count, "width": width, "height": height, "fps": fps}


def _check_folder(folder: Path) -> dict[str, Any]:
    names = find_names(folder, IMAGE_SUFFIXES + VIDEO_SUFFIXES)
    if not names:
        raise nothing_found(folder, "images or videos", IMAGE_SUFFIXES + VIDEO_SUFFIXES)
    sizes: Counter[tuple[int, ...]] = Counter()
    videos, skipped = {}, []
    with progress("checking", len(names), "files") as bar:
        for name in names:
            try:
                if name.lower().endswith(IMAGE_SUFFIXES):
                    sizes[read_image(folder / name).shape[:2]] += 1
                else:
                    videos[name] = _check_video(folder / name)
            except UserError as error:
                log.warning("Skipping a file: %s", error)
                skipped.append(name)
            bar.update()
    if len(skipped) == len(names):
        raise UserError(f"No file in {folder} can be read. Replace the files named above.")
    return _collection(sizes, videos, skipped)


def _collection(
    sizes: Counter[tuple[int, ...]], videos: dict[str, Any], skipped: list[str]
) -> dict[str, Any]:
    return {
        "kind": "images" if sizes else "videos",
        "images": sizes.total(),
        "sizes": {f"{width}x{height}": count for (height, width), count in sizes.most_common()},
        "videos": videos,
        "skipped": skipped,
    }
