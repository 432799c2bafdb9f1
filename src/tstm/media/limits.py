"""The largest picture that is decoded."""

from pathlib import Path

from tstm.core.errors import UserError

MAX_PIXELS = 128_000_000
"""8K video has 33 million. One picture at the limit takes 384 MB as RGB."""


def check_size(path: Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise too_large(path, f"{width}x{height}")


def too_large(path: Path, size: str) -> UserError:
    return UserError(
        f"{path} is too large ({size}): the limit is {MAX_PIXELS / 1e6:g} million pixels a frame. "
        "Scale it down."
    )
