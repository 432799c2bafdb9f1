"""The paper's segmenter on the kernels, without gradients. Pictures are [N, C, H, W] by shape and
channels-last in memory."""

from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from functools import cache

import torch
from torch import Tensor

from tstm.kernels.library import LAST, Unfit, call, require, runs_natively
from tstm.kernels.match import Fast, conv, untouched
from tstm.segment.paper_network import PaperNetwork

WIDEST = 256
"""Channels of the widest layer that the kernels' buffers hold."""
LARGEST = 512
"""Pixels along the side of the largest frame that they hold."""


class Finish(IntEnum):
    """What follows a convolution. The numbers are those of winograd.c."""

    PLAIN = 0
    RELU = 1
    POOL = 2
    """ReLU and a 2x2 maximum."""
    HEAD = 3
    """ReLU and a 1x1 convolution to one channel."""


class FastPaperNetwork(PaperNetwork, Fast):
    def match(self) -> list[list[Tensor]]:
        fine, middle, coarse = widths = untouched(self).settings.channels
        require(all(map(fits, widths)), f"a width is above {WIDEST}, or no multiple of 16")
        require(self.size % 4 == 0 and self.size <= LARGEST, "no kernel takes its frames' side")
        layers = self.down1, self.down2, self.down3, self.up1, self.up2
        sizes = 3, fine, middle, coarse, middle, fine
        found = [conv(layer, sizes[i], sizes[i + 1], 3, pad=1) for i, layer in enumerate(layers)]
        return [*found, conv(self.head, fine, 1, 1)]

    def scope(self) -> str:
        return "values"

    def features(self, windows: Tensor) -> list[Tensor]:
        if runs_natively(windows) and not torch.is_grad_enabled():
            with suppress(Unfit):
                down1, down2, down3, *_ = self.match()
                features = rgb_layer(down1, windows.transpose(0, 1).flatten(0, 1))
                return [layer(down3, layer(down2, features, Finish.POOL), Finish.RELU)]
        return super().features(windows)

    def decode(self, hidden: Tensor, *skips: Tensor) -> Tensor:
        if runs_natively(hidden) and not torch.is_grad_enabled():
            with suppress(Unfit):
                *_, up1, up2, head = self.match()
                features = layer(up1, hidden, Finish.RELU, doubled=True)
                return layer(up2, features, Finish.HEAD, doubled=True, head=head)
        return super().decode(hidden, *skips)


def fits(width: int) -> bool:
    return width % 16 == 0 and width <= WIDEST


def empty_pictures(count: int, channels: int, height: int, width: int) -> Tensor:
    strides = (height * width * channels, 1, width * channels, channels)
    shape = (count, channels, height, width)
    return torch.empty_strided(shape, strides, dtype=torch.float32, device="cpu")


def scratch(inputs: int, outputs: int, threads: int) -> Tensor:
    return torch.empty(threads, _scratch_floats(inputs, outputs), dtype=torch.float32, device="cpu")


@cache
def _scratch_floats(inputs: int, outputs: int) -> int:
    return call("scratch_floats", inputs, outputs)


def kernel_points(weight: Tensor) -> Tensor:
    """A weight [outputs, inputs, 3, 3] in Winograd's domain, [36, inputs, outputs]."""
    outputs, inputs = weight.shape[:2]
    points = weight.new_empty(36, inputs, outputs)
    call("spread_kernels", weight.permute(2, 3, 1, 0).contiguous(), points, inputs * outputs)
    return points


def convolve(
    pictures: Tensor,
    points: Tensor,
    bias: Tensor,
    finish: Finish,
    pad: int = 1,
    doubled: bool = False,
    head: Sequence[Tensor] = (),
) -> Tensor:
    """A 3x3 convolution, after a nearest-neighbour doubling of the pictures if asked."""
    require(pictures.dim() == 4 and pictures.shape[1] == points.shape[1] and pictures.numel())
    count, inputs, height, width = pictures.shape
    outputs, threads = points.shape[2], torch.get_num_threads()
    rows, columns = ((side << doubled) + 2 * pad - 2 for side in (height, width))
    if finish == Finish.POOL:
        rows, columns = rows // 2, columns // 2
    require(min(rows, columns) > 0)
    result = empty_pictures(count, 1 if finish == Finish.HEAD else outputs, rows, columns)
    last = torch.cat([part.flatten() for part in head]) if head else None
    buffers = pictures.contiguous(memory_format=LAST), points, bias, last, result
    sizes = count, height, width, inputs, outputs, pad, int(doubled), int(finish), threads
    call("convolve", *buffers, scratch(inputs, outputs, threads), *sizes)
    return result


def layer(
    weights: Sequence[Tensor],
    pictures: Tensor,
    finish: Finish,
    doubled: bool = False,
    head: Sequence[Tensor] = (),
) -> Tensor:
    """A padded 3x3 convolution by a weight and a bias."""
    return convolve(pictures, kernel_points(weights[0]), weights[1], finish, 1, doubled, head)


def rgb_layer(weights: Sequence[Tensor], frames: Tensor) -> Tensor:
    """A padded 3x3 on frames in 0..255, scaled to 0..1, then a ReLU and a 2x2 maximum."""
    require(frames.dim() == 4 and frames.numel())
    (weight, bias), (count, channels, height, width) = weights, frames.shape
    require(channels == 3 and width % 4 == 0 and width <= LARGEST)
    frames = frames if frames.is_contiguous(memory_format=LAST) else frames.contiguous()
    result = empty_pictures(count, len(bias), height // 2, width // 2)
    kernel = (weight / 255).permute(1, 2, 3, 0).contiguous()
    sizes = count, height, width, len(bias), *frames.stride(), torch.get_num_threads()
    call("convolve_rgb", frames, kernel, bias, result, *sizes)
    return result
