"""A user's own Gymnasium environment as a PixelEnv, in its own scene or in a test scene."""

import sys
import weakref
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tstm.core.errors import UserError
from tstm.core.names import choose
from tstm.core.types import Frames, Parts, States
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
from tstm.envs.own.images import (
    ImageFormat,
    KeyPath,
    cropped,
    entry_name,
    find_image,
    images_in,
    leaves,
)
from tstm.envs.own.keying import Backdrop
from tstm.envs.own.state import StateFormat
from tstm.envs.scene_data import VIDEO_SCENES
from tstm.media.resize import resize, resize_parts

_VIDEO_TRIAL = 60
"""Steps over which a plain background must last. Some games zoom in from a plain first frame."""
_TALLEST = 2048
"""Pixels, of a picture that is drawn to be cropped."""


def needs_rendering(env: gym.Env, settings: EnvSettings) -> bool:
    if settings.frames_from != "auto":
        return settings.frames_from == "render"
    if settings.cameras:
        return not images_in(env.observation_space)
    return find_image(env.observation_space, settings.image_key) is None


@dataclass
class _Eye:
    """One camera. Its image is observed at `path`, drawn by tstm, or else rendered."""

    name: str | None
    crop: tuple[float, ...]
    path: KeyPath | None = None
    format: Any = None
    camera: Any = None
    """MuJoCo's, for masks and perhaps for frames."""
    backdrop: Backdrop | None = None


