"""Segment a sliding window without encoding its older frames again."""

import numpy as np
import torch
from torch import Tensor

from tstm.core.types import Frames
from tstm.segment.network import Seen, SegmenterNetwork


class SegmenterStream:
    """Keeps the last window's per-frame features. The ConvLSTM still starts at zero each time."""

    def __init__(self) -> None:
        self._last: tuple[Frames, list[Tensor]] | None = None

    def see(self, network: SegmenterNetwork, windows: Frames, frames: Tensor, newest: int) -> Seen:
        """`network.see(frames, newest)`, where `frames` is `windows` as a float tensor."""
        batch, length = windows.shape[:2]
        last = self._last  # read once, since another thread may replace it
        if last is not None and np.array_equal(last[0][:, 1:], windows[:, :-1]):
            pairs = zip(last[1], network.features(frames[:, -1:]), strict=True)
            encoded = [torch.cat([old[batch:], new]) for old, new in pairs]
        else:
            encoded = network.features(frames)
        self._last = windows.copy(), encoded
        return network.finish(encoded, length, newest)
