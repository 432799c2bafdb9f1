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


class RunningNorm(nn.Module):
    """Centres and scales [B, ..., n] by what updates have seen. What varies by less than `floor`
    stays small, since that may be the segmenter's noise."""

    MEMORY = 1000
    """Batches."""
    rows = 32
    """It learns from so many of each batch that has gradients."""
    mean: Tensor
    variance: Tensor
    batches: Tensor

    def __init__(self, width: int, floor: float) -> None:
        super().__init__()
        self.floor = floor
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))
        self.register_buffer("batches", torch.zeros(()))

    def forward(self, values: Tensor) -> Tensor:
        if self.rows and self.training and torch.is_grad_enabled():
            self.learn(values.detach()[: self.rows].flatten(0, -2).float())
        return self.scaled(values)

    def scaled(self, values: Tensor) -> Tensor:
        return (values - self.mean) * (self.variance + self.floor**2).rsqrt()

    def learn(self, rows: Tensor) -> None:
        rate = 1 / self.batches.add_(1).clamp(max=self.MEMORY)
        self.mean.lerp_(rows.mean(0), rate)
        self.variance.lerp_((rows - self.mean).square().mean(0), rate)


class GlimpseTrunk(Trunk):
    """One small MLP codes each glimpse alone; motion is the change of code and places."""

    CODE = 32

    def __init__(
        self,
        shape: tuple[int, ...],
        hidden: int,
        motion_gain: float,
        places: int = 2,
        normalise: bool = False,
    ) -> None:
        super().__init__()
        frames, length = shape
        self.code = Mlp(
            nn.Linear(length - places, hidden),
            nn.LayerNorm(hidden),
            nn.ELU(),
            nn.Linear(hidden, self.CODE),
        )
        self.motion_gain, self.width = motion_gain, frames * (self.CODE + places)
        self.places = places
        self.sample_norm = RunningNorm(length - places, 0.25) if normalise else nn.Identity()
        self.place_norm = RunningNorm(frames * places, 0.1) if normalise else nn.Identity()

    def forward(self, views: Tensor) -> Tensor:
        samples, places = views[..., : -self.places], views[..., -self.places :]
        codes = self.code(self.sample_norm(samples).flatten(0, 1)).unflatten(0, views.shape[:2])
        moves = self.place_norm(with_differences(places, self.motion_gain).flatten(1))
        steps = with_differences(codes, self.motion_gain), moves.unflatten(1, places.shape[1:])
        return torch.cat(steps, 2).flatten(1)
