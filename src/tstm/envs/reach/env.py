"""Reach: an xArm7 slides its gripper over a table to a red disc."""

from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from tstm.core.types import Actions, Frames, Parts
from tstm.envs.base import EnvSettings, PixelEnv, start_seed
from tstm.envs.disturbances import DISTURBED_SCENES, disturbance_of
from tstm.envs.reach.model import build_model
from tstm.envs.render.camera import Camera, fixed_view

_STARTS = np.array([[1.2061169, 0.2], [1.3561169, 0.4]])  # lowest and highest (x, y), in metres
_GOALS = np.array([[1.505, 0.1], [1.705, 0.5]])
_WORKSPACE = np.array([[1.40, 0.15], [1.70, 0.45]])
_HAND_HEIGHT = 0.79603332
_POINTING_DOWN = np.array([0.0, 1.0, 0.0, 0.0])
_STRIDE = 0.05
_GOAL_RADIUS = 0.05


class ReachEnv(PixelEnv):
    """50 steps. The reward is 1 on the goal, and otherwise a cost of distance and effort.

    `info["is_success"]` says whether the gripper has been on the goal in this episode.
    """

    has_masks = True

    def __init__(self, scene: str, settings: EnvSettings) -> None:
        super().__init__(settings, [-1, -1], [1, 1], action_repeat=1, control_steps=50)
        self._scene, look = scene, "train" if scene in DISTURBED_SCENES else scene
        if look != "train":
            self.notes.append("Reach's test scenes use look-alikes of the published textures.")
        self._model = model = build_model(look, settings.cheap_render)
        self._data = data = mujoco.MjData(model)
        self._hand, self._grasp = data.body("link7"), data.site("grasp").xpos[:2]
        self._goal = model.site("goal").pos[:2]
        self._success = False
        self._settle(_STARTS.mean(0))
        self._home = data.qpos.copy(), data.qvel.copy()
        cheap = settings.cheap_render
        self._camera = Camera(model, data, fixed_view(0), self.size, cheap=cheap, sift=not cheap)

    def straight_line_action(self) -> Actions:
        """The reference controller, which reads the true state: the practical ceiling."""
        return ((self._goal - self._grasp) / _STRIDE).clip(-1, 1).astype(np.float32)

    def parts(self) -> Parts:
        return self._camera.parts()

    def close(self) -> None:
        self._camera.close()

    def _begin(self, seed: int, episode: int) -> None:
        self._camera.disturb(disturbance_of(self._scene, seed, episode))
        random = np.random.RandomState(start_seed(seed, episode))
        start, self._goal[:] = random.uniform(*_STARTS), random.uniform(*_GOALS)
        mujoco.mj_resetData(self._model, self._data)
        self._data.qpos[:], self._data.qvel[:] = self._home
        self._data.ctrl[:] = 1  # holds the gripper closed
        self._settle(start)
        self._success = False

    def _advance(self, control: NDArray[np.float64]) -> tuple[float, bool, bool]:
        low, high = _WORKSPACE
        outward = np.where(control < 0, self._grasp < low, self._grasp > high)
        move = _STRIDE * np.where(outward, 0, control)
        turn = self._hand.xquat + _POINTING_DOWN
        self._pull_hand(self._hand.xpos + np.append(move, 0), turn / np.linalg.norm(turn), 20)
        distance = float(np.linalg.norm(self._goal - self._grasp))
        if distance < _GOAL_RADIUS:
            self._success = True
            return 1.0, False, False
        return -3 * distance - 0.5 * float(control @ control), False, False

    def _draw(self) -> Frames:
        return self._camera.frame()

    def _info(self) -> dict[str, Any]:
        return {"is_success": self._success}

    def _settle(self, where: NDArray[np.float64]) -> None:
        self._data.joint("right_outer_knuckle_joint").qpos = 0.1
        self._data.joint("right_inner_knuckle_joint").qpos = -0.5
        self._pull_hand(np.append(where, _HAND_HEIGHT), _POINTING_DOWN, 200)

    def _pull_hand(self, position: NDArray[Any], quaternion: NDArray[Any], steps: int) -> None:
        self._data.mocap_pos[0], self._data.mocap_quat[0] = position, quaternion
        mujoco.mj_step(self._model, self._data, steps)
        mujoco.mj_forward(self._model, self._data)
