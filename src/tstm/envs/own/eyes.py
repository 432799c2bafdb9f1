"""The frames and true masks of a user's environment, from each of its cameras."""

import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from tstm.core.errors import UserError
from tstm.core.names import choose
from tstm.core.types import Frames, Parts
from tstm.envs.base import (
    EnvSettings,
)
from tstm.envs.disturbances import Disturbance
from tstm.envs.own.contract import Checked
from tstm.envs.own.images import (
    ImageFormat,
    KeyPath,
    cropped,
    entry_name,
    find_image,
    images_in,
)
from tstm.envs.own.keying import Backdrop
from tstm.media.resize import resize, resize_parts

Begin = Callable[[int], None]
"""Resets the environment to that episode."""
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


class Eyes:
    """Whoever steps the environment keeps `observation` and `info` up to date."""

    observation: Any
    info: Mapping[str, Any]
    has_masks = False

    def __init__(self, checked: Checked, settings: EnvSettings, simulator: Any) -> None:
        self._checked, self._env, self._name = checked, checked.env, checked.name
        self._simulator, self._size = simulator, settings.size
        names = settings.cameras or [settings.image_key]
        self._eyes = [_Eye(name, settings.crop_of(i)) for i, name in enumerate(names)]
        self._disturbance: Disturbance | None = None
        self._reached = False

    def open(self, settings: EnvSettings, begin: Begin) -> None:
        """Find where frames and masks come from. Call it after a reset."""
        self._find_frames(settings, begin)
        for eye in self._eyes:
            eye.format.check_contrast(self._image(eye))
        self.frame()
        self._find_masks(settings, begin)

    def show_videos(self, scene: str, data: Path | None) -> None:
        for eye in self._eyes:
            eye.backdrop = Backdrop(self._name, scene, data, self._size, self.has_masks)

    def disturb(self, disturbance: Disturbance | None) -> None:
        self._disturbance = disturbance
        for camera in self._cameras:
            camera.disturb(disturbance)

    def frame(self) -> Frames:
        return _joined([self._frame_of(eye) for eye in self._eyes])

    def parts(self) -> Parts:
        return _joined([self._parts(eye) for eye in self._eyes])

    def given_parts(self) -> Parts | None:
        return self.parts() if self._masks_in_info and "mask" in self.info else None

    def close(self) -> None:
        for camera in self._cameras:
            camera.close()

    @property
    def shows_disturbance(self) -> bool:
        return self._camera_draws or self._reached

    @property
    def aspect(self) -> float:
        height, width = self._eyes[0].format.sides
        return width / height

    @property
    def paths(self) -> list[KeyPath | None]:
        return [eye.path for eye in self._eyes]

    @property
    def _cameras(self) -> list[Any]:
        return [eye.camera for eye in self._eyes if eye.camera]

    @property
    def backdrops(self) -> list[Backdrop]:
        return [eye.backdrop for eye in self._eyes if eye.backdrop]

    def _find_frames(self, settings: EnvSettings, begin: Begin) -> None:
        observed, self._camera_draws = self._env.observation_space, False
        if rendered := needs_rendering(self._env, settings):
            self._camera_draws = self._can_draw(settings)
        if self._camera_draws:
            self._open_cameras(settings, begin, settings.cheap_render)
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
        own_masks = "mask" in self.info and not settings.bodies
        return bool(settings.cameras) or (renders_plainly(self._env) and not own_masks)

    def _rendered_space(self, eye: _Eye) -> gym.spaces.Box:
        if not self._camera_draws and self._env.render_mode != "rgb_array":
            drawn = " Or name its MuJoCo cameras with --env.cameras." * _has_model(self._env)
            raise UserError(
                f"{self._name} observes {self._env.observation_space} and has render_mode "
                f"{self._env.render_mode!r}, so there are no frames. Make it with "
                f'render_mode="rgb_array", or have it observe an image.{drawn}'
            )
        picture = self._image(eye)
        if picture.dtype != np.uint8 or picture.ndim < 2:
            raise UserError(
                f"{self._name} renders {picture.dtype} of shape {picture.shape}. "
                "Have render() return uint8 [H, W, 3]."
            )
        return gym.spaces.Box(0, 255, picture.shape, np.uint8)

    def _find_masks(self, settings: EnvSettings, begin: Begin) -> None:
        given = "mask" in self.info
        self._masks_in_info = given and not (self._camera_draws or settings.bodies)
        self.has_masks = self._masks_in_info or self._camera_draws
        if self._masks_in_info:
            self.parts()  # a wrong shape is refused now
        elif not self._camera_draws and _has_model(self._env):
            # The environment draws its own frames. Our masks fit only if it shows these views.
            self._open_cameras(settings, begin, cheap=False)
            self.has_masks = all(eye.camera and self._same_view(eye) for eye in self._eyes)
        if settings.bodies and not self.has_masks:
            raise UserError(
                f"--env.bodies needs a MuJoCo model whose cameras show what {self._name} shows. "
                "Name each image as the model names its camera, in --env.cameras too, or return "
                'info["mask"].'
            )

    def _same_view(self, eye: _Eye) -> bool:
        frame, ours = self._frame_of(eye), cropped(eye.camera.frame(), eye.crop)
        ours = resize(ours, self._size, self._size).astype(np.float32)
        return bool(np.abs(ours - frame).mean() < 0.2 * np.abs(ours - ours.mean((0, 1))).mean())

    def _open_cameras(self, settings: EnvSettings, begin: Begin, cheap: bool) -> None:
        """Those of the model that --env.cameras names, or else the view of its renderer."""
        if not (settings.cameras or self._simulator):
            return
        from tstm.envs.own.gym_mujoco import camera_names, named_parts, open_camera
        from tstm.envs.render.parts import task_parts

        simulator: Any = self._env.unwrapped
        places = []
        for episode in (3, 2, 1):
            begin(episode)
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
            size = min(round(self._size / min(right - left, bottom - top)), _TALLEST)
            if name or self._simulator:
                eye.camera = open_camera(simulator, name, size, aspect, cheap, parts)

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
        return resize_parts(cropped(eye.camera.parts(), eye.crop), self._size, self._size)

    def _given_mask(self, eye: _Eye) -> Any:
        if "mask" not in self.info:
            raise UserError(f'{self._name} gave info["mask"] at reset but not at every step.')
        masks = self.info["mask"]
        if not isinstance(masks, Mapping) and len(self._eyes) == 1:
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
            with self.disturbed():
                image = self._checked.render()
        try:
            if eye.path is not None:
                image = reduce(getitem, eye.path, self.observation)
            return np.asarray(image)
        except (LookupError, TypeError, ValueError, RuntimeError) as error:
            raise UserError(
                f"The image of {self._name} cannot be read ({type(error).__name__}: {error}). Have "
                f"it give numpy arrays that fit its space, {self._env.observation_space}."
            ) from error

    def disturbed(self) -> AbstractContextManager[None]:
        """For a call in which the environment may draw with a renderer of its own."""
        if self._disturbance is None or "mujoco" not in sys.modules:
            return nullcontext()
        from tstm.envs.render.disturb import disturbing

        return disturbing(self._disturbance, lambda: setattr(self, "_reached", True))


def _joined(pictures: list[NDArray[Any]]) -> NDArray[Any]:
    return np.stack(pictures) if pictures[1:] else pictures[0]


def _has_model(env: gym.Env) -> bool:
    """Whether it keeps MuJoCo's `model` and `data` under those names, as Gymnasium's own do."""
    mujoco, inner = sys.modules.get("mujoco"), env.unwrapped
    return mujoco is not None and all(
        isinstance(getattr(inner, name, None), kind)
        for name, kind in (("model", mujoco.MjModel), ("data", mujoco.MjData))
    )
