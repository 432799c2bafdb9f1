"""The kernels as functions of tensors, without gradients. Pictures are [N, C, H, W] by shape and
channels-last in memory."""

from enum import IntEnum
from functools import cache

import torch
from torch import Tensor, nn

from tstm.kernels.library import call, runs_natively

LAST = torch.channels_last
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


def infers_natively(pictures: Tensor, weight: Tensor, *widths: int) -> bool:
    """Whether layers of these widths can use the kernels, which needs gradients to be off."""
    fitting = all(width % 16 == 0 and width <= WIDEST for width in widths)
    return fitting and not torch.is_grad_enabled() and runs_natively(pictures, weight)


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
    bias: Tensor | None,
    finish: Finish,
    pad: int = 1,
    doubled: bool = False,
    head: nn.Conv2d | None = None,
) -> Tensor:
    """A 3x3 convolution, after a nearest-neighbour doubling of the pictures if asked."""
    count, inputs, height, width = pictures.shape
    outputs, threads = points.shape[2], torch.get_num_threads()
    if inputs != points.shape[1] or bias is None:
        raise ValueError(f"Expected a bias and {points.shape[1]} channels, got {inputs} channels.")
    rows, columns = ((side << doubled) + 2 * pad - 2 for side in (height, width))
    if finish == Finish.POOL:
        rows, columns = rows // 2, columns // 2
    result = empty_pictures(count, 1 if finish == Finish.HEAD else outputs, rows, columns)
    last = None if head is None else torch.cat([part.flatten() for part in head.parameters()])
    buffers = pictures.contiguous(memory_format=LAST), points, bias, last, result
    sizes = count, height, width, inputs, outputs, pad, int(doubled), int(finish), threads
    call("convolve", *buffers, scratch(inputs, outputs, threads), *sizes)
    return result


def layer(
    conv: nn.Conv2d,
    pictures: Tensor,
    finish: Finish,
    doubled: bool = False,
    head: nn.Conv2d | None = None,
) -> Tensor:
    """A padded 3x3 convolution module."""
    return convolve(pictures, kernel_points(conv.weight), conv.bias, finish, 1, doubled, head)


def rgb_layer(conv: nn.Conv2d, frames: Tensor) -> Tensor:
    """A padded 3x3 on frames in 0..255, scaled to 0..1, then a ReLU and a 2x2 maximum."""
    count, channels, height, width = frames.shape
    if channels != 3 or width % 4 or width > LARGEST:
        raise ValueError(f"The kernels cannot take frames of shape {tuple(frames.shape)}.")
    result = empty_pictures(count, conv.out_channels, height // 2, width // 2)
    kernel = (conv.weight / 255).permute(1, 2, 3, 0).contiguous()
    sizes = count, height, width, conv.out_channels, *frames.stride(), torch.get_num_threads()
    call("convolve_rgb", frames, kernel, conv.bias, result, *sizes)
    return result


def dense_lstm(inputs: list[Tensor], gates: nn.Conv2d) -> list[Tensor]:
    """The hidden state after each input, from a state of zero."""
    count, width, height, side = inputs[0].shape
    points, cell = kernel_points(gates.weight), empty_pictures(*inputs[0].shape).zero_()
    states: list[Tensor] = []
    for features in inputs:
        if states:
            opened = convolve(
                torch.cat([features, states[-1]], 1), points, gates.bias, Finish.PLAIN
            )
        else:
            opened = convolve(features, points[:, :width].contiguous(), gates.bias, Finish.PLAIN)
        states.append(torch.empty_like(cell))
        sizes = count * height * side, width, torch.get_num_threads()
        call("lstm_from_gates", opened, cell, states[-1], *sizes)
    return states


def separable_lstm(inputs: list[Tensor], depthwise: nn.Conv2d, mix: nn.Conv2d) -> list[Tensor]:
    """The same, with gates that are a depthwise 3x3 and then a 1x1."""
    count, width, height, side = inputs[0].shape
    taps = depthwise.weight.reshape(2 * width, 9).T.contiguous()
    weights = taps, mix.weight.reshape(4 * width, 2 * width).T.contiguous(), mix.bias
    sizes = count, height, side, width, torch.get_num_threads()
    cell = empty_pictures(*inputs[0].shape).zero_()
    states: list[Tensor] = []
    for features in inputs:
        before, after = states[-1] if states else None, torch.empty_like(cell)
        features = features.contiguous(memory_format=LAST)
        call("lstm_separable", features, before, *weights, cell, after, *sizes)
        states.append(after)
    return states
