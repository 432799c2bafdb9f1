"""What the encoder reads of a (masked) frame: a picture, or a glimpse centred on the mask."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tstm.core.types import Masks
from tstm.policy.settings import GlimpseSettings
from tstm.segment.parts import POSE

CENTRE_UNIT = 10.0
"""Pixels in one unit of a glimpse's centre and poses."""
THICKNESS = 2.5
"""Pixels over which `focus` judges how thick the mask is."""
OUTLINE_SOFTNESS = 0.044
"""Of the span: the distance over which a pixel's say in an outline's end grows e-fold."""
MASS_UNIT = 8.0
"""Pixels in one unit of an outline's amounts of mask."""
MIDDLE = 1 / 3
"""Of the frame's side. Parts of a mask that lies further from the centre may be out of view."""


class Picture(nn.Module):
    """The masked frame, [3, side, side] in 0..255."""

    stored_as = torch.uint8

    def __init__(self, size: int, shrink: int) -> None:
        super().__init__()
        self.shrink = shrink
        self.shape: tuple[int, ...] = (3, size // shrink, size // shrink)

    def forward(self, frames: Tensor, masks: Tensor | None, poses: Tensor | None = None) -> Tensor:
        """Frames [B, k, 3, H, W] and masks [B, k, H, W] to views [B, k, *shape]."""
        if masks is not None:
            frames = frames * masks[:, :, None]
        if self.shrink == 1:
            return frames
        return F.avg_pool2d(frames.flatten(0, 1), self.shrink).unflatten(0, frames.shape[:2])

    def picture(self, view: Tensor) -> Tensor:
        """One view as RGB [3, side, side] in 0..255, for people to look at."""
        return view

    def part_size(self, views: Tensor) -> Tensor:
        return torch.full_like(views[:, 0, 0, 0], torch.inf)


class Glimpse(nn.Module):
    """A small blurred crop of the masked frame around the mask's centre, each part's pose, and
    that centre.

    Centring separates where the agent is from how it is posed, and gives a small agent more
    samples. The blur makes the view a smooth function of the pose, which is what random shifts
    teach a convolutional encoder over many updates.
    """

    stored_as = torch.float16
    pixels: Tensor
    offsets: Tensor
    smoothing: Tensor

    def __init__(self, size: int, settings: GlimpseSettings, parts: int = 0) -> None:
        super().__init__()
        self.span = settings.span or float(size)
        self.colour = parts < 2 if settings.colour is None else settings.colour
        self.sigma = max(settings.blur * self.span / settings.side, 0.5)
        self.samples = (3 if self.colour else 1) * settings.side**2
        self.outline = settings.outline
        self.places = POSE * parts + 2
        """The numbers at its end that are lengths in the frame."""
        self.shape = (self.samples + 6 * settings.side * self.outline + self.places,)
        offsets = ((torch.arange(settings.side) + 0.5) / settings.side - 0.5) * self.span
        self.register_buffer("pixels", torch.arange(size) - (size - 1) / 2, persistent=False)
        self.register_buffer("offsets", offsets, persistent=False)
        self.follow, self.focus = settings.follow, settings.focus
        smoothing = _gaussian(self.pixels[:, None] - self.pixels, THICKNESS)
        self.register_buffer("smoothing", smoothing, persistent=False)

    def forward(self, frames: Tensor, masks: Tensor, poses: Tensor | None = None) -> Tensor:
        """Frames [B, k, 3, H, W], masks [B, k, H, W] and poses [B, k, P, 6] to views."""
        masked = frames * masks[:, :, None]
        if self.colour:
            masked = masked / 128
        else:
            masked = masked.sum(2, keepdim=True)
            area = masks.sum((2, 3))[..., None, None, None]
            masked = masked * (2 * area / (masked.sum((3, 4), keepdim=True) + 1))
        centre = self._centre(masks) if self.follow else torch.zeros_like(masks[:, :, 0, :2])
        distance = centre[..., None, None] + self.offsets[:, None] - self.pixels
        weights = _gaussian(distance, self.sigma)
        samples = weights[:, :, :1] @ masked @ weights[:, :, 1:].transpose(-1, -2)
        outline = [self._outline(masks, centre, distance)] if self.outline else []
        places = centre if poses is None else torch.cat([poses.flatten(2), centre], 2)
        return torch.cat([samples.flatten(2), *outline, places / CENTRE_UNIT], 2)

    def picture(self, view: Tensor) -> Tensor:
        """One view as RGB [3, side, side] in 0..255, for people to look at."""
        side = len(self.offsets)
        planes = view[: self.samples].view(-1, side, side)
        return (128 * planes).expand(3, side, side).clamp(0, 255)

    def part_size(self, views: Tensor) -> Tensor:
        """Of views [B, *shape], the geometric mean of the parts' areas in pixels, which falls far
        if large ones are missing. Infinite where it cannot be judged."""
        places = CENTRE_UNIT * views[:, -self.places :]
        sides, centre = places[:, POSE - 1 : -2 : POSE], places[:, -2:]
        if self.places == 2:
            return torch.full_like(centre[:, 0], torch.inf)
        in_view = centre.abs().amax(1) < MIDDLE * len(self.pixels)
        return torch.where(in_view, (2 * sides.log().mean(1)).exp(), torch.inf)

    def _outline(self, masks: Tensor, centre: Tensor, distance: Tensor) -> Tensor:
        """For each row of samples, then each column: the mask's soft reach either way from the
        centre, and its amount. Unlike a sample, a reach moves in proportion to a limb."""
        bands = _gaussian(distance, max(self.span / len(self.offsets) / 2, 0.5))
        profiles = bands @ torch.stack([masks, masks.transpose(2, 3)], 2)
        softness = OUTLINE_SOFTNESS * self.span
        along = self.pixels - torch.stack([centre[..., 1], centre[..., 0]], 2)[..., None]
        along = (along / softness).clamp(-14, 14)
        mass = profiles.sum(4, keepdim=True)
        pulls = profiles @ torch.stack([along, -along], 4).exp()
        reach = softness * ((pulls + 1e-3) / (mass + 1e-3)).log() * mass / (mass + 1)
        return torch.cat([reach / CENTRE_UNIT, mass / MASS_UNIT], 4).flatten(2)

    def _centre(self, masks: Tensor) -> Tensor:
        """(row, column) of the mask's centroid, taken again without the specks far from it."""
        if self.focus:
            masks = masks * (1e-3 + 4 * self.smoothing @ masks @ self.smoothing) ** self.focus
        centre = self._centroid(masks)
        reach = ((centre[..., None] - self.pixels).abs() / self.span).clamp(max=1)
        near = (4 - 6 * reach).clamp(1e-3, 1)
        return self._centroid(masks * near[:, :, 0, :, None] * near[:, :, 1, None, :])

    def _centroid(self, masks: Tensor) -> Tensor:
        profiles = torch.stack([masks.sum(3), masks.sum(2)], 2)
        return (profiles * self.pixels).sum(3) / (profiles.sum(3) + 1e-3)


def _gaussian(distance: Tensor, sigma: float) -> Tensor:
    # The clamp keeps the far weights out of the denormal range, where CPUs crawl.
    return (-0.5 * (distance / sigma).square().clamp(max=40)).exp() / (
        sigma * (2 * torch.pi) ** 0.5
    )


def fitting_span(masks: Masks) -> float:
    """The side of a glimpse that holds nearly all of these masks [T, H, W] whole."""
    size = masks.shape[-1]
    shapes = [np.argwhere(mask) for mask in masks if mask.any()]
    reaches = [np.abs(points - points.mean(0)).max() for points in shapes]
    return float(np.clip(round(2.2 * np.quantile(reaches or [size], 0.95)), 8, 1.2 * size))
