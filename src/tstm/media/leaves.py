"""Generated backgrounds: "dead leaves", random shapes at many scales that hide one another.

They share the power-law statistics and the sharp edges of photographs, and need no download.
"""

from functools import cache
from typing import Any

import cv2
import numpy as np

from tstm.core.types import Frames

POOL = 400
SIDE = 168


class DeadLeaves:
    """Random crops of a fixed pool of generated pictures, each with new colours."""

    def draw(self, rng: np.random.Generator, count: int, side: int) -> Frames:
        pictures = np.empty((count, side, side, 3), np.uint8)
        sources = rng.integers(POOL, size=count)
        spans = rng.integers(SIDE // 2, SIDE + 1, size=(count, 2))
        corners = rng.integers(0, SIDE - spans + 1)
        turns = rng.integers(4, size=count)
        for i, recolouring in enumerate(recolourings(rng, count)):
            (top, left), (height, width) = corners[i], spans[i]
            part = _picture(int(sources[i]))[top : top + height, left : left + width]
            pictures[i] = np.rot90(
                cv2.transform(cv2.resize(part, (side, side)), recolouring), turns[i]
            )
        return pictures

    def describe(self) -> dict[str, Any]:
        return {"source": "generated"}


def recolourings(rng: np.random.Generator, count: int) -> np.ndarray:
    """Affine colour maps [count, 3, 4]: new hues, saturation, contrast and brightness."""
    grey = np.full((3, 3), 1 / 3)
    order = np.eye(3)[rng.permuted(np.tile(np.arange(3), (count, 1)), axis=1)]
    saturation = rng.uniform(0.2, 1.5, (count, 1, 1))
    contrast = rng.uniform(0.5, 1.3, (count, 1, 1))
    linear = contrast * (grey + saturation * (order - grey))
    centre = 128 + rng.normal(0, 30, (count, 1, 1)) + rng.normal(0, 12, (count, 3, 1))
    return np.concatenate([linear, centre - 128 * contrast], axis=2)


@cache
def _picture(number: int) -> Frames:
    rng = np.random.default_rng(number)
    shapes = int(rng.choice([15, 30, 60, 120, 300]))
    tints = rng.normal(0, rng.uniform(15, 60), (int(rng.integers(2, 9)), 3))
    colours = tints[rng.integers(len(tints), size=shapes)] + rng.normal(0, 6, (shapes, 3))
    colours = (colours + rng.uniform(15, 240, (shapes, 1))).clip(0, 255)
    radii = rng.uniform(2, 7) / rng.uniform(0.0005, 1, shapes) ** rng.uniform(0.7, 1.3)
    radii = np.sort(radii)[::-1].clip(0, SIDE)
    aligned = rng.random()  # share of shapes that stand upright or lie flat
    canvas = np.full((SIDE, SIDE, 3), colours[-1], np.uint8)
    for radius, colour in zip(radii, colours.tolist(), strict=True):
        x, y, kind, slimness, upright, angle = rng.random(6)
        angle = 90 * round(angle) if upright < aligned else 180 * angle
        if kind < 0.2:  # a bar
            extent = (min(8 * radius, SIDE), 1 + 6 * slimness**2)
        else:
            extent = (2 * radius, 2 * radius * (0.2 + 0.8 * slimness))
        box = ((x * SIDE, y * SIDE), extent, angle)
        if kind < 0.7:
            corners = cv2.boxPoints(box).round().astype(np.int32)
            cv2.fillConvexPoly(canvas, corners, colour, cv2.LINE_AA)
        else:
            cv2.ellipse(canvas, box, colour, -1, cv2.LINE_AA)
    return _shade(canvas, rng)


def _shade(canvas: np.ndarray, rng: np.random.Generator) -> Frames:
    """Uneven light, texture at two scales, and a little blur."""
    picture = canvas.astype(np.float32)
    for cells, strength in ((4, 0.3), (24, 0.2), (SIDE // 2, 0.2)):
        noise = rng.standard_normal((cells, cells), np.float32) * strength * rng.random() ** 2
        picture *= 1 + cv2.resize(noise, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)[..., None]
    # Patches of fine, strong grain, like foliage or print.
    patches = cv2.resize(rng.standard_normal((5, 5), np.float32), (SIDE, SIDE)) > rng.uniform(0, 2)
    grain = rng.standard_normal(
        (int(rng.integers(20, 100)), int(rng.integers(20, 100))), np.float32
    )
    picture *= 1 + (0.5 * patches * cv2.resize(grain, (SIDE, SIDE)))[..., None]
    blurred = cv2.GaussianBlur(picture, (0, 0), 0.2 + rng.random() ** 3)
    return blurred.clip(0, 255).astype(np.uint8)
