"""Which objects of a MuJoCo model a mask keeps, and as which part."""

import mujoco
import numpy as np
from numpy.typing import ArrayLike, NDArray

_GEOM, _SITE = int(mujoco.mjtObj.mjOBJ_GEOM), int(mujoco.mjtObj.mjOBJ_SITE)
_DEFORMABLE = (mujoco.mjtObj.mjOBJ_TENDON, mujoco.mjtObj.mjOBJ_SKIN, mujoco.mjtObj.mjOBJ_FLEX)
_CLEAR = 0.2
"""A shape of less opacity is glass."""
_UNSET = (0.5, 0.5, 0.5, 1)
"""A geom of this colour takes its material's."""


Numbering = dict[tuple[int, int], int]
"""The part of each object that is kept, by (type, id): ids alone repeat from type to type."""


def agent_parts(model: mujoco.MjModel) -> Numbering:
    """A benchmark's: all that is not on the world body, and any goal or target that is."""
    return number_parts(model, model.geom_bodyid > 0, model.site_bodyid > 0)


def task_parts(model: mujoco.MjModel, geom_places: ArrayLike, site_places: ArrayLike) -> Numbering:
    """A user's: all that can move, or that lay in different places after several resets, and any
    goal or target. Furniture stays out, even if it has a body of its own."""
    free = (model.body_weldid > 0) | (model.body_mocapid[model.body_rootid] >= 0)
    free |= [_is_goal(model.body(i).name) for i in range(model.nbody)]
    geoms, sites = (np.ptp(places, axis=0).any(-1) for places in (geom_places, site_places))
    return number_parts(model, free[model.geom_bodyid] | geoms, free[model.site_bodyid] | sites)


def number_parts(
    model: mujoco.MjModel, geoms: NDArray[np.bool_], sites: NDArray[np.bool_]
) -> Numbering:
    """Shapes that move as one are one part. Each goal, marker and cord is a part of its own."""
    groups: dict[tuple[int, int], object] = {}
    for i, kept in enumerate(geoms):
        body = int(model.geom_bodyid[i])
        if _is_goal(model.geom(i).name):
            groups[_GEOM, i] = _GEOM, i
        elif kept:  # what is welded to the world moves only at a reset, and body by body
            groups[_GEOM, i] = int(model.body_weldid[body]) or body
    groups |= {
        (_SITE, i): (_SITE, i)
        for i, kept in enumerate(sites)
        if kept or _is_goal(model.site(i).name)
    }
    for kind, count in zip(_DEFORMABLE, (model.ntendon, model.nskin, model.nflex), strict=True):
        groups |= {(int(kind), i): (int(kind), i) for i in range(count)}
    numbers = {group: n % 255 + 1 for n, group in enumerate(dict.fromkeys(groups.values()))}
    return {shape: numbers[group] for shape, group in groups.items()}


def panes(model: mujoco.MjModel, parts: Numbering) -> NDArray[np.intp]:
    """The geoms that a mask looks through, or it would keep the scenery behind them, and lose the
    agent. A part that is all glass, as a faint goal may be, stays."""
    opacity = model.geom_rgba[:, 3].copy()
    inherits = (model.geom_matid >= 0) & (model.geom_rgba == _UNSET).all(1)
    opacity[inherits] = model.mat_rgba[model.geom_matid[inherits], 3]
    numbers = np.array([parts.get((_GEOM, i), 0) for i in range(model.ngeom)])
    drawn = mujoco.MjvOption().geomgroup[model.geom_group.clip(0, 5)] > 0
    framed = (numbers == 0) | np.isin(numbers, numbers[(opacity >= _CLEAR) & drawn])
    return np.flatnonzero((opacity > 0) & (opacity < _CLEAR) & framed)


def _is_goal(name: str) -> bool:
    return "target" in name.lower() or "goal" in name.lower()
