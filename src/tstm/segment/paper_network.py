"""The paper's teacher and student."""

import torch.nn.functional as F
from torch import Tensor, nn

from tstm.segment.network import SegmenterNetwork
from tstm.segment.settings import NetworkSettings


class PaperNetwork(SegmenterNetwork):
    """Three convolutions down to a quarter of the side, and two back up, with no skips."""

    def __init__(self, settings: NetworkSettings, window: int, size: int) -> None:
        fine, middle, coarse = settings.channels
        super().__init__(settings, window, size, coarse)
        self.down1 = nn.Conv2d(3, fine, 3, padding=1)
        self.down2 = nn.Conv2d(fine, middle, 3, padding=1)
        self.down3 = nn.Conv2d(middle, coarse, 3, padding=1)
        self.up1 = nn.Conv2d(coarse, middle, 3, padding=1)
        self.up2 = nn.Conv2d(middle, fine, 3, padding=1)
        self.head = nn.Conv2d(fine, 1, 1)

    def encode(self, frames: Tensor) -> list[Tensor]:
        features = F.max_pool2d(self.down1(frames), 2).relu()  # pooling commutes with ReLU
        features = F.max_pool2d(self.down2(features), 2).relu()
        return [self.down3(features).relu()]

    def decode(self, hidden: Tensor, *skips: Tensor) -> Tensor:
        features = self.up1(F.interpolate(hidden, scale_factor=2)).relu()
        return self.head(self.up2(F.interpolate(features, scale_factor=2)).relu())
