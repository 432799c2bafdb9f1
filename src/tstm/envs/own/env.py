"""A user's own Gymnasium environment as a PixelEnv, in its own scene or in a test scene."""

import sys
import weakref
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tstm.core.errors import UserError
from tstm.core.types import Frames, Parts, States
from tstm.envs.base import (
    NO_MASKS,
    EnvSettings,
    PixelEnv,
    SceneUnavailable,
    start_seed,
    success_so_far,
)
from tstm.envs.disturbances import DISTURBED_SCENES, disturbance_of
from tstm.envs.driver import Driver
from tstm.envs.own.contract import Checked
from tstm.envs.own.eyes import Eyes
from tstm.envs.own.images import (
    entry_name,
    images_in,
    leaves,
)
from tstm.envs.own.state import StateFormat
from tstm.envs.scene_data import VIDEO_SCENES

_VIDEO_TRIAL = 60
"""Steps over which a plain background must last. Some games zoom in from a plain first frame."""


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
        self._simulator: Any = self._env.unwrapped if _is_mujoco(self._env) else None
        if self._simulator and not borrowed:
            from tstm.envs.own.gym_mujoco import free_renderer

            self._free_renderer = weakref.finalize(self, free_renderer, self._simulator)
            self._free_renderer.atexit = False
        self._eyes, self._scene = Eyes(checked, settings, self._simulator), "train"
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
        self._eyes.open(settings, partial(self._begin, 0))
        self.has_masks, self.aspect = self._eyes.has_masks, self._eyes.aspect
        if scene in VIDEO_SCENES:
            self._eyes.show_videos(scene, data)
            self.notes += self._eyes.backdrops[0].notes
            still, steps = np.zeros((1, len(self.action_low))), _VIDEO_TRIAL * (not self.has_masks)
            list(Driver(lambda: self, 0).play([1], lambda *_: still, steps))
            for backdrop in self._eyes.backdrops:
                backdrop.check()
            self._seed, self._episode, self._steps_left = None, 0, 0
            self._np_random = None
        if scene in DISTURBED_SCENES:
            self._scene = scene
            self._begin(0, 1)
            self._draw()
            if not self._eyes.shows_disturbance:
                raise SceneUnavailable(
                    f"The scene {scene} needs frames that MuJoCo draws in this process, and those "
                    f"of {self._name} are not. Score a changed copy of it with --task."
                )

    @property
    def fingerprint(self) -> bytes:
        """The last observation, which may tell two starts apart where their frames do not."""
        with suppress(Exception):  # it need not fit its space
            space = self._env.observation_space
            return np.asarray(gym.spaces.flatten(space, self._eyes.observation)).tobytes()
        return b""

    @property
    def unread(self) -> tuple[str, ...]:
        """The entries of its observation that are not its images."""
        paths = self._eyes.paths
        entries = leaves(self._env.observation_space) if all(paths) else ()
        return tuple(entry_name(path) for path, _ in entries if path not in paths)

    @property
    def inner(self) -> gym.Env:
        return self._env

    @property
    def observed_entries(self) -> tuple[str, ...]:
        """Those that `read` needs. Empty if the frames do not come from observations."""
        paths = [path for path in self._eyes.paths if path is not None]
        return tuple(map(entry_name, paths + self._state.paths)) if paths else ()

    def read(
        self, observation: Any, info: Mapping[str, Any]
    ) -> tuple[Frames, States | None, Parts | None]:
        """A recorded moment's frame, state and parts, as far as it has them. Reset afterwards."""
        self._eyes.observation, self._eyes.info = observation, info
        parts = self._eyes.given_parts()
        return self._draw(), self.state() if self.state_size else None, parts

    def step(self, action: ArrayLike) -> tuple[Frames, float, bool, bool, dict[str, Any]]:
        self._success = None
        result = super().step(action)
        for backdrop in self._eyes.backdrops if any(result[2:4]) else ():
            backdrop.check()
        return result

    def state(self) -> States:
        return self._state.read(self._eyes.observation)

    def time_a_step(self) -> float:
        if not self._simulator or images_in(self._env.observation_space):
            return 0.0
        before = self._simulator.data.time  # its `dt` knows nothing of a wrapper that skips frames
        self._advance(np.zeros(len(self.action_low)))
        return max(self._simulator.data.time - before, 0.0)

    def parts(self) -> Parts:
        if not self.has_masks:
            raise UserError(NO_MASKS)
        return self._eyes.parts()

    def close(self) -> None:
        self._eyes.close()
        if not self._borrowed:
            if self._simulator:
                self._free_renderer()
            self._checked.close()

    def _begin(self, seed: int, episode: int) -> None:
        self._claim_renderer()
        self._eyes.disturb(disturbance_of(self._scene, seed, episode))
        due = 0 if self._skipped is None else self._skipped + episode
        for _ in range(max(due - self._resets, 1)):
            with self._eyes.disturbed():
                self._eyes.observation, self._eyes.info = self._checked.reset(
                    seed if self.literal_seeds else start_seed(seed, episode)
                )
            self._resets += 1
        self._success = success_so_far(None, self._eyes.info)
        for backdrop in self._eyes.backdrops:
            backdrop.start(episode)

    def _advance(self, control: NDArray[np.float64]) -> tuple[float, bool, bool]:
        self._claim_renderer()
        box = self._actions
        action = control.reshape(box.shape).astype(box.dtype).clip(box.low, box.high)
        with self._eyes.disturbed():
            self._eyes.observation, *outcome, self._eyes.info = self._checked.step(action)
        self._success = success_so_far(self._success, self._eyes.info)
        return outcome[0], bool(outcome[1]), bool(outcome[2])

    def _draw(self) -> Frames:
        return self._eyes.frame()

    def _info(self) -> dict[str, Any]:
        return {} if self._success is None else {"is_success": self._success}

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
