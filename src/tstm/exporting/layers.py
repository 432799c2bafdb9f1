"""The same arithmetic in forms that onnxruntime's CPU kernels run faster.

Its convolutions work on blocks of channels, and any slice or reshuffle between two of them
costs a change of layout in each direction.
"""

import copy
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tstm.policy.acting import PixelPolicy
from tstm.segment.convlstm import ConvLstm


def for_onnxruntime(policy: PixelPolicy) -> PixelPolicy:
    """A copy of the policy with its slow layers replaced."""
    policy = copy.deepcopy(policy).to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    if (segmenter := policy.perception.segmenter) is not None:
        segmenter.lstms = nn.ModuleList(SplitLstm(lstm) for lstm in segmenter.lstms)
    return policy.eval().requires_grad_(False)


class SplitLstm(nn.Module):
    """A `ConvLstm` with one convolution for each gate, so that nothing is sliced."""

    def __init__(self, lstm: ConvLstm) -> None:
        super().__init__()
        *shared, last = (part for part in lstm.gates.modules() if isinstance(part, nn.Conv2d))
        assert last.bias is not None
        self.shared, self.padding = nn.Sequential(*shared), last.padding
        self.weights = nn.ParameterList(part.clone() for part in last.weight.detach().chunk(4))
        self.biases = nn.ParameterList(part.clone() for part in last.bias.detach().chunk(4))

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        hidden = cell = torch.zeros(*map(int, inputs[0].shape))
        outputs: list[Tensor] = []
        for features in inputs:
            both = self.shared(torch.cat([features, hidden], 1))
            enter, forget, emit, candidate = (
                F.conv2d(both, weight, bias, padding=self.padding)
                for weight, bias in zip(self.weights, self.biases, strict=True)
            )
            added = enter.sigmoid() * candidate.tanh()
            cell = forget.sigmoid() * cell + added if outputs else added
            hidden = emit.sigmoid() * cell.tanh()
            outputs.append(hidden)
        return outputs


class FasterCalls(TorchFunctionMode):
    """While tracing, replaces the calls that the exporter translates slowly or wrongly."""

    def __init__(self) -> None:
        super().__init__()
        self._convolved: Tensor | None = None
        self._convolution: tuple[Any, ...] = ()

    def __torch_function__(
        self, func: Callable, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in (F.conv2d, F.conv_transpose2d) and len(args) > 1:
            # The exporter loses track of the shape of a kernel that is computed.
            args = (args[0], args[1].reshape(*map(int, args[1].shape)), *args[2:])
        if kwargs:
            return func(*args, **kwargs)
        if func is F.pixel_shuffle and self._just_convolved(args[0]) and args[1] == 2:
            return _wide_head(*self._convolution)  # the unused convolution is dropped
        if func in (torch.movedim, Tensor.movedim) and isinstance(args[1], int):
            return func(args[0], *(axis % args[0].dim() for axis in args[1:]))  # none negative
        result = func(*args)
        if func is F.conv2d and _is_narrow_head(*args):
            self._convolved, self._convolution = result, args[:3]
        return result

    def _just_convolved(self, tensor: Tensor) -> bool:
        return tensor is self._convolved and tensor._version == 0  # and not changed in place


def _is_narrow_head(features: Tensor, weight: Tensor, bias: Any = None, *layout: Any) -> bool:
    outputs, _, *kernel = map(int, weight.shape)
    even = all(int(side) % 2 == 0 for side in features.shape[2:])
    plain = layout == ((1, 1), (1, 1), (1, 1), 1)  # stride, padding, dilation, groups
    return (outputs, kernel) == (4, [3, 3]) and even and plain and bias is not None


def _wide_head(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A 3x3 convolution to 4 channels and its pixel shuffle, for 2x2 places at once.

    Four channels would leave most of a block empty; sixteen take half the time.
    """
    kernel, biases = weight.detach().numpy(), bias.detach().numpy().reshape(2, 2)
    wide = np.zeros((16, kernel.shape[1], 4, 4), np.float32)
    for row, column in itertools.product(range(4), repeat=2):
        channel, top, left = 2 * (row % 2) + column % 2, row // 2, column // 2
        wide[4 * row + column, :, top : top + 3, left : left + 3] = kernel[channel]
    weight, bias = torch.from_numpy(wide), torch.from_numpy(np.tile(biases, (2, 2)).ravel())
    return F.pixel_shuffle(F.conv2d(features, weight, bias, 2, 1), 4)
