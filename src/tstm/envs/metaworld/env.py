"""One of Meta-World's tasks, with the package's own physics, reward, success and expert."""

import warnings
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.policies import ENV_POLICY_MAP
from numpy.typing import NDArray

from tstm.core.seeds import derive_seed
from tstm.core.types import Actions, Frames, Parts
from tstm.envs.base import EnvSettings, PixelEnv, start_seed
from tstm.envs.disturbances import disturbance_of
from tstm.envs.metaworld.clutter import scatter
from tstm.envs.metaworld.model import CAMERA, GEOM, View, build_model, task_parts
from tstm.envs.render.camera import Camera, fixed_view
from tstm.envs.scene_data import VIDEO_SCENES
from tstm.envs.videos import VideoBackground

_VIEW: View = (133, -32, 42, 1.15, (0.02, 0.7, 0.1))


class MetaWorldEnv(PixelEnv):
    """An action moves the hand by up to 1 cm a control step along x, y and z, and closes it.

    `info["is_success"]` says whether any step of this episode has succeeded.
    """

    has_masks, state_size = True, 4

    def __init__(self, task: str, scene: str, settings: EnvSettings, data: Path | None) -> None:
        self._video = VideoBackground(scene, data, settings.size) if scene in VIDEO_SCENES else None
        name = f"{task.replace('_', '-')}-v3"
        self._env = env = ALL_V3_ENVIRONMENTS[name]()
        self._expert = ENV_POLICY_MAP[name]()
        # A new goal at each reset, where the package's benchmarks repeat fifty. The expert sees it.
        env.seeded_rand_vec = env._set_task_called = True
        env._freeze_rand_vec = env._partially_observable = False
        del env.sawyer_observation_space
        super().__init__(
            settings, [-1] * 4, [1] * 4, action_repeat=2, control_steps=env.max_path_length
        )
        self.notes += self._video.notes if self._video else []
        self._truth, self._success = np.zeros(env.observation_space.shape), False
        self._scene, cheap = scene, settings.cheap_render
        self._model = model = build_model(env.fullpath, _VIEW, cheap, scene == "clutter")
        self._data, self._parts = mujoco.MjData(model), task_parts(model)
        self._scenery = [i for i in range(model.ngeom) if (GEOM, i) not in self._parts]
        if self._video:
            model.geom_matid[self._scenery] = model.material("screen").id
            model.geom("floor").size = 40  # one tile, up to the frame's upper edge
        self._follow()
        view = fixed_view(model.camera(CAMERA).id)
        self._camera = Camera(
            model, self._data, view, self.size, cheap=cheap, sift=not cheap, parts=self._parts
        )

    def state(self) -> NDArray[np.float32]:
        """The hand's x, y and z in metres, and its opening from 0 to 1."""
        return self._truth[:4].astype(np.float32)

    def expert_action(self) -> Actions:
        """Meta-World's script for this task, which reads where the objects and the goal are."""
        with warnings.catch_warnings(action="ignore"):  # that the action will be clipped
            action = self._expert.get_action(self._truth.copy())
        return np.clip(action, -1, 1).astype(np.float32)

    def parts(self) -> Parts:
        self._follow()
        return self._camera.parts()

    def close(self) -> None:
        self._camera.close()
        self._env.close()

    def _begin(self, seed: int, episode: int) -> None:
        self._env.np_random = np.random.default_rng(start_seed(seed, episode))
        self._truth, self._success = self._env.reset()[0], False
        self._camera.disturb(disturbance_of(self._scene, seed, episode))
        if self._video:
            self._video.start(episode)
        if self._scene == "clutter":
            self._follow()
            random = np.random.default_rng(derive_seed(seed, "clutter", episode))
            scatter(self._model, self._data, self._parts, random)

    def _advance(self, control: NDArray[np.float64]) -> tuple[float, bool, bool]:
        self._truth, reward, _, _, info = self._env.step(control)
        self._success = self._success or bool(info["success"])
        return float(reward), False, False

    def _draw(self) -> Frames:
        self._follow()
        if not self._video:
            return self._camera.frame()
        # The scenery in black and in white says how much of it shows at edges and through glass.
        dark, light = (self._with_scenery(level) for level in (0, 1))
        shown = (light.astype(np.float32) - dark) / 255
        return np.rint(dark + shown * self._video.next_picture()).clip(0, 255).astype(np.uint8)

    def _info(self) -> dict[str, Any]:
        return {"is_success": self._success}

    def _with_scenery(self, level: float) -> Frames:
        self._model.geom_rgba[self._scenery, :3] = level
        return self._camera.frame()

    def _follow(self) -> None:
        """Put what is drawn where the simulation has it. A reset moves bodies in the model."""
        simulated = self._env.model
        self._model.body_pos[: simulated.nbody] = simulated.body_pos
        self._model.site_pos[:], self._data.qpos[:] = simulated.site_pos, self._env.data.qpos
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_camlight(self._model, self._data)
