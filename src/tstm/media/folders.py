"""Which files are images and videos, and finding them by name alone."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tstm.core.console import log
from tstm.core.errors import UserError

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".avif", ".tif", ".tiff", ".ppm", ".pgm",
)  # fmt: skip
VIDEO_SUFFIXES = (
    ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".gif", ".mpg", ".mpeg", ".mts", ".m2ts",
    ".wmv", ".flv", ".ogv", ".3gp",
)  # fmt: skip

_DIGITS = re.compile(r"(\d+)")


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts `frame2` before `frame10`."""
    parts: list = _DIGITS.split(name.lower())
    parts[1::2] = map(int, parts[1::2])
    return parts, name


def is_clutter(name: str) -> bool:
    """Hidden files, and the folders that macOS archives and Synology drives add."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def find_names(folder: Path, suffixes: Sequence[str]) -> list[str]:
    """Paths relative to `folder`, at any depth, in natural order. No file is opened."""
    if not folder.is_dir():
        problem = "is not a folder" if folder.exists() else "does not exist"
        raise UserError(f"{folder} {problem}. Check the path.")
    return list(_walk(folder, "", tuple(suffixes), frozenset()))


def nothing_found(folder: Path, what: str, suffixes: Sequence[str]) -> UserError:
    return UserError(f"No {what} found in {folder}. Accepted formats: {' '.join(suffixes)}.")


def _walk(
    folder: Path, prefix: str, suffixes: tuple[str, ...], parents: frozenset[Path]
) -> Iterator[str]:
    real = folder.resolve()
    if real in parents:  # a link that leads back up
        return
    try:
        with os.scandir(folder) as entries:
            is_folder = {e.name: e.is_dir() for e in entries if not is_clutter(e.name)}
    except PermissionError:
        if not parents:
            raise
        log.warning("Skipping %s: no permission to read it.", folder)
        return
    for name in sorted(is_folder, key=natural_key):
        if is_folder[name]:
            yield from _walk(folder / name, f"{prefix}{name}/", suffixes, parents | {real})
        elif name.lower().endswith(suffixes):
            yield prefix + name
