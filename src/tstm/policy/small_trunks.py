"""The trunks that learn in minutes on a CPU."""

import torch
from torch import Tensor, nn

from tstm.policy.trunk import ConvTrunk, Mlp, Trunk


def with_differences(steps: Tensor, gain: float) -> Tensor:
    """[B, k, ...] to the change at each step, then the newest step itself."""
    return torch.cat([gain * (steps[:, 1:] - steps[:, :-1]), steps[:, -1:]], 1)


def row_contrast(views: Tensor, gain: float | None) -> Tensor:
    """Each pixel's difference from the mean of its row.

    Sky, wall and floor otherwise outweigh the few pixels that move, and learning starts late.
    """
    return views if gain is None else gain * (views - views.mean(-1, keepdim=True))


class CompactTrunk(ConvTrunk):
    LAYERS = (16, 6, 3), (32, 3, 2), (32, 3, 1)

    def __init__(
        self, shape: tuple[int, ...], motion_gain: float, contrast: float | None = None
    ) -> None:
        frames, channels, side, _ = shape
        super().__init__(frames * channels, side, list(self.LAYERS))
        self.motion_gain, self.contrast = motion_gain, contrast

    def forward(self, views: Tensor) -> Tensor:
        views = row_contrast(views, self.contrast)
        planes = with_differences(views / 128, self.motion_gain).flatten(1, 2).unbind(1)
        # Channels-last. With so few channels, stacking is several times faster than `contiguous`.
        return self.convolve(torch.stack(planes, 3).permute(0, 3, 1, 2)).relu()


class GlimpseTrunk(Trunk):
    """One small MLP codes each glimpse alone; motion is the change of code and centre."""

    CODE = 32

    def __init__(self, shape: tuple[int, ...], hidden: int, motion_gain: float) -> None:
        super().__init__()
        frames, length = shape
        self.code = Mlp(
            nn.Linear(length - 2, hidden),
            nn.LayerNorm(hidden),
            nn.ELU(),
            nn.Linear(hidden, self.CODE),
        )
        self.motion_gain, self.width = motion_gain, frames * (self.CODE + 2)

    def forward(self, views: Tensor) -> Tensor:
        codes = self.code(views.flatten(0, 1)[:, :-2]).unflatten(0, views.shape[:2])
        steps = torch.cat([codes, views[..., -2:]], 2)
        return with_differences(steps, self.motion_gain).flatten(1)
