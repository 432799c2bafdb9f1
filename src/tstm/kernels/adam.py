"""Adam with less bookkeeping. On small networks, PyTorch's takes longer than the arithmetic."""

import struct
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from tstm.kernels.library import LAST, Unfit, call, require, runs_natively

LARGEST = 1 << 18
"""Numbers in a tensor. With larger ones, PyTorch's threads pay."""
VARIANTS = "amsgrad", "maximize", "decoupled_weight_decay"


class Adam(torch.optim.Adam):
    """Its state is PyTorch's own, and so is any step that the kernel cannot take."""

    def step(self, closure: Any = None) -> Any:
        group, *others = self.param_groups
        usual = not (closure or others or any(map(group.get, VARIANTS)))
        if usual and runs_natively(group["params"][0]):
            with suppress(Unfit):
                return self._step(group)
        return super().step(closure)

    def _step(self, group: dict[str, Any]) -> None:
        entries: list[Any] = []
        for weights in group["params"]:
            if (gradient := weights.grad) is None:
                continue
            state: Any = self.state.get(weights)
            count = weights.numel()
            require(state and count <= LARGEST)
            mean, square, steps = state["exp_avg"], state["exp_avg_sq"], state["step"]
            shape = weights.shape
            require(shape == gradient.shape == mean.shape == square.shape and steps.numel() == 1)
            require(len(shape) != 4 or _alike(weights, gradient, mean, square))
            entries += [weights, gradient, mean, square, steps, count]
        settings = group["lr"], *group["betas"], group["eps"], group["weight_decay"]
        call("adam_step", entries, len(entries) // 6, struct.pack("5d", *settings))
        torch.autograd.graph.increment_version(entries[::6])

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none or len(self.param_groups) > 1:
            return super().zero_grad(set_to_none)
        for weights in self.param_groups[0]["params"]:
            weights.grad = None


def _alike(*tensors: Tensor) -> bool:
    """Whether all lie in memory in one order."""
    layouts = LAST, torch.contiguous_format
    return any(all(t.is_contiguous(memory_format=order) for t in tensors) for order in layouts)
