"""The copy of a task's model that is drawn. Nothing done to it can reach the physics."""

from pathlib import Path

import mujoco
import numpy as np
from numpy.typing import NDArray

from tstm.envs.reach.model import STL_TRIANGLE, decimate
from tstm.envs.render.parts import Numbering

ARM, HAND, GOAL = 1, 2, 3
"""The parts that every task has. Its objects follow, with one for all shapes that move as one."""
CAMERA = "tstm"
CLUTTER = 5
GEOM, SITE = int(mujoco.mjtObj.mjOBJ_GEOM), int(mujoco.mjtObj.mjOBJ_SITE)

View = tuple[float, float, float, float, tuple[float, float, float]]
"""Azimuth, elevation and field of view in degrees, then distance and centre in metres."""
_CELL = 0.02
"""Side of the cells within which the vertices of a coarse mesh merge, in metres."""


def build_model(file: str, view: View, cheap: bool, clutter: bool) -> mujoco.MjModel:
    spec = mujoco.MjSpec.from_file(file)
    _add_camera(spec, view)
    for light in spec.lights:
        light.castshadow = False
    for material in spec.materials:
        material.reflectance = 0
    for mesh in spec.meshes if cheap else ():
        if Path(mesh.file).parent.name == "xyz_base":
            triangles = np.fromfile(Path(file).parent / mesh.file, STL_TRIANGLE, offset=84)
            cell = _CELL / 2 if mesh.name in ("l6", "eGripperBase") else _CELL
            vertices, faces = decimate(triangles["corners"].astype(np.float64), cell)
            mesh.file, mesh.inertia = "", mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
            mesh.uservert, mesh.userface = vertices.ravel().tolist(), faces.ravel().tolist()
    spec.add_material(name="screen", specular=0, emission=1)
    body = spec.worldbody.add_body(name="clutter")  # the last, so no other number changes
    for _ in range(CLUTTER if clutter else 0):
        body.add_geom(size=[0.05] * 3, pos=[0, 0, -2], contype=0, conaffinity=0)
    model = spec.compile()
    model.site_sameframe[:] = model.geom_sameframe[:] = 0  # or those at an origin could not move
    model.geom("floor").size[2] = 1  # tiles of 10 cm would take a third of a cheap frame's time
    return model


def _add_camera(spec: mujoco.MjSpec, view: View) -> None:
    azimuth, elevation = np.radians(view[:2])
    field, distance, centre = view[2:]
    level = np.array([np.cos(azimuth), np.sin(azimuth), 0])
    forward = np.cos(elevation) * level + [0, 0, np.sin(elevation)]
    right, turn = np.cross(level, [0, 0, 1]), np.empty(4)
    mujoco.mju_mat2Quat(turn, np.column_stack([right, np.cross(right, forward), -forward]).ravel())
    spec.worldbody.add_camera(name=CAMERA, pos=centre - distance * forward, quat=turn, fovy=field)


def task_parts(model: mujoco.MjModel) -> Numbering:
    """All but the table, its rim, the floor, the arm's pedestal and the clutter."""
    bodies = _body_parts(model)
    parts = {(GEOM, i): bodies[body] for i, body in enumerate(model.geom_bodyid)}
    for i, body in enumerate(model.site_bodyid):
        parts[SITE, i] = GOAL if "goal" in model.site(i).name.lower() else bodies[body]
    return {shape: int(part) for shape, part in parts.items() if part}


def _body_parts(model: mujoco.MjModel) -> NDArray[np.uint8]:
    starts = {"right_arm_base_link": ARM, "right_hand": HAND}
    # One task has a second table, without a name.
    scenery = ("base", "mocap", "tablelink", "RetainingWall", "clutter", "")
    parts = np.zeros(model.nbody, np.uint8)
    for i in range(1, model.nbody):
        body, parent = model.body(i), model.body_parentid[i]
        if model.body(model.body_rootid[i]).name in scenery:
            parts[i] = starts.get(body.name, parts[parent])
        elif parent and not model.body_jntnum[i]:
            parts[i] = parts[parent]
        else:
            parts[i] = max(parts.max(), GOAL) + 1
    return parts
