"""What every environment here shares: its settings, and the episode and action rules."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, field_validator, model_validator

from tstm.core.errors import UserError
from tstm.core.seeds import derive_seed
from tstm.core.settings import Settings
from tstm.core.types import Frames, Masks, Parts, States, camera_axis

MAX_SIZE = 512
WHOLE = (0.0, 0.0, 1.0, 1.0)
"""The crop that keeps everything."""
NO_MASKS = (
    'This environment has no true masks. Have its reset and step return info["mask"], '
    "or learn masks from motion with --labels motion."
)


class SceneUnavailable(UserError):
    """The task runs, but not in this scene."""


class EnvSettings(Settings):
    """How an environment is seen and stepped."""

    size: int = Field(default=84, ge=16, le=MAX_SIZE)
    """Side of the square frame in pixels, 16 to 512."""
    action_repeat: int | None = Field(default=None, ge=1)
    """Control steps for which an action is held. Default: the task's own. Training holds it for
    up to a thirtieth of a second in a MuJoCo environment of yours that observes no image."""
    episode_steps: int | None = Field(default=None, ge=1)
    """A shorter time limit, in agent steps. Default: the task's own."""
    cheap_render: bool = False
    """Train on coarser shapes and shadows, without reflections. Evaluation never does."""
    image_key: str | None = None
    """Your own environment: the entry of a Dict observation that holds the image."""
    frames_from: Literal["auto", "observation", "render"] = "auto"
    """Your own environment: where frames come from. auto renders if it observes no image."""
    layout: Literal["auto", "hwc", "chw"] = "auto"
    """Your own environment: whether its images have their channels last or first."""
    flip: bool = False
    """Your own environment: its frames and masks are upside down."""
    channel_order: Literal["rgb", "bgr"] = "rgb"
    """Your own environment: the order of the colours in its frames."""
    cameras: tuple[str, ...] = ()
    """Your own environment: images in its Dict observation or, if it observes none, cameras of
    its MuJoCo model. Default: its one image or view."""
    state: tuple[str, ...] = ()
    """Your own environment: entries of its observation that the policy reads as numbers. NAME.0:3
    is the first three of an entry, and 0:3 those of a plain vector."""
    crop: tuple[float, ...] = ()
    """Your own environment: the left, top, right and bottom of what is kept, as shares of the
    upright picture. Four numbers for all cameras, or four for each."""
    bodies: tuple[str, ...] = ()
    """Your own environment: the bodies, geoms and sites of its MuJoCo model that masks keep, each
    body with all that hangs on it. Default: what moves, and goals."""

    @field_validator("cameras", "state", "crop", "bodies", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        words = value.replace(",", " ").split() if isinstance(value, str) else value
        return () if words is None or (isinstance(words, list) and words == ["none"]) else words

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.cameras and self.image_key:
            raise ValueError("env.cameras takes the place of env.image_key, so drop that")
        if len(set(self.cameras)) < len(self.cameras):
            raise ValueError("env.cameras names a camera twice")
        if len(self.crop) not in (0, 4, 4 * self.camera_count) or not all(
            0 <= left < right <= 1 and 0 <= top < bottom <= 1
            for left, top, right, bottom in map(self.crop_of, range(self.camera_count))
        ):
            raise ValueError(
                "env.crop is left, top, right and bottom as shares from 0 to 1, such as "
                "0.25,0,0.75,1, once or for each camera"
            )
        return self

    @property
    def camera_count(self) -> int:
        return len(self.cameras) or 1

    def crop_of(self, camera: int) -> tuple[float, ...]:
        return self.crop[4 * camera : 4 * camera + 4] or self.crop or WHOLE


class PixelEnv(gym.Env):
    """Observes one new uint8 [size, size, 3] frame a step and takes actions in [-1, 1].

    With several cameras, a frame is [cameras, size, size, 3], and masks gain that axis too. With
    a `state_size`, `info["state"]` holds what `state` gives.

    `reset(seed=S, options={"episode": e})` starts the same episode whatever came before.
    `reset(seed=S)` is episode 1, and `reset()` the next one. A time limit only truncates.
    A subclass supplies `_begin`, `_advance`, `_draw` and, if it has masks, `mask` or `parts`.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 25}  # noqa: RUF012
    render_mode = "rgb_array"
    has_masks = False
    state_size = 0
    aspect = 1.0
    """Width over height of the first camera's picture, before it is cropped and made square."""
    blind = False
    """For play that looks at nothing: every step shows the episode's first frame."""

    def __init__(
        self,
        settings: EnvSettings,
        low: ArrayLike,
        high: ArrayLike,
        *,
        action_repeat: int,
        control_steps: int | None,
    ) -> None:
        """The last two are the task's own repeat and time limit, which settings override."""
        self.size, self.cameras = settings.size, settings.camera_count
        self.action_low = np.array(low, np.float32).ravel()
        self.action_high = np.array(high, np.float32).ravel()
        self.action_repeat = settings.action_repeat or action_repeat
        limits = [control_steps, (settings.episode_steps or 0) * self.action_repeat]
        self._control_steps = min(limit for limit in limits if limit)
        self.episode_steps = math.ceil(self._control_steps / self.action_repeat)
        own = action_repeat, control_steps
        self.changed_episodes = (self.action_repeat, self._control_steps) != own
        self.notes: list[str] = []
        """What must be said beside any result from this environment."""
        shape = (*camera_axis(self.cameras), self.size, self.size, 3)
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = gym.spaces.Box(-1, 1, self.action_low.shape, np.float32)
        self._seed: int | None = None
        self._episode = 0
        self._steps_left = 0
        self._played = 0
        """Control steps since the reset."""
        self._frame: Frames | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frames, dict[str, Any]]:
        seed = None if seed is None else int(seed)
        super().reset(seed=seed)
        if seed is not None:
            self._seed, self._episode = seed, 0
        elif self._seed is None:
            self._seed = int(self.np_random.integers(2**32))
        episode = int((options or {}).get("episode", self._episode + 1))
        if episode < 1:
            raise UserError(f"Episodes count from 1, so there is no episode {episode}.")
        self._episode, self._steps_left, self._played = episode, self._control_steps, 0
        self._begin(self._seed, episode)
        return self._observe(), self._report()

    def step(self, action: ArrayLike) -> tuple[Frames, float, bool, bool, dict[str, Any]]:
        if not self._steps_left:
            raise gym.error.ResetNeeded("No episode is running. Call reset() first.")
        control = self._in_own_units(action)
        total, terminated, truncated = 0.0, False, False
        for _ in range(self.action_repeat):
            reward, terminated, truncated = self._advance(control)
            total += reward
            self._steps_left -= 1
            self._played += 1
            truncated = truncated or not self._steps_left
            if terminated or truncated:
                self._steps_left = 0
                break
        return self._observe(), total, terminated, truncated, self._report()

    def render(self) -> Any:
        """The frame that was last observed, its cameras side by side."""
        return None if self._frame is None else np.hstack(list(self.by_camera(self._frame)))

    def by_camera(self, picture: NDArray[Any]) -> NDArray[Any]:
        """A frame or a mask, with an axis for the cameras even if there is only one."""
        return picture if self.cameras > 1 else picture[None]

    def state(self) -> States:
        """What the policy is told beside the frame, [state_size]."""
        raise NotImplementedError

    def time_a_step(self) -> float:
        """Simulated seconds of a control step, or 0 if a camera or a benchmark sets the pace.

        Reset afterwards.
        """
        return 0.0

    def mask(self) -> Masks:
        """The true mask [size, size] of the current state."""
        if type(self).parts is PixelEnv.parts:
            raise UserError(NO_MASKS)
        return self.parts() > 0

    def parts(self) -> Parts:
        """That mask, with a number for each part that stays the same in every episode."""
        return self.mask().astype(np.uint8)

    def _in_own_units(self, action: ArrayLike) -> NDArray[np.float64]:
        unit = np.asarray(action, np.float64).ravel()
        if unit.shape != self.action_low.shape or np.isnan(unit).any():
            raise UserError(f"An action is {self.action_low.size} numbers in [-1, 1], not {unit}.")
        low, high = self.action_low.astype(np.float64), self.action_high.astype(np.float64)
        scaled = (high + low) / 2 + unit * (high - low) / 2
        return np.minimum(np.maximum(scaled, low), high)

    def _report(self) -> dict[str, Any]:
        return self._info() | ({"state": self.state()} if self.state_size else {})

    def _observe(self) -> Frames:
        if self._frame is None or not (self.blind and self._played):
            self._frame = self._draw()
        return self._frame.copy()

    def _begin(self, seed: int, episode: int) -> None:
        """Go to the start of an episode."""
        raise NotImplementedError

    def _advance(self, control: NDArray[np.float64]) -> tuple[float, bool, bool]:
        """One control step, in the task's own units: reward, terminated, truncated."""
        raise NotImplementedError

    def _draw(self) -> Frames:
        """The current frame. Called once after each reset and each agent step."""
        raise NotImplementedError

    def _info(self) -> dict[str, Any]:
        return {}


def success_so_far(before: bool | None, info: Mapping[str, Any]) -> bool | None:
    """An episode succeeds if any step's `is_success` or `success` says so. None: none has said."""
    for key in ("is_success", "success"):
        with suppress(TypeError, ValueError, RuntimeError):  # no truth value, so no report
            if info.get(key) is not None and (flags := np.asarray(info[key], float)).size:
                return before or bool((flags >= 1).all())
    return before


def start_seed(seed: int, episode: int) -> int:
    """The seed of an episode's start state, the same in every scene."""
    return derive_seed(seed, "start", episode)
