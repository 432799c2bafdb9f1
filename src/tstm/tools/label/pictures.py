"""Pictures for the user: a frame with its pixels' coordinates, and the labels to check."""

import math
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tstm.core.types import Frames, Parts
from tstm.media.masks import PALETTE
from tstm.media.resize import resize, resize_parts

_PANEL, _COLUMNS = 400, 4
_SMALLEST_GRID = 800


def grid_zoom(frame: Frames) -> int:
    return math.ceil(_SMALLEST_GRID / max(frame.shape[:2]))


def with_grid(frame: Frames) -> Frames:
    """Lines at round coordinates, which are written along the top and the left."""
    longer, zoom = max(frame.shape[:2]), grid_zoom(frame)
    picture = Image.fromarray(frame.repeat(zoom, 0).repeat(zoom, 1))
    step = next(s * 10**e for e in range(6) for s in (1, 2, 5) if longer / (s * 10**e) <= 20)
    pen, size = ImageDraw.Draw(picture, "RGBA"), max(picture.size) // 70
    for at in range(step, longer, step):
        place = at * zoom
        for offset, colour in ((1, (0, 0, 0, 110)), (0, (255, 255, 255, 170))):
            pen.line([(place + offset, 0), (place + offset, picture.height)], colour)
            pen.line([(0, place + offset), (picture.width, place + offset)], colour)
        _write(pen, (place + 3, 2), str(at), size)
        _write(pen, (3, place + 2), str(at), size)
    return np.array(picture)


def panel(frame: Frames, parts: Parts, caption: str) -> Frames:
    """A small copy of the frame, with each object tinted, and its number in that colour."""
    sides = frame.shape[:2]
    height, width = (max(1, round(side * _PANEL / max(sides))) for side in sides)
    small, parts = resize(frame, height, width), resize_parts(parts, height, width)
    tinted = np.where(parts[..., None] > 0, small // 2 + PALETTE[parts] // 2, small * 0.7)
    picture = Image.fromarray(tinted.astype(np.uint8))
    pen = ImageDraw.Draw(picture)
    for place, number in enumerate(np.unique(parts[parts > 0])):
        _write(pen, (4 + 20 * place, height - 38), str(number), 15, tuple(PALETTE[number].tolist()))
    _write(pen, (4, height - 20), caption, 15)
    return np.array(picture)


def sheet(panels: Mapping[int, Frames]) -> Frames:
    cells = [np.pad(cell, ((1, 1), (1, 1), (0, 0))) for cell in panels.values()]
    columns = min(len(cells), _COLUMNS * math.ceil(cells[0].shape[0] / cells[0].shape[1]))
    cells += [0 * cells[0]] * (-len(cells) % columns)
    return np.vstack([np.hstack(cells[at : at + columns]) for at in range(0, len(cells), columns)])


def _write(
    pen: ImageDraw.ImageDraw,
    place: tuple[int, int],
    text: str,
    size: int,
    colour: tuple[int, ...] | str = "white",
) -> None:
    pen.text(place, text, colour, ImageFont.load_default(size), stroke_width=2, stroke_fill="black")
