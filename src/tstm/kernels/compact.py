"""The compact segmenter and the compact trunk on the kernels, with their parameters' gradients.

Maps are [N, C, H, W] by shape, square, and channels-last in memory.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from tstm.kernels.layers import empty_pictures
from tstm.kernels.library import LAST, Unfit, call, require, runs_natively
from tstm.kernels.match import Fast, conv, members, untouched
from tstm.policy.small_trunks import CompactTrunk, row_contrast
from tstm.segment.compact_network import LSTM_WIDTH, CompactNetwork

LANES = 8
"""Every layer's width must be a multiple of this."""
MOST_BLOCKS = 8

Gradients = tuple[Tensor | None, ...]


class FastCompactNetwork(CompactNetwork, Fast):
    def match(self) -> list[Tensor]:
        return self._encoder() + self._decoder()

    def encode(self, frames: Tensor) -> list[Tensor]:
        if runs_natively(frames) and not frames.requires_grad:
            with suppress(Unfit):
                require(frames.shape[1:] == (3, self.size, self.size) and len(frames))
                if _learning(parameters := self._encoder()):
                    merged, fine = _Encode.apply(frames, *parameters)
                else:
                    merged, fine, _ = _encode(frames, laid_out(parameters), keep=False)
                return [merged, merged, fine]
        return super().encode(frames)

    def decode(self, hidden: Tensor, *skips: Tensor) -> Tensor:
        if runs_natively(hidden):
            with suppress(Unfit):
                (merged, fine), parameters = skips, self._decoder()
                states, count, side = hidden + merged, len(fine), self.size // 4
                require(states.shape == (count, LSTM_WIDTH, side, side) and count)
                require(fine.shape[1:] == (self.settings.channels[0], 2 * side, 2 * side))
                if _learning([states, fine, *parameters]):
                    return _Decode.apply(states, fine, *parameters)
                states, fine, *parameters = laid_out([states, fine, *parameters])
                return _decode(states, fine, parameters, None)
        return super().decode(hidden, *skips)

    def _widths(self) -> tuple[int, int, int]:
        widths = untouched(self).settings.channels
        require(self.size % 4 == 0, "its frames' side is no multiple of 4")
        require(not any(width % LANES for width in widths), f"a width is no multiple of {LANES}")
        require(self.settings.blocks <= MOST_BLOCKS, f"it has more than {MOST_BLOCKS} blocks")
        return widths

    def _encoder(self) -> list[Tensor]:
        """In the order of compact_encode.c."""
        (fine, middle, coarse), layers = self._widths(), self._modules
        place: Any = self._parameters.get("place")
        fits = place is not None and place.shape == (2, coarse, -(-self.size // 8))
        require(fits, "its `place` was changed")
        blocks = members(layers["blocks"], nn.ModuleList, self.settings.blocks)
        return [
            place,
            *_rectified(layers["stem"], 12, fine, 1),
            *_rectified(layers["down1"], fine, middle, 3, 2, 1),
            *_rectified(layers["down2"], middle, coarse, 3, 2, 1),
            *conv(layers["overall"], coarse, coarse, 1),
            *conv(layers["context"], coarse, middle, 1),
            *_rectified(layers["merge"], middle, LSTM_WIDTH, 3, 1, 1),
            *(p for block in blocks for p in _rectified(block, coarse, coarse, 3, 1, 1)),
        ]

    def _decoder(self) -> list[Tensor]:
        fine = self._widths()[0]
        up = conv(self.up, LSTM_WIDTH, fine, 2, 2, kind=nn.ConvTranspose2d)
        return up + conv(self.head, fine, 4, 3, 1, 1)


class FastCompactTrunk(CompactTrunk, Fast):
    def match(self) -> list[Tensor]:
        convs, parameters = members(untouched(self).convs, nn.ModuleList, 3), []
        inputs = getattr(convs[0], "in_channels", 0)
        for layer, (outputs, kernel, stride) in zip(convs, CompactTrunk.LAYERS, strict=True):
            parameters += conv(layer, inputs, outputs, kernel, stride)
            inputs = outputs
        return parameters

    def forward(self, views: Tensor) -> Tensor:
        if runs_natively(views) and not views.requires_grad:
            with suppress(Unfit):
                parameters = self.match()
                require(views.dim() == 5 and len(views) and views.shape[3] == views.shape[4])
                require(views.shape[1] * views.shape[2] == parameters[0].shape[1])
                seen = row_contrast(views, self.contrast).contiguous()
                return _Trunk.apply(seen, self.motion_gain, CompactTrunk.LAYERS, *parameters)
        return super().forward(views)


def _rectified(pair: Any, *sizes: Any) -> list[Tensor]:
    """The weights of a convolution with a ReLU after it."""
    layer, activation = members(pair, nn.Sequential, 2)
    untouched(activation, nn.ReLU)
    return conv(layer, *sizes)


def _learning(tensors: Iterable[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def laid_out(tensors: Iterable[Tensor]) -> list[Tensor]:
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
        parameters = laid_out(given)
        merged, fine, tapes = _encode(frames, parameters, keep=True)
        ctx.save_for_backward(fine, merged, tapes, *parameters)
        return merged, fine

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_merged: Tensor, d_fine: Tensor) -> Gradients:
        fine, merged, tapes, *parameters = ctx.saved_tensors
        sizes, gradients = _encoder_sizes(2 * fine.shape[-1], parameters), _like(parameters)
        maps = fine, merged, tapes, *laid_out([d_fine, d_merged])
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
        states, fine, *parameters = laid_out(given)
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


class _Trunk(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, views: Tensor, gain: float, layers: Sequence[Sequence[int]], *given: Tensor
    ) -> Tensor:
        count, frames, channels, _, side = views.shape
        ctx.sizes = [frames, channels, side, *(number for layer in layers for number in layer)]
        ctx.gain, parameters, maps = views.new_tensor(gain), laid_out(given), []
        for outputs, kernel, stride in layers:
            require(side >= kernel)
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
