"""Small multilayer perceptrons as one kernel each way, in place of a dozen small operations."""

from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from tstm.kernels.library import call, runs_natively

ACTIVATIONS: dict[type, int] = {nn.ReLU: 1, nn.ELU: 2, nn.Tanh: 3}
"""The numbers are those of dense.c."""
LARGEST = 1 << 18
"""Weights in a layer. PyTorch's products are as fast on larger ones, and use several threads."""


@dataclass(frozen=True)
class _Chain:
    layers: list[int]
    """For each layer: its inputs, its outputs, whether it is normed, and its activation."""
    tape: int

    def table(self, tensors: list[Tensor]) -> list[Tensor | None]:
        """Four entries a layer, of which the LayerNorm's two may be missing."""
        given, normed = iter(tensors), self.layers[2::4]
        return [next(given) if i < 2 or n else None for n in normed for i in range(4)]


class Dense(nn.Sequential):
    """Linear layers, each perhaps followed by a default LayerNorm, then by an activation.

    Any other sequence of modules runs as in `nn.Sequential`.
    """

    def __init__(self, *modules: nn.Module) -> None:
        super().__init__(*modules)
        self._layers = _describe(modules)

    def forward(self, inputs: Tensor, frozen: bool = False) -> Tensor:
        """`frozen` promises that no gradient of these parameters will be asked for."""
        layers = self._layers
        if not (
            layers and inputs.dim() == 2 and runs_natively(inputs, cast(Tensor, self[0].weight))
        ):
            return super().forward(inputs)
        if inputs.shape[1] != layers[0] or not len(inputs):
            return super().forward(inputs)
        # As `parameters()`, which would take longer than the arithmetic of one row.
        parameters: list[Any] = [p for module in self for p in module._parameters.values()]
        if not torch.is_grad_enabled():
            return _forward(inputs, _Chain(layers, 0), parameters, None)
        chain = _Chain(layers, call("dense_tape_floats", layers, len(layers) // 4))
        return _Dense.apply(
            inputs, chain, *([p.detach() for p in parameters] if frozen else parameters)
        )


def _describe(modules: tuple[nn.Module, ...]) -> list[int]:
    """`_Chain.layers`; empty if the kernel cannot run these modules."""
    layers: list[int] = []
    for module in modules:
        if type(module) is nn.Linear and module.bias is not None:
            layers += [module.in_features, module.out_features, 0, 0]
            if module.weight.numel() > LARGEST:
                return []
        elif type(module) is nn.LayerNorm and layers[-2:] == [0, 0]:
            layers[-2] = 1
        elif type(module) in ACTIVATIONS and layers[-1:] == [0]:
            layers[-1] = ACTIVATIONS[type(module)]
        else:
            return []
    return layers


def _forward(
    inputs: Tensor, chain: _Chain, parameters: list[Tensor], tapes: Tensor | None
) -> Tensor:
    rows, layers = inputs.shape[0], chain.layers
    outputs = inputs.new_empty(rows, layers[-3])
    table = chain.table([parameter.contiguous() for parameter in parameters])
    call("dense", inputs.contiguous(), layers, table, outputs, tapes, rows, len(layers) // 4)
    return outputs


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, chain: _Chain, *parameters: Tensor) -> Tensor:
        tapes = inputs.new_empty(-(-inputs.shape[0] // 32), chain.tape)
        ctx.chain = chain
        ctx.save_for_backward(tapes, *parameters)
        return _forward(inputs, chain, list(parameters), tapes)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        tapes, *parameters = (tensor.contiguous() for tensor in ctx.saved_tensors)
        chain, rows, (for_inputs, _, *for_parameters) = (
            ctx.chain,
            len(d_outputs),
            ctx.needs_input_grad,
        )
        d_inputs = tapes.new_empty(rows, chain.layers[0]) if for_inputs else None
        gradients = [torch.empty_like(p) for p in parameters] if any(for_parameters) else []
        buffers = (
            chain.table(parameters),
            tapes,
            d_inputs,
            chain.table(gradients) if gradients else None,
        )
        sizes = rows, len(chain.layers) // 4
        call("dense_backward", d_outputs.contiguous(), chain.layers, *buffers, *sizes)
        return d_inputs, None, *(gradients if gradients else (None,) * len(parameters))
