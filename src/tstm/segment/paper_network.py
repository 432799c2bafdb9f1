"""The paper's teacher and student."""

import torch.nn.functional as F
from torch import Tensor, nn

from tstm.segment.network import SegmenterNetwork
from tstm.segment.settings import Architecture


class PaperNetwork(SegmenterNetwork):
    """Three convolutions down to a quarter of the side, and two back up, with no skips."""

    def __init__(self, settings: Architecture, window: int, size: int) -> None:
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
        return [self.down3(features).relu_()]

    def decode(self, hidden: Tensor, *skips: Tensor) -> Tensor:
        features = double_and_convolve(self.up1, hidden).relu_()
        return self.head(double_and_convolve(self.up2, features).relu_())


def double_and_convolve(conv: nn.Conv2d, features: Tensor) -> Tensor:
    """`conv` after a nearest-neighbour doubling, in 4/9 of the products.

    Neighbouring taps then read the same pixel, so their sums form a 4x4 kernel at the low size.
    """
    taps = F.pad(conv.weight.flip(2, 3), (1, 1, 1, 1))
    taps = taps[:, :, 1:] + taps[:, :, :-1]
    taps = taps[..., 1:] + taps[..., :-1]
    return F.conv_transpose2d(features, taps.transpose(0, 1), conv.bias, stride=2, padding=1)