class OwnEnv(PixelEnv):
    """Reads one frame at once, and refuses what it cannot read.

    With `skipped`, episode e is the one that follows so many resets and e - 1 more, for an
    environment that has no other way to choose. A `borrowed` one is not closed.
    """

    literal_seeds = False
    """For playing a recording again: the seed of `reset` reaches the environment as it is."""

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
        names = settings.cameras or [settings.image_key]
        self._eyes = [_Eye(name, settings.crop_of(i)) for i, name in enumerate(names)]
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
        self._state = StateFormat(self._env.observation_space, settings.state)
        self.state_size = len(self.state())
        self._find_frames(settings)
        for eye in self._eyes:
            eye.format.check_contrast(self._image(eye))
        self._draw()
        self._find_masks(settings)
        if scene in VIDEO_SCENES:
            for eye in self._eyes:
                eye.backdrop = Backdrop(self._name, scene, data, self.size, self.has_masks)
            self.notes += self._backdrops[0].notes
            still, steps = np.zeros((1, len(self.action_low))), _VIDEO_TRIAL * (not self.has_masks)
            list(Driver(lambda: self, 0).play([1], lambda *_: still, steps))
            for backdrop in self._backdrops:
                backdrop.check()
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
    def fingerprint(self) -> bytes:
        """The last observation, which may tell two starts apart where their frames do not."""
        with suppress(Exception):  # it need not fit its space
            space = self._env.observation_space
            return np.asarray(gym.spaces.flatten(space, self._observation)).tobytes()
        return b""

    @property
    def unread(self) -> tuple[str, ...]:
        """The entries of its observation that are not its images."""
        paths = [eye.path for eye in self._eyes]
        entries = leaves(self._env.observation_space) if all(paths) else ()
        return tuple(entry_name(path) for path, _ in entries if path not in paths)

    @property
    def inner(self) -> gym.Env:
        return self._env

    @property
    def observed_entries(self) -> tuple[str, ...]:
        """Those that `read` needs. Empty if the frames do not come from observations."""
        paths = [eye.path for eye in self._eyes if eye.path is not None]
        return tuple(map(entry_name, paths + self._state.paths)) if paths else ()

    def read(
        self, observation: Any, info: Mapping[str, Any]
    ) -> tuple[Frames, States | None, Parts | None]:
        """A recorded moment's frame, state and parts, as far as it has them. Reset afterwards."""
        self._observation, self._latest_info = observation, info
        parts = self.parts() if self._masks_in_info and "mask" in info else None
        return self._draw(), self.state() if self.state_size else None, parts

    def step(self, action: ArrayLike) -> tuple[Frames, float, bool, bool, dict[str, Any]]:
        self._success = None
        result = super().step(action)
        for backdrop in self._backdrops if any(result[2:4]) else ():
            backdrop.check()
        return result

    def state(self) -> States:
        return self._state.read(self._observation)

    def parts(self) -> Parts:
        if not self.has_masks:
            raise UserError(NO_MASKS)
        return _joined([self._parts(eye) for eye in self._eyes])

    def close(self) -> None:
        for camera in self._cameras:
            camera.close()
        if not self._borrowed:
            if self._simulator:
                self._free_renderer()
            self._checked.close()

    @property
    def _cameras(self) -> list[Any]:
        return [eye.camera for eye in self._eyes if eye.camera]

    @property
    def _backdrops(self) -> list[Backdrop]:
        return [eye.backdrop for eye in self._eyes if eye.backdrop]

    def _find_frames(self, settings: EnvSettings) -> None:
        observed, self._camera_draws = self._env.observation_space, False
        if rendered := needs_rendering(self._env, settings):
            self._camera_draws = self._can_draw(settings)
        if self._camera_draws:
            self._open_cameras(settings, settings.cheap_render)
        for eye in self._eyes:
            if rendered:
                space = self._rendered_space(eye)
            elif found := find_image(
                observed, eye.name, "cameras" if settings.cameras else "image_key"
            ):
                eye.path, space = found
                eye.name = entry_name(eye.path)
            else:
                raise UserError(
                    f"{self._name} observes {observed}, which holds no image. "
                    "Set frames_from to render."
                )
            eye.format = ImageFormat(space, settings, eye.crop)

    def _can_draw(self, settings: EnvSettings) -> bool:
        if not (settings.cameras or self._simulator):
            return False
        if not _has_model(self._env):
            raise UserError(
                f"{self._name} has no camera '{self._eyes[0].name}': it observes "
                f"{self._env.observation_space}, and has no MuJoCo `model` and `data`. Have it "
                "observe a Dict of images, or leave out --env.cameras."
            )
        from tstm.envs.own.gym_mujoco import camera_names, renders_plainly

        for eye in self._eyes if settings.cameras else ():
            eye.name = choose(str(eye.name), camera_names(self._env.unwrapped), "MuJoCo camera")
        own_masks = "mask" in self._latest_info and not settings.bodies
        return bool(settings.cameras) or (renders_plainly(self._env) and not own_masks)

    def _rendered_space(self, eye: _Eye) -> gym.spaces.Box:
        if not self._camera_draws and self._env.render_mode != "rgb_array":
            raise UserError(
                f"{self._name} observes {self._env.observation_space} and has render_mode "
                f"{self._env.render_mode!r}, so there are no frames. Make it with "
                'render_mode="rgb_array", or have it observe an image.'
            )
        picture = self._image(eye)
        if picture.dtype != np.uint8 or picture.ndim < 2:
            raise UserError(
                f"{self._name} renders {picture.dtype} of shape {picture.shape}. "
                "Have render() return uint8 [H, W, 3]."
            )
        return gym.spaces.Box(0, 255, picture.shape, np.uint8)

    def _find_masks(self, settings: EnvSettings) -> None:
        given = "mask" in self._latest_info
        self._masks_in_info = given and not (self._camera_draws or settings.bodies)
        self.has_masks = self._masks_in_info or self._camera_draws
        if self._masks_in_info:
            self.mask()  # a wrong shape is refused now
        elif not self._camera_draws and _has_model(self._env):
            # The environment draws its own frames. Our masks fit only if it shows these views.
            self._open_cameras(settings, cheap=False)
            self.has_masks = all(eye.camera and self._same_view(eye) for eye in self._eyes)
        if settings.bodies and not self.has_masks:
            raise UserError(
                f"--env.bodies needs a MuJoCo model whose cameras show what {self._name} shows. "
                "Name each image as the model names its camera, in --env.cameras too, or return "
                'info["mask"].'
            )

    def _same_view(self, eye: _Eye) -> bool:
        frame, ours = self._frame_of(eye), cropped(eye.camera.frame(), eye.crop)
        ours = resize(ours, self.size, self.size).astype(np.float32)
        return bool(np.abs(ours - frame).mean() < 0.2 * np.abs(ours - ours.mean((0, 1))).mean())

    def _open_cameras(self, settings: EnvSettings, cheap: bool) -> None:
        """Those of the model that --env.cameras names, or else the view of its renderer."""
        if not (settings.cameras or self._simulator):
            return
        from tstm.envs.own.gym_mujoco import camera_names, named_parts, open_camera
        from tstm.envs.render.parts import task_parts

        simulator: Any = self._env.unwrapped
        places = []
        for episode in (3, 2, 1):
            self._begin(0, episode)
            places.append((simulator.data.geom_xpos.copy(), simulator.data.site_xpos.copy()))
        if settings.bodies:
            parts = named_parts(simulator.model, settings.bodies)
        else:
            parts = task_parts(simulator.model, *zip(*places, strict=True))
        for eye in self._eyes:
            name = str(eye.path[-1]) if eye.path else eye.name
            name = name if settings.cameras and name in camera_names(simulator) else None
            aspect = eye.format.sides[1] / eye.format.sides[0] if name and eye.format else None
            left, top, right, bottom = eye.crop
            size = min(round(self.size / min(right - left, bottom - top)), _TALLEST)
            if name or self._simulator:
                eye.camera = open_camera(simulator, name, size, aspect, cheap, parts)

    def _begin(self, seed: int, episode: int) -> None:
        self._claim_renderer()
        self._disturbance = disturbance_of(self._scene, seed, episode)
        for camera in self._cameras:
            camera.disturb(self._disturbance)
        due = 0 if self._skipped is None else self._skipped + episode
        for _ in range(max(due - self._resets, 1)):
            with self._disturbed():
                self._observation, self._latest_info = self._checked.reset(
                    seed if self.literal_seeds else start_seed(seed, episode)
                )
            self._resets += 1
        self._success = success_so_far(None, self._latest_info)
        for backdrop in self._backdrops:
            backdrop.start(episode)

    def _advance(self, control: NDArray[np.float64]) -> tuple[float, bool, bool]:
        self._claim_renderer()
        box = self._actions
        action = control.reshape(box.shape).astype(box.dtype).clip(box.low, box.high)
        with self._disturbed():
            self._observation, *outcome, self._latest_info = self._checked.step(action)
        self._success = success_so_far(self._success, self._latest_info)
        return outcome[0], bool(outcome[1]), bool(outcome[2])

    def _draw(self) -> Frames:
        return _joined([self._frame_of(eye) for eye in self._eyes])

    def _frame_of(self, eye: _Eye) -> Frames:
        frame = eye.format.frame(self._image(eye))
        if eye.backdrop is None:
            return frame
        return eye.backdrop.fill(frame, self._parts(eye) > 0 if self.has_masks else None)

    def _parts(self, eye: _Eye) -> Parts:
        if self._masks_in_info:
            return eye.format.parts(self._given_mask(eye))
        if self._camera_draws:
            return eye.format.parts(eye.camera.parts(), numbered=True)
        return resize_parts(cropped(eye.camera.parts(), eye.crop), self.size, self.size)

    def _given_mask(self, eye: _Eye) -> Any:
        if "mask" not in self._latest_info:
            raise UserError(f'{self._name} gave info["mask"] at reset but not at every step.')
        masks = self._latest_info["mask"]
        if not isinstance(masks, Mapping) and self.cameras == 1:
            return masks
        for key in (eye.name, *(eye.path or ())[-1:]) if isinstance(masks, Mapping) else ():
            if key in masks:
                return masks[key]
        found = f"has {list(masks)}" if isinstance(masks, Mapping) else "is no dict"
        raise UserError(
            f'info["mask"] of {self._name} {found}, and so no mask for the camera {eye.name!r}. '
            "Give a dict with one for each camera, under that camera's name."
        )

    def _image(self, eye: _Eye) -> NDArray[Any]:
        if self._camera_draws:
            image = eye.camera.frame()
        elif eye.path is None:
            with self._disturbed():
                image = self._checked.render()
        try:
            if eye.path is not None:
                image = reduce(getitem, eye.path, self._observation)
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


def _joined(pictures: list[NDArray[Any]]) -> NDArray[Any]:
    return np.stack(pictures) if pictures[1:] else pictures[0]


def _has_model(env: gym.Env) -> bool:
    """Whether it keeps MuJoCo's `model` and `data` under those names, as Gymnasium's own do."""
    mujoco, inner = sys.modules.get("mujoco"), env.unwrapped
    return mujoco is not None and all(
        isinstance(getattr(inner, name, None), kind)
        for name, kind in (("model", mujoco.MjModel), ("data", mujoco.MjData))
    )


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
