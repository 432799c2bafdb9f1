"""The compact segmenter and the compact trunk on the kernels, with their parameters' gradients.

Maps are [N, C, H, W] by shape, square, and channels-last in memory.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tstm.kernels.layers import LAST, empty_pictures
from tstm.kernels.library import call

LANES = 8
"""Every layer's width must be a multiple of this."""
MOST_BLOCKS = 8

Gradients = tuple[Tensor | None, ...]


def encode(frames: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The merged and the fine map. compact_encode.c gives the order of the parameters."""
    if _learning(parameters):
        return _Encode.apply(frames, *parameters)
    return _encode(frames, _laid_out(parameters), keep=False)[:2]


def decode(states: Tensor, fine: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """Logits [N, 1, H, W]. The parameters are the transposed convolution's, then the head's."""
    if _learning([states, fine, *parameters]):
        return _Decode.apply(states, fine, *parameters)
    states, fine = _laid_out([states, fine])
    return _decode(states, fine, _laid_out(parameters), None)


def lstm_windows(inputs: list[Tensor], parameters: Sequence[Tensor]) -> list[Tensor]:
    """A separable ConvLSTM's hidden state after each input, from a state of zero."""
    states = _Lstm.apply(torch.cat(inputs), len(inputs), *parameters)
    return list(states.split(len(inputs[0])))


def small_trunk(
    views: Tensor, gain: float, layers: Sequence[Sequence[int]], parameters: Sequence[Tensor]
) -> Tensor:
    """Views [B, k, C, S, S] through three layers, each (outputs, kernel, stride), and flattened."""
    return _Trunk.apply(views.contiguous(), gain, layers, *parameters)


def _learning(tensors: Iterable[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def _laid_out(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [t.contiguous(memory_format=LAST) if t.dim() == 4 else t.contiguous() for t in tensors]


def _like(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [torch.empty_like(tensor) for tensor in tensors]


def _encoder_sizes(size: int, parameters: Sequence[Tensor]) -> list[int]:
    widths = [parameters[bias].shape[0] for bias in (2, 4, 6, 12)]
    return [size, *widths, (len(parameters) - 13) // 2]


def _encode(
    frames: Tensor, parameters: Sequence[Tensor], keep: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    count, _, _, size = frames.shape
    sizes = _encoder_sizes(size, parameters)
    fine = empty_pictures(count, sizes[1], size // 2, size // 2)
    merged = empty_pictures(count, sizes[4], size // 4, size // 4)
    tapes = frames.new_empty(count, call("encoder_tape_floats", sizes)) if keep else None
    frames = frames.contiguous(memory_format=LAST)
    call("compact_encode", frames, parameters, sizes, fine, merged, tapes, count)
    return merged, fine, tapes


class _Encode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, frames: Tensor, *given: Tensor) -> tuple[Tensor, Tensor]:
        parameters = _laid_out(given)
        merged, fine, tapes = _encode(frames, parameters, keep=True)
        ctx.save_for_backward(fine, merged, tapes, *parameters)
        return merged, fine

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_merged: Tensor, d_fine: Tensor) -> Gradients:
        fine, merged, tapes, *parameters = ctx.saved_tensors
        sizes, gradients = _encoder_sizes(2 * fine.shape[-1], parameters), _like(parameters)
        maps = fine, merged, tapes, *_laid_out([d_fine, d_merged])
        call("compact_encode_backward", parameters, sizes, *maps, gradients, len(fine))
        return None, *gradients


def _decoder_sizes(states: Tensor, fine: Tensor) -> tuple[int, ...]:
    count, channels, _, half = fine.shape
    return count, half, channels, states.shape[1]


def _decode(
    states: Tensor, fine: Tensor, parameters: Sequence[Tensor], tapes: Tensor | None
) -> Tensor:
    sizes = _decoder_sizes(states, fine)
    logits = fine.new_empty(sizes[0], 1, 2 * sizes[1], 2 * sizes[1])
    call("compact_decode", states, fine, parameters, logits, tapes, *sizes)
    return logits


class _Decode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *given: Tensor) -> Tensor:
        states, fine, *parameters = _laid_out(given)
        tapes = torch.empty_like(fine)
        ctx.save_for_backward(states, tapes, *parameters)
        return _decode(states, fine, parameters, tapes)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_logits: Tensor) -> Gradients:
        states, tapes, *parameters = ctx.saved_tensors
        d_states, d_fine, *gradients = _like(ctx.saved_tensors)
        buffers = states, tapes, parameters, d_logits.contiguous(), d_states, d_fine, gradients
        call("compact_decode_backward", *buffers, *_decoder_sizes(states, tapes))
        return d_states, d_fine, *gradients


class _Lstm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, frames: int, *given: Tensor) -> Tensor:
        inputs, *parameters = _laid_out([inputs, *given])
        steps, width, _, side = inputs.shape
        states, tapes = torch.empty_like(inputs), inputs.new_empty(7 * inputs.numel())
        ctx.sizes = frames, steps // frames, side, width
        call("lstm_windows", inputs, parameters, states, tapes, *ctx.sizes)
        ctx.save_for_backward(inputs, states, tapes, *parameters)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_states: Tensor) -> Gradients:
        inputs, states, tapes, *parameters = ctx.saved_tensors
        d_inputs, *gradients = _like([inputs, *parameters])
        maps = states, tapes, d_states.contiguous(memory_format=LAST), d_inputs
        call("lstm_windows_backward", inputs, parameters, *maps, gradients, *ctx.sizes)
        return d_inputs, None, *gradients


class _Trunk(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, views: Tensor, gain: float, layers: Sequence[Sequence[int]], *given: Tensor
    ) -> Tensor:
        count, frames, channels, _, side = views.shape
        ctx.sizes = [frames, channels, side, *(number for layer in layers for number in layer)]
        ctx.gain, parameters, maps = views.new_tensor(gain), _laid_out(given), []
        for outputs, kernel, stride in layers:
            side = (side - kernel) // stride + 1
            maps.append(views.new_empty(count, side * side * outputs))
        call("small_trunk", views, ctx.gain, parameters, ctx.sizes, maps, count)
        ctx.save_for_backward(views, *maps, *parameters)
        return maps[-1]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> Gradients:
        views, *saved = ctx.saved_tensors
        maps, parameters = saved[:3], saved[3:]
        gradients = _like(parameters)
        buffers = parameters, ctx.sizes, maps, d_outputs.contiguous(), gradients
        call("small_trunk_backward", views, ctx.gain, *buffers, len(views))
        return None, None, None, *gradients
