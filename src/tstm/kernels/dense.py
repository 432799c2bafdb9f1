"""Small multilayer perceptrons as one kernel each way, in place of a dozen small operations."""

from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from tstm.kernels.library import Unfit, call, require, runs_natively, switched_on
from tstm.kernels.match import Fast, untouched, weights
from tstm.policy.trunk import Mlp

ACTIVATIONS: dict[type, int] = {nn.ReLU: 1, nn.ELU: 2, nn.Tanh: 3}
"""The numbers are those of dense.c."""
LARGEST = 1 << 18
"""Weights in a layer. PyTorch's products are as fast on larger ones, and use several threads."""

Layers = tuple[int, ...]
"""For each layer: its inputs, its outputs, whether it is normed, and its activation."""

_frozen = ContextVar("frozen", default=False)
frozen = partial(switched_on, _frozen)
"""A promise that no gradient of an MLP's parameters will be asked for, which saves finding it."""


class FastMlp(Mlp, Fast):
    def match(self) -> tuple[Layers, list[Any]]:
        """The layers, and four parameters for each, of which the LayerNorm's two may be None."""
        layers: list[int] = []
        table: list[Any] = []
        module: Any
        for module in untouched(self)._modules.values():
            kind = type(untouched(module))
            if kind is nn.Linear:
                shape = module.out_features, layers[-3] if layers else module.in_features
                require(0 < shape[0] * shape[1] <= LARGEST, "PyTorch is as fast at its size")
                table += [*weights(module, shape, shape[0]), None, None]
                layers += [shape[1], shape[0], 0, 0]
            elif kind is nn.LayerNorm and layers[-2:] == [0, 0] and module.eps == 1e-5:
                table[-2:], layers[-2] = weights(module, (layers[-3],), layers[-3]), 1
            elif kind is nn.ELU and module.alpha != 1:
                raise Unfit("its ELU has another alpha")
            elif kind in ACTIVATIONS and layers[-1:] == [0]:
                layers[-1] = ACTIVATIONS[kind]
            else:
                raise Unfit(f"its {kind.__name__} is not in the kernel")
        require(layers, "it is empty")
        return tuple(layers), table

    def forward(self, input: Tensor) -> Tensor:
        if runs_natively(input):
            with suppress(Unfit):
                layers, table = self.match()
                require(input.shape[1:] == layers[:1] and input.numel())
                if not torch.is_grad_enabled():
                    return _forward(input, layers, table, None)
                if _frozen.get():
                    table = [None if p is None else p.detach() for p in table]
                return _Dense.apply(input, layers, *table)
        return super().forward(input)


def _forward(inputs: Tensor, layers: Layers, table: Any, tapes: Tensor | None) -> Tensor:
    rows = inputs.shape[0]
    outputs = inputs.new_empty(rows, layers[-3])
    call("dense", inputs.contiguous(), layers, table, outputs, tapes, rows, len(layers) // 4)
    return outputs


@cache
def _tape_floats(layers: Layers) -> int:
    return call("dense_tape_floats", layers, len(layers) // 4)


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layers: Layers, *table: Any) -> Tensor:
        tapes = inputs.new_empty(-(-inputs.shape[0] // 32), _tape_floats(layers))
        ctx.layers = layers
        ctx.save_for_backward(tapes, *table)
        return _forward(inputs, layers, table, tapes)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (tapes, *table), (for_inputs, _, *for_table) = ctx.saved_tensors, ctx.needs_input_grad
        layers, rows, learns = ctx.layers, d_outputs.shape[0], any(for_table)
        d_inputs = tapes.new_empty(rows, layers[0]) if for_inputs else None
        gradients = [torch.empty_like(p) if learns and p is not None else None for p in table]
        buffers = table, tapes, d_inputs, gradients if learns else None
        call("dense_backward", d_outputs.contiguous(), layers, *buffers, rows, len(layers) // 4)
        return d_inputs, None, *gradients
