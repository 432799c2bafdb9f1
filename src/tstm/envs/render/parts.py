"""Which objects of a MuJoCo model a mask keeps."""

import mujoco
import numpy as np
from numpy.typing import ArrayLike, NDArray

_GEOM, _SITE = int(mujoco.mjtObj.mjOBJ_GEOM), int(mujoco.mjtObj.mjOBJ_SITE)
_DEFORMABLE = (mujoco.mjtObj.mjOBJ_TENDON, mujoco.mjtObj.mjOBJ_SKIN, mujoco.mjtObj.mjOBJ_FLEX)


Parts = set[tuple[int, int]]
"""Objects of a model as (type, id): ids alone repeat from type to type."""


def agent_parts(model: mujoco.MjModel) -> Parts:
    """A benchmark's: all that is not on the world body, and any goal or target that is."""
    return _parts(model, model.geom_bodyid > 0, model.site_bodyid > 0)


def task_parts(model: mujoco.MjModel, geom_places: ArrayLike, site_places: ArrayLike) -> Parts:
    """A user's: all that can move, or that lay in different places after several resets, and any
    goal or target. Furniture stays out, even if it has a body of its own."""
    free = (model.body_weldid > 0) | (model.body_mocapid[model.body_rootid] >= 0)
    free |= [_is_goal(model.body(i).name) for i in range(model.nbody)]
    geoms, sites = (np.ptp(places, axis=0).any(-1) for places in (geom_places, site_places))
    return _parts(model, free[model.geom_bodyid] | geoms, free[model.site_bodyid] | sites)


def _parts(model: mujoco.MjModel, geoms: NDArray[np.bool_], sites: NDArray[np.bool_]) -> Parts:
    parts = {(_GEOM, i) for i, kept in enumerate(geoms) if kept or _is_goal(model.geom(i).name)}
    parts |= {(_SITE, i) for i, kept in enumerate(sites) if kept or _is_goal(model.site(i).name)}
    for kind, count in zip(_DEFORMABLE, (model.ntendon, model.nskin, model.nflex), strict=True):
        parts |= {(int(kind), i) for i in range(count)}
    return parts


def _is_goal(name: str) -> bool:
    return "target" in name.lower() or "goal" in name.lower()
