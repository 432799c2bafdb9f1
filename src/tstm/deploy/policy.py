"""An exported file as a `Policy` and a `Segmenter`, with no torch."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tstm.core.errors import UserError
from tstm.core.types import Actions, Frames, Masks, check_windows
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
        self._names = [output.name for output in self._session.get_outputs()]
        self._cache_size = next((i.shape[1] for i in self._session.get_inputs()[1:]), None)
        self._cache: NDArray[np.float32] | None = None
        self._last: tuple[Frames, dict[str, NDArray[Any]]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path.absolute(),)

    @property
    def has_masks(self) -> bool:
        return "mask" in self._names

    def run(self, windows: Frames) -> dict[str, NDArray[Any]]:
        """The outputs by name, for windows as the environment delivers its frames."""
        check_windows(windows, self.window, self.size, str(self.path))
        inputs: dict[str, NDArray[Any]] = {"frames": np.ascontiguousarray(windows)}
        if self._cache_size:
            cache = self._cache
            if cache is None or len(cache) != len(windows):
                cache = np.zeros((len(windows), self._cache_size), np.float32)
            inputs["cache"] = cache
        outputs = dict(zip(self._names, self._session.run(None, inputs), strict=True))
        self._cache = outputs.pop("next_cache", None)
        return outputs

    def act(self, windows: Frames) -> Actions:
        """Upright RGB windows [B, k, H, W, 3] to actions [B, A] in [-1, 1]."""
        low, high = np.array(self.about.action_low), np.array(self.about.action_high)
        offset = 2 * self._run_upright(windows)["action"].astype(np.float64) - (high + low)
        return (offset / np.where(high > low, high - low, 1)).clip(-1, 1).astype(np.float32)

    def segment(self, windows: Frames) -> Masks:
        """Upright RGB windows [B, k, H, W, 3] to the newest frame's mask [B, H, W]."""
        masks = self._run_upright(windows)["mask"]
        return (masks[:, ::-1] if self.about.flip else masks).copy()

    def _run_upright(self, windows: Frames) -> dict[str, NDArray[Any]]:
        """Asking for both mask and action of a window runs the graph once."""
        check_windows(windows, self.window, self.size, str(self.path))
        last = self._last  # read once, since another thread may replace it
        if last is None or not np.array_equal(last[0], windows):
            delivered = np.flip(windows, -3) if self.about.flip else windows
            if self.about.channel_order == "bgr":
                delivered = delivered[..., ::-1]
            last = self._last = windows.copy(), self.run(delivered)
        return last[1]
