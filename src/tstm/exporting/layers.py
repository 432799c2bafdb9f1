"""The same arithmetic in forms that onnxruntime's CPU kernels run faster.

Its convolutions work on blocks of channels, and any slice or reshuffle between two of them
costs a change of layout in each direction.
"""

import copy
import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tstm.kernels.accelerate import plain
from tstm.policy.acting import PixelPolicy
from tstm.segment.compact_network import CompactNetwork
from tstm.segment.convlstm import ConvLstm


def for_onnxruntime(policy: PixelPolicy) -> PixelPolicy:
    """A copy of the policy with its slow layers replaced."""
    policy = plain(copy.deepcopy(policy)).to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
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
        hidden = cell = torch.zeros_like(inputs[0])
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


class WideDecoder(nn.Module):
    """`CompactNetwork.decode`, with its head run for 2x2 places at once.

    Four channels would leave most of a block empty; sixteen take half the time.
    """

    def __init__(self, network: CompactNetwork) -> None:
        super().__init__()
        self.up, head = network.up, network.head
        assert head.bias is not None
        self.weight = torch.zeros(16, head.in_channels, 4, 4)
        for row, column in itertools.product(range(4), repeat=2):
            kernel, top, left = head.weight[2 * (row % 2) + column % 2], row // 2, column // 2
            self.weight[4 * row + column, :, top : top + 3, left : left + 3] = kernel
        self.bias = head.bias.view(2, 2).repeat(2, 2).flatten()

    def forward(self, hidden: Tensor, merged: Tensor, fine: Tensor) -> Tensor:
        features = (self.up(hidden + merged) + fine).relu()
        return F.pixel_shuffle(F.conv2d(features, self.weight, self.bias, 2, 1), 4)
