"""A segmenter at a tenth of the paper's student's cost, which trains in minutes on a CPU."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tstm.segment.network import SegmenterNetwork
from tstm.segment.settings import Architecture

LSTM_WIDTH = 16


def layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2)
    nn.init.kaiming_normal_(conv.weight)
    assert conv.bias is not None
    nn.init.zeros_(conv.bias)
    return nn.Sequential(conv, nn.ReLU(inplace=True))


class CompactNetwork(SegmenterNetwork):
    """A U-shaped network at 1/2, 1/4 and 1/8 of the side, with the ConvLSTM at 1/4.

    No convolution runs at full size: pixel shuffles fold the frame on the way in and unfold
    the logits on the way out. The blocks are residual, so that a student with fewer of them
    can start from its teacher's weights.
    """

    def __init__(self, settings: Architecture, window: int, size: int) -> None:
        fine, middle, coarse = settings.channels
        super().__init__(settings, window, size, LSTM_WIDTH)
        self.stem = layer(12, fine, kernel=1)
        self.down1 = layer(fine, middle, stride=2)
        self.down2 = layer(middle, coarse, stride=2)
        self.blocks = nn.ModuleList(layer(coarse, coarse) for _ in range(settings.blocks))
        self.place = nn.Parameter(torch.zeros(2, coarse, -(-size // 8)))
        self.overall = nn.Conv2d(coarse, coarse, 1)
        self.context = nn.Conv2d(coarse, middle, 1)
        self.merge = layer(middle, LSTM_WIDTH)
        self.up = nn.ConvTranspose2d(LSTM_WIDTH, fine, 2, stride=2)
        self.head = nn.Conv2d(fine, 4, 3, padding=1)
        assert self.head.bias is not None
        nn.init.constant_(self.head.bias, -3)  # most pixels are background

    def encode(self, frames: Tensor) -> list[Tensor]:
        fine = self._fine(frames)
        middle = self.down1(fine)
        # With a fixed camera, where a thing is says much about whether it is the agent.
        coarse = self.down2(middle) + (self.place[0, :, :, None] + self.place[1, :, None, :])
        for block in self.blocks:
            coarse = coarse + block(coarse)
        # The strongest evidence anywhere in the frame can overrule a weaker look-alike.
        coarse = (coarse + self.overall(coarse.amax((2, 3), keepdim=True))).relu_()
        merged = self.merge(middle + F.interpolate(self.context(coarse), middle.shape[-2:]))
        return [merged, merged, fine]

    def skips(self, frames: Tensor, features: Tensor) -> list[Tensor]:
        return [features, self._fine(frames)]

    def decode(self, hidden: Tensor, *skips: Tensor) -> Tensor:
        merged, fine = skips
        return F.pixel_shuffle(self.head((self.up(hidden + merged) + fine).relu_()), 2)

    def _fine(self, frames: Tensor) -> Tensor:
        """The stem, on the frames with each 2x2 square folded into channels."""
        conv: Any = self.stem[0]
        return F.conv2d(frames - 0.5, conv.weight.reshape(-1, 3, 2, 2), conv.bias, 2).relu_()
