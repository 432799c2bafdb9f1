"""Muon (Jordan et al. 2024) for convolutions, with Adam for everything else.

A small network trained for a few thousand batches learns much faster with it than with Adam
alone. PyTorch's own Muon takes only matrices and computes in bfloat16, which most CPUs emulate.
"""

import torch
from torch import Tensor, nn

MOMENTUM = 0.92
NEGLIGIBLE = 1e-20
"""The momentum of a dead unit would decay into the denormal range, where processors crawl."""


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring the singular values near 1, by five Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        terms = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, terms, matrix, beta=3.4445)
    return matrix


class Muon(torch.optim.Adam):
    def __init__(self, network: nn.Module, lr: float, kernel_rate: float) -> None:
        self._kernel_rate = kernel_rate
        parameters = list(network.parameters())
        # Depthwise kernels and the narrow head have too few rows or columns to gain from it.
        self._kernels = [p for p in parameters if p.dim() == 4 and min(p.shape[:2]) > 4]
        super().__init__(parameters, lr, (0.9, 0.99), fused=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 1.0)
        lr = self._kernel_rate * self.param_groups[0]["lr"]
        for kernel in self._kernels:
            gradient, kernel.grad = kernel.grad, None  # so that Adam passes over it
            assert gradient is not None
            if not self.state[kernel]:  # Adam's loading expects a step count in every state
                self.state[kernel] = {"step": torch.zeros(()), "momentum": torch.zeros_like(kernel)}
            momentum = self.state[kernel]["momentum"].lerp_(gradient, 1 - MOMENTUM)
            momentum.copy_(momentum.hardshrink(NEGLIGIBLE))
            change = orthogonalise(gradient.lerp(momentum, MOMENTUM).flatten(1))
            scale = max(1, change.shape[0] / change.shape[1]) ** 0.5
            kernel.mul_(1 - 0.01 * lr).sub_(change.reshape(kernel.shape), alpha=lr * scale)
        super().step()
