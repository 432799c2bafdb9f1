"""An exported segmenter, with no torch."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tstm.core.types import Frames, Parts
from tstm.deploy.about import SegmenterAbout
from tstm.deploy.session import open_session


class ExportedSegmenter:
    """Runs on one core, on frames of the file's own `shape`, or with `any_size` of others too."""

    def __init__(self, path: Path, opened: tuple[Any, dict[str, str]] | None = None) -> None:
        self.path, (self._session, entries) = path, opened or open_session(path)
        self.about = about = SegmenterAbout.read(entries, path)
        self.window, self.size, self.shape = about.window, about.size, (about.height, about.width)
        self.any_size = about.any_size
        self._names = [output.name for output in self._session.get_outputs()]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path.absolute(),)

    def run(self, windows: Frames) -> dict[str, NDArray[Any]]:
        """The outputs by name, for upright RGB windows, uint8 [B, k, H, W, 3]."""
        outputs = self._session.run(None, {"frames": np.ascontiguousarray(windows)})
        return dict(zip(self._names, outputs, strict=True))

    def outline(self, windows: Frames) -> tuple[Parts, NDArray[np.float32]]:
        """As `SegmenterNetwork.outline`."""
        outputs = self.run(windows)
        return outputs["parts"], outputs["logits"]
