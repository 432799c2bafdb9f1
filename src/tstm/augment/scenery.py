"""Backgrounds cut from the training frames themselves, which have a real camera's textures."""

from typing import Any

import cv2
import numpy as np

from tstm.core.types import Frames, Images, Masks
from tstm.media.leaves import recolourings

_MOST_FRAMES = 48
_RIM = np.ones((7, 7), np.uint8)


class Scenery:
    """A `share` of the pictures are turned and recoloured cuts of frames, with what is `hidden`
    painted over. The rest come from `others`."""

    def __init__(self, frames: Frames, hidden: Masks, others: Images, share: float) -> None:
        chosen = np.unique(np.linspace(0, len(frames) - 1, _MOST_FRAMES).astype(int))
        holes = (cv2.dilate(mask.view(np.uint8), _RIM) for mask in hidden[chosen])
        self._scenes = [
            cv2.inpaint(frame, hole, 2, cv2.INPAINT_TELEA)
            for frame, hole in zip(frames[chosen], holes, strict=True)
            if hole.mean() < 0.5
        ]
        self._others, self._share = others, share if self._scenes else 0

    def draw(self, rng: np.random.Generator, count: int, side: int) -> Frames:
        pictures = self._others.draw(rng, count, side)
        for row, recolouring in enumerate(recolourings(rng, count)):
            if rng.random() < self._share:
                scene = self._scenes[rng.integers(len(self._scenes))]
                centre = rng.random(2) * scene.shape[1::-1]
                turn = 90 * rng.integers(4) + rng.normal(0, 15)
                matrix = cv2.getRotationMatrix2D(centre.tolist(), turn, 2 ** rng.uniform(-0.7, 1))
                matrix[:, 2] += side / 2 - centre
                cut = cv2.warpAffine(scene, matrix, (side, side), borderMode=cv2.BORDER_REFLECT)
                pictures[row] = cv2.transform(cut, recolouring)
        return pictures

    def describe(self) -> dict[str, Any]:
        return self._others.describe()
