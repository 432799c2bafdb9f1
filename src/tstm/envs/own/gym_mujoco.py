"""Frames and true masks for Gymnasium's MuJoCo environments."""

import os
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

from tstm.envs.render.camera import Camera, fixed_view
from tstm.envs.render.context import Context
from tstm.envs.render.parts import Numbering


def renders_plainly(env: gym.Env) -> bool:
    """Whether `env.render()` is MuJoCo's own picture, which our camera can draw in its place."""
    while isinstance(env, gym.Wrapper):
        if type(env).render.__module__ not in ("gymnasium.core", "gymnasium.wrappers.common"):
            return False
        env = env.env
    return type(env).render is MujocoEnv.render


def open_camera(simulator: Any, size: int, cheap: bool, parts: Numbering) -> Camera:
    """A camera with the environment's view and proportions. Call it after a seeded reset."""
    renderer = simulator.mujoco_renderer
    if backend := getattr(renderer.viewer, "backend", None):
        os.environ.setdefault("MUJOCO_GL", backend)  # two backends cannot share a thread
    aspect = simulator.width / simulator.height
    view = _view(simulator)
    return Camera(simulator.model, simulator.data, view, size, aspect, cheap=cheap, parts=parts)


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
