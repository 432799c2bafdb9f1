"""A segmenter for real footage: deeper than the compact one, and of one frame at a time."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tstm.core.types import Frames, Masks
from tstm.media.masking import Masker
from tstm.segment.compact_network import layer
from tstm.segment.network import SegmenterNetwork
from tstm.segment.settings import Architecture

_CELL = 16
"""Pixels that one place at a quarter of the side stands for."""


class UNet(SegmenterNetwork):
    """Levels at 1/2 to 1/16 of the side. It has no ConvLSTM, since labelled frames lie far apart,
    and no notion of place, since the camera moves.

    `encode` does all the work. It gives 16 logits for each 4x4 pixels, then one for each part.
    """

    any_size = True

    def __init__(self, settings: Architecture, window: int, size: int) -> None:
        fine, middle, coarse = settings.channels
        super().__init__(settings, window, size, lstm_width=0)
        deep = 2 * middle
        self.stem = nn.Conv2d(3, fine, 2, stride=2)
        nn.init.kaiming_normal_(self.stem.weight)
        self.down = nn.ModuleList(
            layer(*pair, stride=2) for pair in ((fine, middle), (middle, coarse), (coarse, deep))
        )
        self.blocks = nn.ModuleList(layer(deep, deep) for _ in range(settings.blocks))
        self.narrow = nn.ModuleList([nn.Conv2d(deep, coarse, 1), nn.Conv2d(coarse, middle, 1)])
        self.merge = nn.ModuleList(layer(width, width) for width in (coarse, middle))
        self.detail = nn.Conv2d(fine, middle, 2, stride=2)
        self.head = nn.Conv2d(middle, _CELL, 3, padding=1)
        assert self.head.bias is not None
        nn.init.constant_(self.head.bias, -3)  # most pixels are background
        with torch.no_grad():
            for block in self.blocks:
                next(block.parameters()).mul_(0.3)  # or their sum would grow with the depth

    def add_parts(self, parts: Sequence[int]) -> None:
        self.parts, self.which = tuple(parts), nn.Conv2d(self.head.in_channels, len(parts), 1)

    def encode(self, frames: Tensor) -> list[Tensor]:
        return [torch.cat(self._heads(frames), 1)]

    def decode(self, hidden: Tensor, *skips: Tensor) -> Tensor:
        return F.pixel_shuffle(hidden[:, :_CELL], 4)

    def part_head(self, doubled: Tensor) -> Tensor:  # type: ignore[override]
        """From a state plus its input, which are the same here."""
        mask, which = (doubled / 2).split([_CELL, len(self.parts)], 1)
        return (mask.sigmoid().mean(1, keepdim=True) + 1e-8).log() + which.log_softmax(1)

    def newest(self, windows: Tensor) -> tuple[Tensor, Tensor | None]:
        frames = windows[:, -1] if self.window > 1 else windows.squeeze(1)  # no copy in ONNX
        mask, *which = self._heads(frames / 255)
        return F.pixel_shuffle(mask, 4).squeeze(1), which[0] if which else None

    def segment(self, windows: Frames) -> Masks:
        """Windows uint8 [B, k, H, W, 3] of any size to the newest frame's mask [B, H, W]."""
        return Masker(self).find(windows) > 0

    def _heads(self, frames: Tensor) -> list[Tensor]:
        levels = [self.stem(4 * frames - 2).relu()]
        for down in self.down:
            levels.append(down(levels[-1]))
        fine, middle, coarse, features = levels
        for block in self.blocks:
            features = features + block(features)
        for narrow, merge, skip in zip(self.narrow, self.merge, (coarse, middle), strict=True):
            linear = next(merge.children())  # the ReLU comes after the sum
            features = linear(skip + F.interpolate(narrow(features), skip.shape[-2:]))
            features = (features + (self.detail(fine) if skip is middle else skip)).relu()
        return [self.head(features), *([self.which(features)] if self.parts else [])]
