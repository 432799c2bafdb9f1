"""What trunks share. A trunk maps views [B, k, ...] to flat features [B, trunk.width]."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from tstm.core.errors import UserError


class Mlp(nn.Sequential):
    """Linear layers, each perhaps followed by a norm and an activation."""


class Trunk(nn.Module):
    width: int


class CameraTrunks(Trunk):
    """A trunk for each camera's frames, so that none takes a change of camera for motion."""

    def __init__(self, trunks: list[Trunk]) -> None:
        super().__init__()
        self.trunks, self.width = nn.ModuleList(trunks), sum(trunk.width for trunk in trunks)

    def forward(self, views: Tensor) -> Tensor:
        pairs = zip(self.trunks, views.chunk(len(self.trunks), 1), strict=True)
        return torch.cat([trunk(own) for trunk, own in pairs], 1)


def per_camera(make: Callable[[], Trunk], cameras: int) -> Trunk:
    return make() if cameras == 1 else CameraTrunks([make() for _ in range(cameras)])


class ConvTrunk(Trunk):
    """Unpadded convolutions, each (channels, kernel, stride), over the stacked frames."""

    def __init__(self, inputs: int, side: int, layers: list[tuple[int, int, int]]) -> None:
        super().__init__()
        self.convs = nn.ModuleList()
        for outputs, kernel, stride in layers:
            self.convs.append(nn.Conv2d(inputs, outputs, kernel, stride))
            inputs, side = outputs, (side - kernel) // stride + 1
        if side < 1:
            raise UserError(
                "The picture is too small for the encoder. Raise --env.size or lower --view.shrink."
            )
        self.width = inputs * side * side

    def convolve(self, pictures: Tensor) -> Tensor:
        features = self.convs[0](pictures.contiguous(memory_format=torch.channels_last))
        for conv in self.convs[1:]:
            features = conv(features.relu())
        return features.permute(0, 2, 3, 1).flatten(1)  # the order in memory: no copy
