"""Frames and true masks for Gymnasium's MuJoCo environments."""

import os
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

from tstm.core.names import choose
from tstm.envs.render.camera import Camera, fixed_view
from tstm.envs.render.context import Context
from tstm.envs.render.parts import Numbering, number_parts


def renders_plainly(env: gym.Env) -> bool:
    """Whether `env.render()` is MuJoCo's own picture, which our camera can draw in its place."""
    while isinstance(env, gym.Wrapper):
        if type(env).render.__module__ not in ("gymnasium.core", "gymnasium.wrappers.common"):
            return False
        env = env.env
    return type(env).render is MujocoEnv.render


def camera_names(simulator: Any) -> list[str]:
    return [name for i in range(simulator.model.ncam) if (name := simulator.model.camera(i).name)]


def open_camera(
    simulator: Any, name: str | None, size: int, aspect: float | None, cheap: bool, parts: Numbering
) -> Camera:
    """The model's camera of that name. None, here and as `aspect`, stands for the environment's
    own. Call it after a seeded reset."""
    if isinstance(simulator, MujocoEnv):
        aspect = aspect or simulator.width / simulator.height
        if backend := getattr(simulator.mujoco_renderer.viewer, "backend", None):
            os.environ.setdefault("MUJOCO_GL", backend)  # two backends cannot share a thread
    model, data = simulator.model, simulator.data
    view = _view(simulator) if name is None else fixed_view(model.camera(name).id)
    return Camera(model, data, view, size, aspect or 1, cheap=cheap, parts=parts)


def named_parts(model: mujoco.MjModel, names: Sequence[str]) -> Numbering:
    """Exactly these geoms and sites, and these bodies with all that hangs on them."""
    kinds = (model.body, model.nbody), (model.geom, model.ngeom), (model.site, model.nsite)
    known = [[named(i).name for i in range(count)] for named, count in kinds]
    everything = [name for kind in known for name in kind if name]
    wanted = [n if n in everything else choose(n, everything, "body, geom or site") for n in names]
    bodies, geoms, sites = (np.isin(kind, wanted) for kind in known)
    for body in range(1, model.nbody):  # parents come first
        bodies[body] |= bodies[model.body_parentid[body]]
    kept = {
        int(mujoco.mjtObj.mjOBJ_GEOM): geoms | bodies[model.geom_bodyid],
        int(mujoco.mjtObj.mjOBJ_SITE): sites | bodies[model.site_bodyid],
    }
    numbers = number_parts(model, *kept.values())
    return {(kind, i): n for (kind, i), n in numbers.items() if kind in kept and kept[kind][i]}


def make_renderer_current(simulator: Any) -> None:
    """Gymnasium's renderer assumes that no other has drawn since it last did."""
    if viewer := simulator.mujoco_renderer.viewer:
        viewer.make_context_current()


def free_renderer(simulator: Any) -> None:
    """Left to the garbage collector, it would delete the shapes of whichever one is current."""
    if viewer := simulator.mujoco_renderer.viewer:
        with Context(viewer.opengl_context).as_current():
            viewer.con.free()


def _view(simulator: Any) -> mujoco.MjvCamera:
    renderer, model = simulator.mujoco_renderer, simulator.model
    if renderer.camera_id >= 0:
        return fixed_view(renderer.camera_id)
    if renderer.viewer is not None:
        return renderer.viewer.cam
    tracking = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, "track")
    if tracking >= 0 and simulator.camera_id is None:
        return fixed_view(tracking)  # a runner would soon leave the free camera's view
    view = mujoco.MjvCamera()
    view.lookat, view.distance = np.median(simulator.data.geom_xpos, axis=0), model.stat.extent
    for name, value in (renderer.default_cam_config or {}).items():
        setattr(view, name, value)
    view.type = mujoco.mjtCamera.mjCAMERA_FREE
    return view
