"""A user's own Gymnasium environment as a PixelEnv, in its own scene or before a video."""

import sys
import weakref
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from tstm.core.errors import UserError
from tstm.core.types import Frames, Masks
from tstm.envs.base import EnvSettings, PixelEnv, SceneUnavailable, start_seed
from tstm.envs.images import ImageFormat, find_image, resize, resize_mask
from tstm.envs.videos import VIDEO_SCENES, VideoBackground

_KEY_TOLERANCE = 12
"""Levels of 255 by which a pixel may differ from the plain background and still be part of it."""


def needs_rendering(env: gym.Env, settings: EnvSettings) -> bool:
    if settings.frames_from != "auto":
        return settings.frames_from == "render"
    return find_image(env.observation_space, settings.image_key) is None


class OwnEnv(PixelEnv):
    """Checks `env` once, with a trial reset, and refuses what it cannot read."""

    def __init__(
        self, env: gym.Env, name: str, scene: str, settings: EnvSettings, data: Path | None
    ) -> None:
        self._env, self._name = env, name
        self._actions = actions = _action_box(env, name)
        limit = _time_limit(env)
        if limit is None and settings.episode_steps is None:
            raise UserError(
                f"{name} declares no time limit. Set episode_steps to the length of an episode, "
                "or register the environment with max_episode_steps."
            )
        super().__init__(settings, actions.low, actions.high, action_repeat=1, control_steps=limit)
        self._simulator = env.unwrapped if _is_mujoco(env) else None
        if self._simulator:
            from tstm.envs.gym_mujoco import free_renderer

            self._free_renderer = weakref.finalize(self, free_renderer, self._simulator)
            self._free_renderer.atexit = False
        self._camera: Any = None
        self._video: VideoBackground | None = None
        self._key_colour: NDArray[np.int16] | None = None
        self._begin(0, 1)
        self._find_frames(settings)
        first = self._draw()
        self._find_masks(first)
        if scene in VIDEO_SCENES:
            self._set_up_video(scene, data, first)

    @property
    def simulation(self) -> object:
        return self._env.unwrapped

    def mask(self) -> Masks:
        if not self.has_masks:
            return super().mask()
        if self._masks_in_info:
            if "mask" not in self._latest_info:
                raise UserError(f'{self._name} gave info["mask"] at reset but not at every step.')
            return self._format.mask(self._latest_info["mask"])
        if self._camera_draws:
            return self._format.mask(self._camera.mask())
        return resize_mask(self._camera.mask(), self.size, self.size)

    def close(self) -> None:
        if self._camera:
            self._camera.close()
        if self._simulator:
            self._free_renderer()
        self._env.close()

    def _find_frames(self, settings: EnvSettings) -> None:
        self._path, self._camera_draws = None, False
        if not needs_rendering(self._env, settings):
            found = find_image(self._env.observation_space, settings.image_key)
            if found is None:
                raise UserError(
                    f"{self._name} observes {self._env.observation_space}, which holds no image. "
                    "Set frames_from to render."
                )
            self._path, space = found
        else:
            if self._simulator and "mask" not in self._latest_info:
                from tstm.envs.gym_mujoco import open_camera, renders_plainly

                if renders_plainly(self._env):
                    self._camera = open_camera(self._simulator, self.size, settings.cheap_render)
                    self._camera_draws = True
            space = self._rendered_space()
        self._format = ImageFormat(space, settings)

    def _rendered_space(self) -> gym.spaces.Box:
        if not self._camera_draws and self._env.render_mode != "rgb_array":
            raise UserError(
                f"{self._name} observes {self._env.observation_space} and has render_mode "
                f"{self._env.render_mode!r}, so there are no frames. Make it with "
                'render_mode="rgb_array", or have it observe an image.'
            )
        picture = np.asarray(self._image())
        if picture.dtype != np.uint8 or picture.ndim < 2:
            raise UserError(
                f"{self._name} renders {picture.dtype} of shape {picture.shape}. "
                "Have render() return uint8 [H, W, 3]."
            )
        return gym.spaces.Box(0, 255, picture.shape, np.uint8)

    def _find_masks(self, frame: Frames) -> None:
        self._masks_in_info = "mask" in self._latest_info
        self.has_masks = self._masks_in_info or self._camera_draws
        if self._masks_in_info:
            self.mask()  # a wrong shape is refused now
        elif self._simulator and not self._camera_draws:
            from tstm.envs.gym_mujoco import open_camera

            # The environment draws its own frames. Our masks fit only if it shows this view.
            self._camera = open_camera(self._simulator, self.size, cheap=False)
            ours = resize(self._camera.frame(), self.size, self.size).astype(np.float32)
            contrast = np.abs(ours - ours.mean((0, 1))).mean()
            self.has_masks = bool(np.abs(ours - frame).mean() < 0.2 * contrast)

    def _set_up_video(self, scene: str, data: Path | None, frame: Frames) -> None:
        self._video = VideoBackground(scene, data, self.size)
        how = "using the true mask"
        if not self.has_masks:
            how = "by keying out its plain colour"
            self._key_colour = np.median(frame, axis=(0, 1)).astype(np.int16)
            if self._background(frame).mean() < 0.5:
                raise SceneUnavailable(
                    f"{scene} cannot replace the background of {self._name}, which has neither "
                    'masks nor one plain background colour. Have it return info["mask"].'
                )
        self.notes += [*self._video.notes, f"{scene} replaced the background {how}."]

    def _background(self, frame: Frames) -> Masks:
        if self._key_colour is None:
            return ~self.mask()
        return np.abs(frame - self._key_colour).max(-1) <= _KEY_TOLERANCE

    def _begin(self, seed: int, episode: int) -> None:
        self._claim_renderer()
        self._observation, self._latest_info = self._env.reset(seed=start_seed(seed, episode))
        if self._video:
            self._video.start(episode)

    def _advance(self, control: NDArray[np.float64]) -> tuple[float, bool, bool]:
        self._claim_renderer()
        box = self._actions
        action = control.reshape(box.shape).astype(box.dtype).clip(box.low, box.high)
        self._observation, reward, terminated, truncated, self._latest_info = self._env.step(action)
        total = float(np.asarray(reward).item())
        if not np.isfinite(total):
            raise UserError(f"{self._name} gave the reward {total}. Rewards must be finite.")
        return total, bool(terminated), bool(truncated)

    def _draw(self) -> Frames:
        frame = self._format.frame(self._image())
        return self._video.fill(frame, self._background(frame)) if self._video else frame

    def _image(self) -> Any:
        if self._path is None:
            return self._camera.frame() if self._camera_draws else self._env.render()
        image = self._observation
        for key in self._path:
            image = image[key]
        return image

    def _info(self) -> dict[str, Any]:
        return {key: bool(value) for key, value in self._latest_info.items() if key == "is_success"}

    def _claim_renderer(self) -> None:
        if self._simulator:
            from tstm.envs.gym_mujoco import make_renderer_current

            make_renderer_current(self._simulator)


def _is_mujoco(env: gym.Env) -> bool:
    module = sys.modules.get("gymnasium.envs.mujoco.mujoco_env")  # loaded, if env is one
    return module is not None and isinstance(env.unwrapped, module.MujocoEnv)


def _action_box(env: gym.Env, name: str) -> gym.spaces.Box:
    space = env.action_space
    if not isinstance(space, gym.spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        raise UserError(
            f"{name} takes actions from {space}, but tstm needs continuous ones: a Box of floats."
        )
    if not (np.maximum(np.abs(space.low), np.abs(space.high)) < 1e9).all():
        raise UserError(
            f"{name} has unbounded actions, {space}. Give its action space the real limits."
        )
    return space


def _time_limit(env: gym.Env) -> int | None:
    """In the environment's own steps."""
    layer, limits = env, [getattr(env.unwrapped.spec, "max_episode_steps", None)]
    while isinstance(layer, gym.Wrapper):
        if isinstance(layer, gym.wrappers.TimeLimit):
            limits.append(layer._max_episode_steps)
        layer = layer.env
    return min(filter(None, limits), default=None)
