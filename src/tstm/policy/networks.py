"""Trunks and heads. A trunk maps views [B, k, ...] to flat features [B, trunk.width]."""

import torch
from torch import Tensor, nn

from tstm.kernels.dense import Dense
from tstm.kernels.library import runs_natively
from tstm.kernels.stack import ROWS, conv_stack
from tstm.policy.settings import NetworkSettings
from tstm.policy.small_trunks import CompactTrunk, GlimpseTrunk
from tstm.policy.trunk import ConvTrunk, Trunk


def initialise(module: nn.Module) -> None:
    """Orthogonal linear layers, and kernels that are zero but for an orthogonal centre tap."""
    if not isinstance(module, nn.Linear | nn.Conv2d):
        return
    with torch.no_grad():
        if isinstance(module, nn.Linear):
            nn.init.orthogonal_(module.weight)
        else:
            outputs, inputs, side, _ = module.weight.shape
            tap = nn.init.orthogonal_(torch.empty(outputs, inputs), 2**0.5)
            module.weight.zero_()[:, :, side // 2, side // 2] = tap
        if module.bias is not None:
            module.bias.zero_()


class PaperTrunk(ConvTrunk):
    def __init__(self, shape: tuple[int, ...]) -> None:
        frames, channels, side, _ = shape
        super().__init__(frames * channels, side, [(32, 3, 2)] + 10 * [(32, 3, 1)])

    def forward(self, views: Tensor) -> Tensor:
        pictures = views.flatten(1, 2)
        parameters: list[Tensor] = [p for conv in self.convs for p in conv.parameters(False)]
        if torch.compiler.is_compiling() or not pictures.is_cpu:
            return self.convolve(pictures / 255)
        if not runs_natively(pictures, parameters[0]) or self._on_the_kink():
            parts = pictures.split(ROWS * torch.get_num_threads())
            return torch.cat([self.convolve(part / 255) for part in parts])
        parameters[0] = parameters[0] / 255  # the same product, without a pass over the pictures
        return conv_stack(pictures, parameters).permute(0, 2, 3, 1).flatten(1)

    def _on_the_kink(self) -> bool:
        """Before the first step the biases are zero, so a masked background reaches each ReLU as
        exactly zero. Winograd's rounding would tip it either way, and change the gradient."""
        return torch.is_grad_enabled() and not self.get_parameter("convs.1.bias").any()


def build_trunk(settings: NetworkSettings, shape: tuple[int, ...], masked: bool) -> Trunk:
    if len(shape) == 2:
        return GlimpseTrunk(shape, settings.glimpse_hidden, settings.motion_gain)
    if settings.trunk == "compact":
        return CompactTrunk(shape, settings.motion_gain, None if masked else settings.contrast)
    return PaperTrunk(shape)


def projection(inputs: int, outputs: int) -> Dense:
    return Dense(nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.Tanh())


def mlp(inputs: int, hidden: int, outputs: int, norm: type[nn.Module] | None) -> Dense:
    """Two hidden layers, each followed by `norm`, if any, and ReLU."""
    layers: list[nn.Module] = []
    for width in (inputs, hidden):
        layers += [nn.Linear(width, hidden), *([norm(hidden)] if norm else []), nn.ReLU(True)]
    return Dense(*layers, nn.Linear(hidden, outputs))


def head(inputs: int, outputs: int, settings: NetworkSettings) -> Dense:
    return mlp(inputs, settings.hidden, outputs, nn.LayerNorm if settings.layer_norm else None)


def prepare(module: nn.Module, settings: NetworkSettings, device: torch.device) -> None:
    """Initialise a network as the settings ask, and move it to the device."""
    if settings.orthogonal:
        module.apply(initialise)
    module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
