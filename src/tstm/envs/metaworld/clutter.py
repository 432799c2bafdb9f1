"""The scene `clutter`: things on the table that have nothing to do with the task."""

import mujoco
import numpy as np
from numpy.typing import NDArray

from tstm.envs.metaworld.model import CAMERA, GEOM, GOAL
from tstm.envs.render.parts import Numbering

_RADIUS = 0.055
"""Half of each one's greatest extent, and of the hand's width."""
_TABLE = np.array([[-0.62, 0.28], [0.62, 0.92]])
_DRAWN = np.array([1, 1, 1, 0, 0, 0], np.uint8)
_FOOTPRINT = _RADIUS * np.array([[0, 0], [-1, -1], [-1, 1], [1, -1], [1, 1]])
_DOWN = np.array([0.0, 0, -1])
_TRIES = 5000
Point = NDArray[np.float64]


def scatter(
    model: mujoco.MjModel, data: mujoco.MjData, parts: Numbering, random: np.random.Generator
) -> None:
    """Give each a shape, a colour and a free place in view, where it hides no object or goal."""
    geoms = np.flatnonzero(model.geom_bodyid == model.body("clutter").id)
    model.geom_pos[geoms] = 0, 0, -2
    mujoco.mj_kinematics(model, data)
    needed = [
        data.geom_xpos[i] if kind == GEOM else data.site_xpos[i]
        for (kind, i), part in parts.items()
        if part >= GOAL
    ]
    things, placed = np.array(needed), list[Point]()
    for geom in geoms:
        height = _shape(model, int(geom), random)
        for _ in range(_TRIES):
            spot = random.uniform(*_TABLE)
            if all(np.linalg.norm(spot - other) > 2.2 * _RADIUS for other in placed):
                place = np.append(spot, _table_top(model, data, parts, spot) + height)
                if np.isfinite(place[2]) and _is_in_view(model, data, place, things):
                    break
        else:
            raise RuntimeError("The table has no room for the clutter.")
        model.geom_pos[geom] = place
        placed.append(spot)
        mujoco.mj_kinematics(model, data)


def _shape(model: mujoco.MjModel, geom: int, random: np.random.Generator) -> float:
    """Gives the height of its centre."""
    kinds = mujoco.mjtGeom
    wide, deep, tall = _RADIUS * random.permutation([1, *random.uniform(0.6, 1, 2)])
    thin, turn = min(wide, deep, tall) * 0.75, random.uniform(0, np.pi)
    kind, size, height = [
        (kinds.mjGEOM_BOX, (wide, deep, tall), tall),
        (kinds.mjGEOM_ELLIPSOID, (wide, deep, tall), tall),
        (kinds.mjGEOM_SPHERE, (_RADIUS, 0, 0), _RADIUS),
        (kinds.mjGEOM_CYLINDER, (max(wide, deep), tall, 0), tall),
        (kinds.mjGEOM_CAPSULE, (thin, _RADIUS - thin, 0), _RADIUS),
    ][random.integers(5)]
    model.geom_type[geom], model.geom_size[geom] = int(kind), size
    model.geom_rbound[geom] = 2 * _RADIUS
    model.geom_quat[geom] = np.cos(turn), 0, 0, np.sin(turn)
    model.geom_rgba[geom] = *random.uniform(0, 1, 3), 1
    return float(height)


def _table_top(model: mujoco.MjModel, data: mujoco.MjData, parts: Numbering, spot: Point) -> float:
    """Its height, or NaN unless it is level and bare all around the spot."""
    heights, hit = [], np.zeros(1, np.int32)
    for corner in spot + _FOOTPRINT:
        above = np.append(corner, 1)
        heights.append(1 - mujoco.mj_ray(model, data, above, _DOWN, _DRAWN, 1, -1, hit))
        if (GEOM, hit[0]) in parts or abs(heights[-1] - heights[0]) > 1e-3:
            return np.nan
    return float(heights[0])


def _is_in_view(model: mujoco.MjModel, data: mujoco.MjData, place: Point, things: Point) -> bool:
    eye, hit = data.camera(CAMERA), np.zeros(1, np.int32)
    distance = np.linalg.norm(place - eye.xpos)
    sight = (place - eye.xpos) / distance
    across, up, back = (place - eye.xpos) @ eye.xmat.reshape(3, 3)
    half = -back * np.tan(np.radians(model.camera(CAMERA).fovy[0] / 2))
    if max(abs(across), abs(up)) > half - _RADIUS:
        return False
    if np.linalg.norm(np.cross(things - place, sight), axis=1).min() < 1.6 * _RADIUS:
        return False
    return bool(mujoco.mj_ray(model, data, eye.xpos, sight, _DRAWN, 1, -1, hit) > distance)
