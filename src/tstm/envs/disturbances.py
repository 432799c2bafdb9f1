"""The scenes `camera` and `light`: what each episode does to the view and to the lights.

An environment gets both by passing `disturbance_of(...)` to `Camera.disturb` as an episode begins.
"""

from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.typing import NDArray

from tstm.core.seeds import derive_seed

DISTURBED_SCENES = ("camera", "light")
CAMERA_DEGREES, CAMERA_MOVE = 3, 0.03
LIGHT_DEGREES, LIGHT_GAINS = 30, (0.6, 1.4)

_Array = NDArray[np.float64]


@dataclass(frozen=True)
class Lighting:
    degrees: float
    towards: _Array
    """Each light turns that far in the plane of its own direction and this one."""
    gains: _Array
    """For red, green and blue."""


@dataclass(frozen=True)
class Disturbance:
    """One episode's. A camera's own axes point right, up and back."""

    turn: _Array = field(default_factory=lambda: np.eye(3))
    """The turned camera's axes, as columns in its former ones."""
    move: _Array = field(default_factory=lambda: np.zeros(3))
    """Along those former axes, in shares of its distance."""
    lighting: Lighting | None = None
    distances: dict[int, float] = field(default_factory=dict)
    """By camera, as measured in its first frame."""


def disturbance_of(scene: str, seed: int, episode: int) -> Disturbance | None:
    """None in any other scene."""
    if scene not in DISTURBED_SCENES:
        return None
    random = np.random.RandomState(derive_seed(seed, scene, episode))
    direction = random.standard_normal(3)
    direction /= np.linalg.norm(direction)
    if scene == "camera":
        turn = turned(*random.uniform(-CAMERA_DEGREES, CAMERA_DEGREES, 3))
        return Disturbance(turn, direction * random.uniform(0, CAMERA_MOVE))
    gains = random.uniform(*LIGHT_GAINS, 3)
    return Disturbance(lighting=Lighting(random.uniform(0, LIGHT_DEGREES), direction, gains))


def turned(pan: float, tilt: float, roll: float) -> _Array:
    """Ry(pan) Rx(tilt) Rz(roll), in degrees."""
    x, y, z = (cv2.Rodrigues(axis)[0] for axis in np.diag(np.radians([tilt, pan, roll])))
    return np.asarray(y @ x @ z, np.float64)
