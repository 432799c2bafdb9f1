"""Image files to upright 8-bit RGB and back."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.files import atomic_path, damaged
from tstm.core.types import Frames, Masks
from tstm.media.folders import IMAGE_SUFFIXES, find_names, nothing_found
from tstm.media.limits import check_size, too_large

_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "AVIF", "TIFF", "PPM", "GIF")


def find_images(folder: Path) -> list[Path]:
    """The images at any depth, in natural order. Refuses a folder that has none."""
    names = find_names(folder, IMAGE_SUFFIXES)
    if not names:
        raise nothing_found(folder, "images", IMAGE_SUFFIXES)
    return [folder / name for name in names]


def read_image(path: Path, at_least: int | None = None) -> Frames:
    """The picture [H, W, 3], upright. Alpha is dropped.

    With `at_least`, a large JPEG is decoded faster, at a reduced size with no shorter side.
    """
    with opened_image(path) as image:
        if at_least:
            image.draft(None, (at_least, at_least))
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):  # Pillow would clip these to 255
            white = 1 if image.mode == "F" else 65535
            levels = np.nan_to_num(np.array(image, np.float32))
            grey = np.rint(levels * (255 / white)).clip(0, 255)
            return np.repeat(grey.astype(np.uint8)[..., None], 3, axis=-1)
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def read_images(
    paths: Iterable[Path], at_least: int | None = None
) -> Iterator[tuple[Path, Frames]]:
    """Each usable picture with its path, and one warning for each of the others."""
    for path in paths:
        try:
            picture = read_image(path, at_least)
        except UserError as error:
            log.warning("Skipping a file: %s", error)
        else:
            yield path, picture


def image_size(path: Path) -> tuple[int, int]:
    """Upright width and height, from the header."""
    with opened_image(path) as image:
        turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        if image.format == "TIFF":  # its size is reported upright already
            return image.size
        return (image.height, image.width) if turned else image.size


def write_image(path: Path, picture: Frames | Masks, **options: Any) -> None:
    """Save RGB [H, W, 3], or a mask [H, W] as grey 0 and 255, in the format of the suffix."""
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        raise UserError(f"Cannot write an image to {path}. End the name in .png or .jpg.")
    pixels = picture.astype(np.uint8) * 255 if picture.dtype == bool else picture
    with atomic_path(path) as partial:
        Image.fromarray(pixels).save(partial, **options)


@contextmanager
def opened_image(path: Path) -> Iterator[Image.Image]:
    """An image within the size limit. Whatever goes wrong in decoding it is a UserError."""
    fix = "Replace or remove it."
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # odd metadata, and Pillow's own lower size limit
            with Image.open(path, formats=_FORMATS) as image:
                check_size(path, *image.size)
                yield image
    except Image.DecompressionBombError as error:
        raise too_large(path, "its header states a huge size") from error
    except UnidentifiedImageError as error:
        raise damaged(path, "not an image in a known format", fix) from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from error
        raise damaged(path, error, fix) from error
