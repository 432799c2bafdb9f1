"""Which objects of a MuJoCo model a mask keeps."""

import mujoco

_GEOM, _SITE = int(mujoco.mjtObj.mjOBJ_GEOM), int(mujoco.mjtObj.mjOBJ_SITE)
_DEFORMABLE = (mujoco.mjtObj.mjOBJ_TENDON, mujoco.mjtObj.mjOBJ_SKIN, mujoco.mjtObj.mjOBJ_FLEX)


Parts = set[tuple[int, int]]
"""Objects of a model as (type, id): ids alone repeat from type to type."""


def agent_parts(model: mujoco.MjModel) -> Parts:
    """What a mask keeps: all that is not on the world body, and any goal or target that is."""

    def is_goal(name: str) -> bool:
        return "target" in name.lower() or "goal" in name.lower()

    geoms = (model.geom(i) for i in range(model.ngeom))
    sites = (model.site(i) for i in range(model.nsite))
    parts = {(_GEOM, geom.id) for geom in geoms if geom.bodyid[0] or is_goal(geom.name)}
    parts |= {(_SITE, site.id) for site in sites if site.bodyid[0] or is_goal(site.name)}
    for kind, count in zip(_DEFORMABLE, (model.ntendon, model.nskin, model.nflex), strict=True):
        parts |= {(int(kind), i) for i in range(count)}
    return parts
