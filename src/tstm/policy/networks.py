"""Trunks and heads. A trunk maps views [B, k, ...] to flat features [B, trunk.width]."""

import torch
from torch import Tensor, nn

from tstm.policy.settings import NetworkSettings
from tstm.policy.small_trunks import CompactTrunk, GlimpseTrunk
from tstm.policy.trunk import ConvTrunk, Mlp, Trunk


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
        return self.convolve(views.flatten(1, 2) / 255)


def build_trunk(
    settings: NetworkSettings, shape: tuple[int, ...], masked: bool, places: int = 2
) -> Trunk:
    """For one camera. The last three are a `Perception`'s."""
    if len(shape) == 2:
        sizes = settings.glimpse_hidden, settings.motion_gain, places
        return GlimpseTrunk(shape, *sizes, settings.normalise)
    if settings.trunk == "compact":
        return CompactTrunk(shape, settings.motion_gain, None if masked else settings.contrast)
    return PaperTrunk(shape)


def projection(inputs: int, outputs: int) -> Mlp:
    return Mlp(nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.Tanh())


def mlp(inputs: int, hidden: int, outputs: int, norm: type[nn.Module] | None) -> Mlp:
    """Two hidden layers, each followed by `norm`, if any, and ReLU."""
    layers: list[nn.Module] = []
    for width in (inputs, hidden):
        layers += [nn.Linear(width, hidden), *([norm(hidden)] if norm else []), nn.ReLU(True)]
    return Mlp(*layers, nn.Linear(hidden, outputs))


def head(inputs: int, outputs: int, settings: NetworkSettings) -> Mlp:
    return mlp(inputs, settings.hidden, outputs, nn.LayerNorm if settings.layer_norm else None)


def prepare(module: nn.Module, settings: NetworkSettings, device: torch.device) -> None:
    """Initialise a network as the settings ask, and move it to the device."""
    if settings.orthogonal:
        module.apply(initialise)
    module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
