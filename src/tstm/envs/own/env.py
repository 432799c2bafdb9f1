"""A user's own Gymnasium environment as a PixelEnv, in its own scene or in a test scene."""

import sys
import weakref
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tstm.core.errors import UserError
from tstm.core.types import Frames, Parts
from tstm.envs.base import (
    NO_MASKS,
    EnvSettings,
    PixelEnv,
    SceneUnavailable,
    start_seed,
    success_so_far,
)
from tstm.envs.disturbances import DISTURBED_SCENES, Disturbance, disturbance_of
from tstm.envs.driver import Driver
from tstm.envs.own.contract import Checked
from tstm.envs.own.images import ImageFormat, entry_name, find_image, leaves
from tstm.envs.own.keying import Backdrop
from tstm.envs.scene_data import VIDEO_SCENES
from tstm.media.resize import resize, resize_parts

_VIDEO_TRIAL = 60
"""Steps over which a plain background must last. Some games zoom in from a plain first frame."""


def needs_rendering(env: gym.Env, settings: EnvSettings) -> bool:
    if settings.frames_from != "auto":
        return settings.frames_from == "render"
    return find_image(env.observation_space, settings.image_key) is None


class OwnEnv(PixelEnv):
    """Reads one frame at once, and refuses what it cannot read.

    With `skipped`, episode e is the one that follows so many resets and e - 1 more, for an
    environment that has no other way to choose. A `borrowed` one is not closed.
    """

    def __init__(
        self,
        checked: Checked,
        scene: str,
        settings: EnvSettings,
        data: Path | None,
        *,
        skipped: int | None = None,
        borrowed: bool = False,
    ) -> None:
        self._checked, self._env, self._name = checked, checked.env, checked.name
        self._skipped: int | None = None
        self._resets, self._borrowed = 0, borrowed
        self._simulator = self._env.unwrapped if _is_mujoco(self._env) else None
        if self._simulator and not borrowed:
            from tstm.envs.own.gym_mujoco import free_renderer

            self._free_renderer = weakref.finalize(self, free_renderer, self._simulator)
            self._free_renderer.atexit = False
        self._camera: Any = None
        self._backdrop: Backdrop | None = None
        self._scene, self._reached = "train", False
        self._disturbance: Disturbance | None = None
        self._success: bool | None = None
        try:
            self._set_up(scene, settings, data)
        except BaseException:
            with suppress(UserError):
                self.close()
            raise
        self._skipped = skipped

    def _set_up(self, scene: str, settings: EnvSettings, data: Path | None) -> None:
        self._actions = actions = _action_box(self._env, self._name)
        limit = _time_limit(self._env)
        if limit is None and settings.episode_steps is None:
            raise UserError(
                f"{self._name} declares no time limit. Set episode_steps to the length of an "
                "episode, or register the environment with max_episode_steps."
            )
        super().__init__(settings, actions.low, actions.high, action_repeat=1, control_steps=limit)
        self._begin(0, 1)
        self._find_frames(settings)
        self._format.check_contrast(self._image())
        self._find_masks(self._draw())
        if scene in VIDEO_SCENES:
            self._backdrop = Backdrop(self._name, scene, data, self.size, self.has_masks)
            self.notes += self._backdrop.notes
            still, steps = np.zeros((1, len(self.action_low))), _VIDEO_TRIAL * (not self.has_masks)
            list(Driver(lambda: self, 0).play([1], lambda _: still, steps))
            self._backdrop.check()
            self._seed, self._episode, self._steps_left = None, 0, 0
            self._np_random = None
        if scene in DISTURBED_SCENES:
            self._scene = scene
            self._begin(0, 1)
            self._draw()
            if not (self._camera_draws or self._reached):
                raise SceneUnavailable(
                    f"The scene {scene} needs frames that MuJoCo draws in this process, and those "
                    f"of {self._name} are not. Score a changed copy of it with --task."
                )

    @property
    def state(self) -> bytes:
        """The last observation, which may tell two starts apart where their frames do not."""
        with suppress(Exception):  # it need not fit its space
            space = self._env.observation_space
            return np.asarray(gym.spaces.flatten(space, self._observation)).tobytes()
        return b""

    @property
    def unread(self) -> tuple[str, ...]:
        """The entries of its observation that are not the image."""
        entries = leaves(self._env.observation_space) if self._path else ()
        return tuple(entry_name(path) for path, _ in entries if path != self._path)

    def step(self, action: ArrayLike) -> tuple[Frames, float, bool, bool, dict[str, Any]]:
        self._success = None
        result = super().step(action)
        if self._backdrop and any(result[2:4]):
            self._backdrop.check()
        return result

    def parts(self) -> Parts:
        if not self.has_masks:
            raise UserError(NO_MASKS)
        if self._masks_in_info:
            if "mask" not in self._latest_info:
                raise UserError(f'{self._name} gave info["mask"] at reset but not at every step.')
            return self._format.parts(self._latest_info["mask"])
        if self._camera_draws:
            return self._format.parts(self._camera.parts(), numbered=True)
        return resize_parts(self._camera.parts(), self.size, self.size)

    def close(self) -> None:
        if self._camera:
            self._camera.close()
        if not self._borrowed:
            if self._simulator:
                self._free_renderer()
            self._checked.close()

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
                from tstm.envs.own.gym_mujoco import renders_plainly

                if renders_plainly(self._env):
                    self._open_camera(settings.cheap_render)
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
        picture = self._image()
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
            # The environment draws its own frames. Our masks fit only if it shows this view.
            self._open_camera(cheap=False)
            frame = self._draw()
            ours = resize(self._camera.frame(), self.size, self.size).astype(np.float32)
            contrast = np.abs(ours - ours.mean((0, 1))).mean()
            self.has_masks = bool(np.abs(ours - frame).mean() < 0.2 * contrast)

    def _open_camera(self, cheap: bool) -> None:
        from tstm.envs.own.gym_mujoco import open_camera
        from tstm.envs.render.parts import task_parts

        simulator: Any = self._simulator
        places = []
        for episode in (3, 2, 1):
            self._begin(0, episode)
            places.append((simulator.data.geom_xpos.copy(), simulator.data.site_xpos.copy()))
        parts = task_parts(simulator.model, *zip(*places, strict=True))
        self._camera = open_camera(simulator, self.size, cheap, parts)

    def _begin(self, seed: int, episode: int) -> None:
        self._claim_renderer()
        self._disturbance = disturbance_of(self._scene, seed, episode)
        if self._camera:
            self._camera.disturb(self._disturbance)
        due = 0 if self._skipped is None else self._skipped + episode
        for _ in range(max(due - self._resets, 1)):
            with self._disturbed():
                self._observation, self._latest_info = self._checked.reset(
                    start_seed(seed, episode)
                )
            self._resets += 1
        self._success = success_so_far(None, self._latest_info)
        if self._backdrop:
            self._backdrop.start(episode)

    def _advance(self, control: NDArray[np.float64]) -> tuple[float, bool, bool]:
        self._claim_renderer()
        box = self._actions
        action = control.reshape(box.shape).astype(box.dtype).clip(box.low, box.high)
        with self._disturbed():
            self._observation, *outcome, self._latest_info = self._checked.step(action)
        self._success = success_so_far(self._success, self._latest_info)
        return outcome[0], bool(outcome[1]), bool(outcome[2])

    def _draw(self) -> Frames:
        frame = self._format.frame(self._image())
        if self._backdrop is None:
            return frame
        return self._backdrop.fill(frame, self.mask() if self.has_masks else None)

    def _image(self) -> NDArray[Any]:
        if self._camera_draws:
            image = self._camera.frame()
        elif self._path is None:
            with self._disturbed():
                image = self._checked.render()
        try:
            if self._path is not None:
                image = reduce(getitem, self._path, self._observation)
            return np.asarray(image)
        except (LookupError, TypeError, ValueError, RuntimeError) as error:
            raise UserError(
                f"The image of {self._name} cannot be read ({type(error).__name__}: {error}). Have "
                f"it give numpy arrays that fit its space, {self._env.observation_space}."
            ) from error

    def _info(self) -> dict[str, Any]:
        return {} if self._success is None else {"is_success": self._success}

    def _disturbed(self) -> AbstractContextManager[None]:
        """For a call in which the environment may draw with a renderer of its own."""
        if self._disturbance is None or "mujoco" not in sys.modules:
            return nullcontext()
        from tstm.envs.render.disturb import disturbing

        return disturbing(self._disturbance, lambda: setattr(self, "_reached", True))

    def _claim_renderer(self) -> None:
        if self._simulator:
            from tstm.envs.own.gym_mujoco import make_renderer_current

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
