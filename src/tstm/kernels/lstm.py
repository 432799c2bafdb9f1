"""The ConvLSTM on the kernels. Only narrow, separable gates also get their gradients here."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from tstm.kernels.compact import LANES, Gradients, laid_out
from tstm.kernels.layers import Finish, convolve, empty_pictures, fits, kernel_points
from tstm.kernels.library import LAST, Unfit, call, require, runs_natively
from tstm.kernels.match import Fast, conv, members, untouched
from tstm.segment.convlstm import ConvLstm

WIDEST_LEARNING = 32
"""The widest state whose gradients the kernels find faster than PyTorch."""


class FastConvLstm(ConvLstm, Fast):
    def match(self) -> tuple[list[Tensor], int, bool]:
        """The parameters, the width, and whether a kernel finds the gradients."""
        gates = untouched(self).gates
        separable = type(gates) is nn.Sequential
        *first, last = members(gates, nn.Sequential, 2) if separable else [gates]
        width = untouched(last, nn.Conv2d).in_channels // 2
        if separable:
            parameters = conv(first[0], 2 * width, 2 * width, 3, pad=1, depthwise=True)
            parameters += conv(last, 2 * width, 4 * width, 1)
        else:
            parameters = conv(last, 2 * width, 4 * width, 3, pad=1)
        learns = separable and width % LANES == 0 and width <= WIDEST_LEARNING
        require(learns or fits(width), f"no kernel takes a width of {width}")
        return parameters, width, learns

    def scope(self) -> str:
        return super().scope() if self.match()[2] else "values"

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        if runs_natively(inputs[0]):
            with suppress(Unfit):
                (parameters, width, learns), shape = self.match(), inputs[0].shape
                require(len(shape) == 4 and shape[1] == width and all(shape))
                require(all(features.shape == shape for features in inputs))
                if fits(width) and not torch.is_grad_enabled():
                    kernel: Any = _dense if len(parameters) == 2 else _separable
                    return kernel(inputs, *parameters)
                if learns and shape[2] == shape[3]:
                    states = _Lstm.apply(torch.cat(inputs), len(inputs), *parameters)
                    return list(states.split(shape[0]))
        return super().forward(inputs)


def _dense(inputs: list[Tensor], weight: Tensor, bias: Tensor) -> list[Tensor]:
    """The hidden state after each input, from a state of zero."""
    count, width, height, side = inputs[0].shape
    points, cell = kernel_points(weight), empty_pictures(*inputs[0].shape).zero_()
    states: list[Tensor] = []
    for features in inputs:
        if states:
            opened = convolve(torch.cat([features, states[-1]], 1), points, bias, Finish.PLAIN)
        else:
            opened = convolve(features, points[:, :width].contiguous(), bias, Finish.PLAIN)
        states.append(torch.empty_like(cell))
        sizes = count * height * side, width, torch.get_num_threads()
        call("lstm_from_gates", opened, cell, states[-1], *sizes)
    return states


def _separable(inputs: list[Tensor], depthwise: Tensor, mix: Tensor, bias: Tensor) -> list[Tensor]:
    """The same, with gates that are a depthwise 3x3 and then a 1x1."""
    count, width, height, side = inputs[0].shape
    taps = depthwise.reshape(2 * width, 9).T.contiguous()
    weights = taps, mix.reshape(4 * width, 2 * width).T.contiguous(), bias
    sizes = count, height, side, width, torch.get_num_threads()
    cell = empty_pictures(*inputs[0].shape).zero_()
    states: list[Tensor] = []
    for features in inputs:
        before, after = states[-1] if states else None, torch.empty_like(cell)
        features = features.contiguous(memory_format=LAST)
        call("lstm_separable", features, before, *weights, cell, after, *sizes)
        states.append(after)
    return states


class _Lstm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, frames: int, *given: Tensor) -> Tensor:
        inputs, *parameters = laid_out([inputs, *given])
        steps, width, _, side = inputs.shape
        states, tapes = torch.empty_like(inputs), inputs.new_empty(7 * inputs.numel())
        ctx.sizes = frames, steps // frames, side, width
        call("lstm_windows", inputs, parameters, states, tapes, *ctx.sizes)
        ctx.save_for_backward(inputs, states, tapes, *parameters)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_states: Tensor) -> Gradients:
        inputs, states, tapes, *parameters = ctx.saved_tensors
        d_inputs, *gradients = map(torch.empty_like, [inputs, *parameters])
        maps = states, tapes, d_states.contiguous(memory_format=LAST), d_inputs
        call("lstm_windows_backward", inputs, parameters, *maps, gradients, *ctx.sizes)
        return d_inputs, None, *gradients
