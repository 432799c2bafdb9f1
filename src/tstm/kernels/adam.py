"""Adam with less bookkeeping. On small networks, PyTorch's takes longer than the arithmetic."""

import torch
from torch import Tensor

from tstm.kernels.library import call, runs_natively

LARGEST = 1 << 18
"""Numbers in a tensor. With larger ones, PyTorch's threads pay."""


class Adam(torch.optim.Adam):
    """For a fused Adam with one group of parameters. Its state is PyTorch's own."""

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        entries: list[Tensor | int] = []
        for weights in group["params"]:
            gradient, state = weights.grad, self.state.get(weights)
            if gradient is None:
                continue
            if not state or weights.numel() > LARGEST:
                entries = []
                break
            mean, square = state["exp_avg"], state["exp_avg_sq"]
            if not _alike(weights, gradient, mean, square):
                entries = []
                break
            entries += [weights, gradient, mean, square, state["step"], weights.numel()]
        changed: list = entries[::6]
        if not (entries and runs_natively(*changed)):
            super().step()
            return
        settings = [group["lr"], *group["betas"], group["eps"], group["weight_decay"]]
        call("adam_step", entries, len(changed), torch.tensor(settings, dtype=torch.float64))
        torch.autograd.graph.increment_version(changed)

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            return super().zero_grad(set_to_none)
        for weights in self.param_groups[0]["params"]:
            weights.grad = None


def _alike(weights: Tensor, *others: Tensor) -> bool:
    """Whether all lie in memory in one order, without gaps."""
    for layout in (torch.contiguous_format, torch.channels_last):
        if weights.is_contiguous(memory_format=layout):
            return all(other.is_contiguous(memory_format=layout) for other in others)
    return False
