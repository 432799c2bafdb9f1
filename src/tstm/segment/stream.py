"""Segment a sliding window without encoding its older frames again."""

import numpy as np
import torch
from torch import Tensor

from tstm.core.types import Frames
from tstm.segment.network import SegmenterNetwork


class SegmenterStream:
    """Keeps the last window's per-frame features. The ConvLSTM still starts at zero each time."""

    def __init__(self) -> None:
        self._windows: Frames | None = None
        self._encoded: list[Tensor] = []

    def logits(
        self, network: SegmenterNetwork, windows: Frames, frames: Tensor, newest: int
    ) -> Tensor:
        """`network(frames, newest)`, where `frames` is `windows` as a float tensor."""
        batch, length = windows.shape[:2]
        if self._windows is not None and np.array_equal(self._windows[:, 1:], windows[:, :-1]):
            pairs = zip(self._encoded, network.features(frames[:, -1:]), strict=True)
            self._encoded = [torch.cat([old[batch:], new]) for old, new in pairs]
        else:
            self._encoded = network.features(frames)
        self._windows = windows.copy()
        return network.logits(self._encoded, length, newest)
