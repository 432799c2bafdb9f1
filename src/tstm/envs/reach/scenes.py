"""Reach's six scenes: a tint and a table image each.

The published table images are photographs of unknown origin. These are look-alikes, drawn from
a fixed seed to the originals' mean colour and rendered contrast.
"""

import cv2
import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from tstm.core.seeds import derive_seed
from tstm.core.types import Frames

TINTS = {
    "train": (1.0, 1.0, 1.0),
    "test1": (1.0, 0.5, 1.0),
    "test2": (0.5, 0.9, 0.8),
    "test3": (0.5, 0.1, 0.1),
    "test4": (0.1, 0.5, 0.8),
    "test5": (0.3, 0.2, 0.0),
}
_SIDE = 256
_Image = NDArray[np.float64]


def table_image(scene: str) -> Frames:
    """The table top, [256, 256, 3]."""
    if scene == "train":
        return np.full((_SIDE, _SIDE, 3), 255, np.uint8)
    draw, mean = {
        "test1": (_chipboard, (190, 159, 124)),
        "test2": (_carpet, (58, 58, 58)),
        "test3": (_concrete, (150, 150, 150)),
        "test4": (_wood, (216, 169, 112)),
        "test5": (_sponge, (238, 199, 60)),
    }[scene]
    image = draw(RandomState(derive_seed(0, "table", scene)))
    return (image - image.mean((0, 1)) + mean).round().clip(0, 255).astype(np.uint8)


def _noise(random: RandomState, across: float, down: float) -> _Image:
    """Grey noise [side, side, 1] of unit variance, blurred by so many pixels each way."""
    white = random.standard_normal((_SIDE, _SIDE))
    blurred = np.asarray(cv2.GaussianBlur(white, (0, 0), sigmaX=across, sigmaY=down))
    return ((blurred - blurred.mean()) / blurred.std())[..., None]


def _chipboard(random: RandomState) -> _Image:
    cream, brown = np.array([222, 200, 173]), np.array([165, 124, 83])
    image = np.full((_SIDE, _SIDE, 3), brown, np.float64)
    for _ in range(500):
        half = _SIDE / 2 * np.array([random.uniform(0.15, 0.45), random.uniform(0.03, 0.2)])
        outline = half * [[-1, -1], [1, -1], [1, 1], [-1, 1]] * random.uniform(0.6, 1, (4, 2))
        angle = random.uniform(0, np.pi)
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        flake = (outline @ turn + random.uniform(-20, _SIDE + 20, 2)).astype(np.int32)
        colour = brown + random.uniform() * (cream - brown)
        cv2.fillPoly(image, [flake], colour.tolist())
        cv2.polylines(image, [flake], True, (0.7 * colour).tolist())
    return image + 4 * _noise(random, 0.6, 0.6)


def _carpet(random: RandomState) -> _Image:
    speckle = random.gamma(3, 33 / 3**0.5, (_SIDE, _SIDE, 1))  # skewed, to stay above black
    return (speckle + 2 * _noise(random, 30, 5)).repeat(3, axis=2)


def _concrete(random: RandomState) -> _Image:
    blotches = 8 * _noise(random, 14, 14) + 4 * _noise(random, 4, 4)
    return (blotches + 7 * _noise(random, 0.5, 0.5)).repeat(3, axis=2)


def _wood(random: RandomState) -> _Image:
    grain = _noise(random, 60, 0.6) + 0.4 * _noise(random, 80, 4)
    return grain * [4.5, 7.5, 10.5]


def _sponge(random: RandomState) -> _Image:
    image = np.full((_SIDE, _SIDE, 3), (240, 207, 74), np.float64)
    for _ in range(100):
        centre = random.uniform(0, _SIDE, 2).tolist()
        across = _SIDE * random.uniform(0.02, 0.1)
        oval = (centre, (across, across * random.uniform(0.6, 1)), random.uniform(0, 180))
        cv2.ellipse(image, oval, (232, 170, 5), cv2.FILLED)
    return image + _noise(random, 0.9, 0.9) * [4, 8, 14]
