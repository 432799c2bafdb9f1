"""An exported file as a `Policy` and a `Segmenter`, with no torch."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tstm.core.errors import UserError
from tstm.core.types import Actions, Frames, Masks, States, check_windows, checked_state
from tstm.deploy.about import About, holds_segmenter
from tstm.deploy.session import open_session


def is_exported(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and not path.is_dir()


class ExportedPolicy:
    """Runs on one core. `run` speaks the file's own terms; `act` and `segment` speak tstm's."""

    def __init__(self, path: Path) -> None:
        self.path, (self._session, entries) = path, open_session(path)
        if holds_segmenter(entries):
            raise UserError(f"{path} holds only a segmenter. Train a policy with `tstm train`.")
        self.about = About.read(entries, path)
        self.window, self.size = self.about.window, self.about.size
        self.action_repeat = self.about.action_repeat
        self._names = [output.name for output in self._session.get_outputs()]
        self._cameras = len(self.about.cameras) or 1
        shapes = {each.name: each.shape for each in self._session.get_inputs()}
        self._cache_size = shapes["cache"][1] if "cache" in shapes else None
        self._cache: NDArray[np.float32] | None = None
        self._last: tuple[Frames, dict[str, NDArray[Any]]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path.absolute(),)

    @property
    def has_masks(self) -> bool:
        return "mask" in self._names

    def run(self, windows: Frames, state: States | None = None) -> dict[str, NDArray[Any]]:
        """The outputs by name, for windows as the environment delivers its frames."""
        check_windows(windows, self.window, self.size, str(self.path), self._cameras)
        inputs: dict[str, NDArray[Any]] = {"frames": np.ascontiguousarray(windows)}
        for given in checked_state(state, len(windows), self.about.state_size, str(self.path)):
            inputs["state"] = given
        if self._cache_size:
            cache = self._cache
            if cache is None or len(cache) != len(windows):
                cache = np.zeros((len(windows), self._cache_size), np.float32)
            inputs["cache"] = cache
        outputs = dict(zip(self._names, self._session.run(None, inputs), strict=True))
        self._cache = outputs.pop("next_cache", None)
        return outputs

    def act(self, windows: Frames, state: States | None = None) -> Actions:
        """Upright RGB windows, and any state, to actions in [-1, 1], as `Policy.act` says."""
        low, high = np.array(self.about.action_low), np.array(self.about.action_high)
        action = self.run_upright(windows, state)["action"]
        offset = 2 * action.astype(np.float64) - (high + low)
        return (offset / np.where(high > low, high - low, 1)).clip(-1, 1).astype(np.float32)

    def segment(self, windows: Frames) -> Masks:
        """One camera's upright RGB windows [B, k, H, W, 3] to the newest mask [B, H, W]."""
        check_windows(windows, self.window, self.size, str(self.path))
        count, width = len(windows), self.about.state_size
        if self._cameras > 1:  # they share the segmenter, so any window may take any one's place
            rows = np.arange(count + -count % self._cameras) % count
            windows = windows[rows.reshape(-1, self._cameras)].swapaxes(1, 2)
        state = np.zeros((len(windows), width), np.float32) if width else None
        masks = self.run_upright(windows, state)["mask"].reshape(-1, self.size, self.size)[:count]
        return (masks[:, ::-1] if self.about.flip else masks).copy()

    def run_upright(self, windows: Frames, state: States | None) -> dict[str, NDArray[Any]]:
        """As `run`, for upright RGB windows. Without a state, the same ones twice run it once."""
        check_windows(windows, self.window, self.size, str(self.path), self._cameras)
        last = self._last  # read once, since another thread may replace it
        if (
            last is None
            or self.about.state_size
            or state is not None
            or not np.array_equal(last[0], windows)
        ):
            delivered = np.flip(windows, -3) if self.about.flip else windows
            if self.about.channel_order == "bgr":
                delivered = delivered[..., ::-1]
            last = self._last = windows.copy(), self.run(delivered, state)
        return last[1]
