"""Carry out a `Disturbance` on a scene that is about to be drawn. Model and state stay as is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import mujoco
import numpy as np

from tstm.envs.disturbances import Disturbance, Lighting


def disturb(
    change: Disturbance,
    model: mujoco.MjModel,
    data: mujoco.MjData,
    view: mujoco.MjvCamera,
    scene: mujoco.MjvScene,
) -> None:
    """Call it after `mjv_updateScene`."""
    eye = mujoco.mjv_averageCamera(*scene.camera)
    if view.fixedcamid not in change.distances:
        moving = data.geom_xpos[model.body_weldid[model.geom_bodyid] > 0]
        subject = moving.mean(0) if len(moving) else model.stat.center
        change.distances[view.fixedcamid] = float(np.linalg.norm(subject - eye.pos))
    axes = np.column_stack([np.cross(eye.forward, eye.up), eye.up, -eye.forward])
    place = eye.pos + axes @ change.move * change.distances[view.fixedcamid]
    _, up, back = (axes @ change.turn).T
    for camera in scene.camera:
        camera.pos, camera.forward, camera.up = place, -back, up
    mujoco.mjv_makeLights(model, data, scene)  # the headlight follows the camera
    if change.lighting:
        for light in scene.lights[: scene.nlight]:
            _relight(light, change.lighting)


def _relight(light: mujoco.MjvLight, lighting: Lighting) -> None:
    across = np.cross(np.cross(light.dir, lighting.towards), light.dir)
    angle = np.radians(lighting.degrees)
    light.dir = np.cos(angle) * light.dir + np.sin(angle) * across / np.linalg.norm(across)
    for colour in (light.ambient, light.diffuse, light.specular):
        colour *= lighting.gains


@contextmanager
def disturbing(change: Disturbance, seen: Callable[[], object]) -> Iterator[None]:
    """Meanwhile it also befalls what others draw, and `seen` is called if they do.

    MuJoCo's, Gymnasium's and dm_control's renderers all go through this one function.
    """
    owners, update = (mujoco, mujoco._functions), mujoco.mjv_updateScene

    def disturbed(m: Any, d: Any, opt: Any, pert: Any, cam: Any, catmask: int, scn: Any) -> None:
        update(m, d, opt, pert, cam, catmask, scn)
        disturb(change, m, d, cam, scn)
        seen()

    for owner in owners:
        owner.mjv_updateScene = disturbed
    try:
        yield
    finally:
        for owner in owners:
            owner.mjv_updateScene = update
