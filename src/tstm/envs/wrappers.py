"""Gymnasium wrappers for other people's learners."""

from typing import Any

import gymnasium as gym
import numpy as np

from tstm.core.errors import UserError
from tstm.core.types import Frames, Segmenter
from tstm.envs.base import PixelEnv
from tstm.media.masking import Masker


class MaskObservation(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Blacks out the background of each frame, as a segmenter finds it in the last few frames.

    `env` observes single uint8 RGB frames of any size, and keeps that size. Stack frames
    outside this wrapper.
    """

    def __init__(self, env: gym.Env, segmenter: Segmenter) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, segmenter=segmenter, _disable_deepcopy=True)
        gym.ObservationWrapper.__init__(self, env)
        space = env.observation_space
        if space.dtype != np.uint8 or len(space.shape or ()) != 3 or (space.shape or ())[-1] != 3:
            raise UserError(
                f"MaskObservation needs single uint8 [H, W, 3] frames, not {space}. "
                "tstm.make_env turns any environment into one that gives them."
            )
        self.observation_space = gym.spaces.Box(0, 255, space.shape, np.uint8)
        self._masker = Masker(segmenter)
        self._window: Frames | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frames, dict[str, Any]]:
        self._window = None
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Frames) -> Frames:
        self._window = self._masker.slide(self._window, observation)
        (parts,) = self._masker.parts(self._window[None], [observation.shape[:2]])
        return observation * (parts > 0)[..., None]


class TrueMaskInfo(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Adds the true mask of every frame as `info["mask"]`."""

    env: PixelEnv

    def __init__(self, env: PixelEnv) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frames, dict[str, Any]]:
        frame, info = self.env.reset(seed=seed, options=options)
        return frame, info | {"mask": self.env.mask()}

    def step(self, action: Any) -> tuple[Frames, float, bool, bool, dict[str, Any]]:
        frame, reward, terminated, truncated, info = self.env.step(action)
        return frame, reward, terminated, truncated, info | {"mask": self.env.mask()}
