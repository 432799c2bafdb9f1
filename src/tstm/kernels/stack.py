"""The paper's trunk on the kernels, with gradients: a 3x3 of stride 2, then 3x3s of stride 1."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.grad import conv2d_input

from tstm.kernels.layers import Finish, convolve, empty_pictures, kernel_points, scratch
from tstm.kernels.library import LAST, Unfit, call, require, runs_natively
from tstm.kernels.match import Fast, conv, members, untouched
from tstm.policy.networks import PaperTrunk

WIDTH = 32
ROWS = 8
"""Pictures that a thread takes through all layers together, while they are in cache."""
G = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
"""Winograd's kernel transform, times 24."""


class FastPaperTrunk(PaperTrunk, Fast):
    def match(self) -> list[Tensor]:
        first, *rest = members(untouched(self).convs, nn.ModuleList, 11)
        parameters = conv(first, getattr(first, "in_channels", 0), WIDTH, 3, 2)
        return parameters + [p for layer in rest for p in conv(layer, WIDTH, WIDTH, 3)]

    def forward(self, views: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or not views.is_cpu:
            return super().forward(views)
        with suppress(Unfit):
            (first, *rest), pictures = self.match(), views.flatten(1, 2)
            # Before the first step the biases are zero, so a masked background reaches each ReLU as
            # exactly zero. Winograd's rounding would tip it either way, and change the gradient.
            if not runs_natively(pictures) or (torch.is_grad_enabled() and not rest[2].any()):
                parts = pictures.split(ROWS * torch.get_num_threads())
                return torch.cat([self.convolve(part / 255) for part in parts])
            # Scaling the weight gives the same product, without a pass over the pictures.
            return conv_stack(pictures, [first / 255, *rest]).permute(0, 2, 3, 1).flatten(1)
        return super().forward(views)


def conv_stack(pictures: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """Unpadded convolutions of 32 channels with ReLU between; the result is channels-last.

    `parameters` are each layer's weight and bias in turn.
    """
    require(pictures.dim() == 4 and pictures.shape[1] == parameters[0].shape[1] and len(pictures))
    require(min(pictures.shape[2:]) >= 2 * len(parameters) - 1)
    if torch.is_grad_enabled():
        return _Stack.apply(pictures, *parameters)
    return torch.cat([maps[-1] for maps in _activations(pictures, parameters)])


def _activations(pictures: Tensor, parameters: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """For each few pictures: themselves, and every layer's output."""
    threads = torch.get_num_threads()
    first = parameters[0].permute(1, 2, 3, 0).contiguous()
    layers = list(zip(map(kernel_points, parameters[2::2]), parameters[3::2], strict=True))
    for part in pictures.split(ROWS * threads):
        count, _, height, width = part.shape
        maps = [
            part.contiguous(),
            empty_pictures(count, WIDTH, (height - 1) // 2, (width - 1) // 2),
        ]
        call("stem", maps[0], first, parameters[1], maps[1], *part.shape, threads)
        for depth, (points, bias) in enumerate(layers, 1):
            finish = Finish.RELU if depth < len(layers) else Finish.PLAIN
            maps.append(convolve(maps[-1], points, bias, finish, pad=0))
        yield maps


class _Stack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pictures: Tensor, *parameters: Tensor) -> Tensor:
        parts = list(_activations(pictures, parameters))
        ctx.depth = len(parameters) // 2
        ctx.save_for_backward(*parameters[::2], *(m for maps in parts for m in maps[:-1]))
        return torch.cat([maps[-1] for maps in parts])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        depth, saved, threads = ctx.depth, ctx.saved_tensors, torch.get_num_threads()
        first, *weights = saved[:depth]
        turned = [kernel_points(weight.transpose(0, 1)) for weight in weights]
        stem_sums = gradient.new_zeros(threads, first.numel() + WIDTH)
        sums = gradient.new_zeros(depth - 1, threads, (36 * WIDTH + 1) * WIDTH)
        space, inputs = scratch(WIDTH, WIDTH, threads), []
        parts = [saved[start : start + depth] for start in range(depth, len(saved), depth)]
        shares = gradient.split([len(maps[0]) for maps in parts])
        for (pictures, *maps), share in zip(parts, shares, strict=True):
            after = share.contiguous(memory_format=LAST)
            for i in reversed(range(depth - 1)):
                before = empty_pictures(*maps[i].shape)
                sizes = len(before), *before.shape[2:], threads
                call("convolve_backward", maps[i], turned[i], after, before, sums[i], space, *sizes)
                after = before
            call("stem_backward", pictures, after, stem_sums, *pictures.shape, threads)
            if ctx.needs_input_grad[0]:
                inputs.append(conv2d_input(pictures.shape, first, after, stride=2))

        stem, layers, g = stem_sums.sum(0), sums.sum(1), gradient.new_tensor(G) / 24
        points = layers[:, :-WIDTH].unflatten(1, (6, 6, WIDTH, WIDTH))
        kernels = torch.einsum("labio,ay,bx->loiyx", points, g, g)
        found = [stem[:-WIDTH].view(-1, 3, 3, WIDTH).permute(3, 0, 1, 2), stem[-WIDTH:]]
        for kernel, bias in zip(kernels, layers[:, -WIDTH:], strict=True):
            found += [kernel, bias]
        return torch.cat(inputs) if inputs else None, *found
