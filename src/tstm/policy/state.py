"""The state vector, which joins the encoder's features on their way into each head."""

import torch
from torch import Tensor, nn

from tstm.policy.small_trunks import RunningNorm

FLOOR = 1e-3
"""What varies by less stays small. States come in metres and radians, so it must be low."""
LIMIT = 10.0
"""Deviations. A joint that hardly moved in training must not swamp the rest when it does."""


class StateInput(nn.Module):
    """It has nothing to store if its width is 0."""

    def __init__(self, width: int) -> None:
        super().__init__()
        if width:
            self.norm = RunningNorm(width, FLOOR)

    def learn(self, state: Tensor | None) -> None:
        if state is not None:
            self.norm.learn(state)

    def forward(self, features: Tensor, state: Tensor | None) -> Tensor:
        if state is None:
            return features
        return torch.cat([features, self.norm.scaled(state).clamp(-LIMIT, LIMIT)], 1)


def for_rows(state: Tensor | None, rows: int) -> Tensor | None:
    """A batch's state for its first rows, or for the batch followed by further views of it."""
    if state is None or rows == len(state):
        return state
    return state[torch.arange(rows, device=state.device) % len(state)]
