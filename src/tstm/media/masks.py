"""Annotation files to objects and void, also through soft edges and lossy compression."""

import colorsys
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from tstm.core.errors import UserError
from tstm.core.files import atomic_path
from tstm.core.masks import DARKEST_WHITE, is_shaded, part_numbers
from tstm.core.types import Masks, Parts
from tstm.media.images import opened_image

_VOID = 255
_MOST_EDITED = 17  # the background, and as many objects as `tstm label` takes
_Levels = NDArray[Any]
_HUES = [colorsys.hsv_to_rgb(0.618 * number % 1, 1, 255) for number in range(255)]
PALETTE = np.array([(0, 0, 0), *_HUES]).round().astype(np.uint8)
"""A colour for each part's number. Neighbours lie far apart."""


def write_parts(path: Path, parts: Parts) -> None:
    """A PNG whose palette indices are the parts' numbers, as in DAVIS."""
    image = Image.fromarray(parts)
    image.putpalette(PALETTE.tobytes())
    with atomic_path(path) as partial:
        image.save(partial)


def read_mask(path: Path) -> tuple[Masks, Masks]:
    """An annotation's foreground and void pixels, with all objects merged."""
    parts, void = read_parts(path)
    return parts > 0, void


def read_parts(path: Path) -> tuple[Parts, Masks]:
    """An annotation's object numbers and void pixels. A mask that is drawn has the one object 1.

    255 is void in a palette, and in a grey file beside small object numbers.
    """
    with opened_image(path) as image:
        lossy, has_numbers = _is_lossy(image, path), image.mode in ("L", "LA", "P")
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            return _wide_values(path, np.array(image))
        levels, is_alpha = _levels(image)
        if image.mode == "P" and not _is_drawn(image, levels):
            return _numbered(np.array(image))
        if not (lossy or is_alpha) and (numbers := _from_our_colours(image)) is not None:
            return _numbered(numbers)
    if lossy and 0 < levels.max() < DARKEST_WHITE:
        raise UserError(
            f"{path} holds object numbers up to {levels.max()} in a lossy format, whose "
            "compression has mixed them with the background. Save the original masks as PNG."
        )
    if (lossy and not is_alpha) or _is_soft(levels):
        found = _cut_halfway(levels)
    elif has_numbers and not is_alpha and 0 < _highest(levels) < 128:
        return _numbered(levels)
    else:
        found = levels > 0
    return found.astype(np.uint8), np.zeros_like(found)


def _from_our_colours(image: Image.Image) -> Parts | None:
    """The numbers of a mask from `write_parts` that an editor saved without its palette."""
    colours = image.convert("RGB")
    ours = [tuple(colour) for colour in PALETTE[:_MOST_EDITED].tolist()]
    used = colours.getcolors(len(ours))
    if used is None or any(colour not in ours for _, colour in used):
        return None
    pixels, numbers = np.array(colours), np.zeros(colours.size[::-1], np.uint8)
    for _, colour in used:
        numbers[(pixels == colour).all(-1)] = ours.index(colour)  # type: ignore[arg-type]
    return numbers


def _is_lossy(image: Image.Image, path: Path) -> bool:
    if image.format == "WEBP":  # Pillow does not say which of its two codecs a file uses
        return b"VP8L" not in path.read_bytes()
    return image.format in ("JPEG", "MPO", "AVIF") or "jpeg" in str(image.info.get("compression"))


def _wide_values(path: Path, values: _Levels) -> tuple[Parts, Masks]:
    if np.isnan(values).any():
        raise UserError(f"{path} holds NaN. Give every pixel a number, such as 0 for background.")
    return part_numbers(values), np.zeros(values.shape, bool)


def _levels(image: Image.Image) -> tuple[_Levels, bool]:
    """Opacity if some of the picture is clear, or else the brightest channel; and which it is."""
    red, green, blue, alpha = (np.array(band) for band in image.convert("RGBA").split())
    if alpha.min() < DARKEST_WHITE and not alpha.min() == alpha.max() > 0:
        return alpha, True
    return np.maximum(np.maximum(red, green), blue), False


def _is_drawn(image: Image.Image, levels: _Levels) -> bool:
    """Whether a palette only packs a picture, as optimisers do, so that indices mean nothing."""
    first = (image.getpalette() or [0])[:3]
    if min(first) == 255 and levels.min() == 0 and image.info.get("transparency") != 0:
        return True
    return _is_soft(levels) and _fades_out(levels)


def _is_soft(levels: _Levels) -> bool:
    """The numbers of many tiny objects look shaded too, but neither reach white nor fade out."""
    if _highest(levels) < DARKEST_WHITE or not is_shaded(levels):
        return False
    return levels.max() >= 250 or _fades_out(levels)


def _fades_out(levels: _Levels) -> bool:
    """Whether the pixels next to the background are darker than the objects are."""
    rim = (levels > 0) & (_least(levels, 3) == levels.min())
    return not rim.any() or levels[rim].mean() < 0.6 * levels[levels > levels.max() / 2].mean()


def _highest(levels: _Levels) -> int:
    return int(levels[levels != _VOID].max(initial=0))


def _numbered(ids: _Levels) -> tuple[Parts, Masks]:
    return ids * (ids != _VOID), ids == _VOID


def _cut_halfway(levels: _Levels) -> Masks:
    """Blur and ringing leave an outline where it was: halfway up to that object's own level."""
    if not levels.any():
        return levels > 0
    white = np.percentile(levels[levels > levels.max() / 2], 90)
    smooth = cv2.medianBlur(levels, 3)
    low, high = _least(smooth, 5), cv2.dilate(smooth, np.ones((5, 5), np.uint8))
    plateau = (low >= DARKEST_WHITE) & (high < 0.8 * white) & (high - low < 0.25 * high)
    # An object in a dim colour has a sharp edge, which a slope or a faint smudge has not.
    patches = cv2.connectedComponents(plateau.view(np.uint8))[1]
    dim = np.isin(patches, patches[plateau & (_least(smooth, 11) < 0.25 * low)])
    return levels > np.minimum(_least(np.where(dim, smooth, 255), 11), white) / 2


def _least(levels: _Levels, side: int) -> _Levels:
    """The lowest level in the square around each pixel."""
    return cv2.erode(levels, np.ones((side, side), np.uint8))
