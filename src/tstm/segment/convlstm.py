"""The temporal module."""

import torch
from torch import Tensor, nn


class ConvLstm(nn.Module):
    """One ConvLSTM layer without peepholes. Its state starts at zero for every window."""

    def __init__(self, width: int, gate: str) -> None:
        super().__init__()
        self.gates: nn.Conv2d | nn.Sequential
        if gate == "dense":
            self.gates = nn.Conv2d(2 * width, 4 * width, 3, padding=1)
        else:
            self.gates = nn.Sequential(
                nn.Conv2d(2 * width, 2 * width, 3, padding=1, groups=2 * width, bias=False),
                nn.Conv2d(2 * width, 4 * width, 1),
            )

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        """One [B, C, H, W] a frame, oldest first, to the hidden state after each."""
        hidden = cell = torch.zeros_like(inputs[0])
        outputs = []
        for features in inputs:
            gates = self.gates(torch.cat([features, hidden], 1))
            # Whole, dense tensors: sigmoid and tanh are several times slower on strided slices.
            enter, forget, emit, _ = gates.sigmoid().chunk(4, 1)
            candidate = gates.chunk(4, 1)[3].contiguous(memory_format=torch.channels_last).tanh()
            cell = torch.addcmul(forget * cell, enter, candidate)
            hidden = emit * cell.tanh()
            outputs.append(hidden)
        return outputs
