"""Put a video behind a user's environment, and make sure that it really is behind it."""

from pathlib import Path

import numpy as np

from tstm.core.types import Frames, Masks
from tstm.envs.base import SceneUnavailable
from tstm.envs.videos import VideoBackground

_KEY_TOLERANCE = 12
"""Levels of 255 by which a pixel may differ from the plain background and still be part of it."""
_LEAST_KEYED, _LEAST_MASKED = 0.5, 0.1
"""Shares of a frame that the video must fill, on average over an episode so far."""


class Backdrop:
    """Replaces what is outside the mask or, without masks, the first frame's commonest colour."""

    def __init__(self, name: str, scene: str, data: Path | None, size: int, masked: bool) -> None:
        self._name, self._scene, self._masked = name, scene, masked
        self._video = VideoBackground(scene, data, size)
        how = "using the true mask" if masked else "by keying out its plain colour"
        self.notes = [*self._video.notes, f"{scene} replaced the background {how}."]
        self._shares: list[float] = []

    def start(self, episode: int) -> None:
        self._video.start(episode)
        self._shares = []

    def fill(self, frame: Frames, mask: Masks | None) -> Frames:
        if mask is None:
            if not self._shares:
                self._key = np.median(frame, axis=(0, 1)).astype(np.int16)
            mask = np.abs(frame - self._key).max(-1) > _KEY_TOLERANCE
        self._shares.append(1 - float(mask.mean()))
        return self._video.fill(frame, ~mask)

    def check(self) -> None:
        """Refuse the scene if the video has hardly shown in this episode."""
        share = float(np.mean(self._shares))
        if share >= (_LEAST_MASKED if self._masked else _LEAST_KEYED):
            return
        if self._masked:
            fault = f"whose masks leave {share:.0%} of a frame. Keep only the agent and its goals."
        else:
            fault = 'which has neither masks nor one plain background colour. Return info["mask"].'
        raise SceneUnavailable(
            f"{self._scene} cannot replace the background of {self._name}, {fault}"
        )
