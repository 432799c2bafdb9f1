"""Background swap: recolour the agent and paste it on a moving picture."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tstm.augment.basic import draw_images
from tstm.augment.settings import SwapSettings
from tstm.core.types import Images
from tstm.tensors.randomness import Randomness


class Draws(NamedTuple):
    """The random choices for each window, [B, 1, n, 1, 1] each. swap.c has the same order."""

    gain: Tensor
    """On the agent's three channels."""
    rate: Tensor
    """The change in the camera's 2x3 matrix from frame to frame."""
    brightness: Tensor
    contrast: Tensor
    pull: Tensor
    """These three shape the camouflage."""
    refill: Tensor
    colour: Tensor
    bleed: Tensor
    loss: Tensor
    growth: Tensor
    """These five fray the agent's edge."""
    keep: Tensor
    angle: Tensor
    reach: Tensor
    """If `keep` is 1, the old background stays on one side of this line."""
    scene_gain: Tensor
    scene_offset: Tensor


def compose(windows: Tensor, masks: Tensor, luck: Tensor, pictures: Tensor, draws: Draws) -> Tensor:
    """`swap`, once its choices are made. `luck` is uniform noise in the shape of the masks."""
    windows, masks, luck = windows.contiguous(), masks[:, :, None], luck[:, :, None]
    agent = (windows * draws.gain).clamp_(max=255)

    background = _moving_pictures(windows, pictures, draws.rate)
    # Camouflage keeps a picture's light and shade, and takes the hue of the agent.
    light = background.sum(2, keepdim=True) + 1
    light = draws.brightness + draws.contrast * (light / light.mean((1, 3, 4), keepdim=True) - 1)
    background = torch.lerp(background, light * _mean_colour(agent, masks), draws.pull)

    agent, covered = _fray(agent, masks, luck, draws)
    scene = (windows * draws.scene_gain).clamp_(max=255) + draws.scene_offset
    background = torch.where((draws.keep > 0) & _half_plane(windows, draws), scene, background)
    return torch.where(covered, agent, background).clamp_(0, 255)


def swap(
    windows: Tensor,
    masks: Tensor,
    images: Images,
    settings: SwapSettings,
    random: Randomness,
    compose: Callable[..., Tensor] = compose,
) -> Tensor:
    """Windows [B, k, 3, H, W] in 0..255 and their masks [B, k, H, W] to new windows."""
    draws = _draw(len(windows), settings, random)
    pictures = draw_images(images, len(windows), max(windows.shape[3:]), random)
    return compose(windows, masks.float(), random.uniform(*masks.shape), pictures, draws)


def _draw(batch: int, settings: SwapSettings, random: Randomness) -> Draws:
    uniforms = iter(random.uniform(18, batch, 1, 1, 1, 1))
    gain, scene_gain, offset, *rows = random.normal(5, batch, 1, 3, 1, 1)

    def between(low: float, high: float) -> Tensor:
        return low + (high - low) * next(uniforms)

    def chance(probability: float) -> Tensor:
        return next(uniforms) < probability

    spread = torch.where(chance(settings.strong_share), settings.strong_jitter, settings.jitter)
    for row in rows:
        row[:, :, :2] *= 0.3  # less zoom and shear than pan
    return Draws(
        gain=(spread * gain).exp(),
        rate=settings.speed * next(uniforms) ** 2 * torch.cat(rows, 2),
        brightness=between(0.6, 1.15),
        contrast=between(0.2, 1.2),
        pull=chance(settings.camouflage) * between(0.4, 1.0),
        refill=next(uniforms),
        colour=255 * torch.cat([next(uniforms) for _ in range(3)], 2),
        bleed=settings.fringe * next(uniforms),
        loss=0.3 * settings.fringe * next(uniforms),
        growth=settings.fringe * next(uniforms),
        keep=chance(settings.keep).float(),
        angle=2 * torch.pi * next(uniforms),
        reach=between(-0.5, 2.5),  # the line misses the frame about half the time
        scene_gain=(2 * settings.strong_jitter * next(uniforms) * scene_gain).exp(),
        scene_offset=40 * next(uniforms) * offset,
    )


def _mean_colour(windows: Tensor, masks: Tensor) -> Tensor:
    area = masks[:, :1].sum((3, 4), keepdim=True).clamp(min=1)
    return (windows[:, :1] * masks[:, :1]).sum((3, 4), keepdim=True) / area


def _moving_pictures(like: Tensor, pictures: Tensor, rate: Tensor) -> Tensor:
    """One picture a window, seen by a camera that pans, zooms and shears at a steady rate."""
    batch, frames, _, height, width = like.shape
    time = torch.arange(frames, device=like.device).view(1, -1, 1, 1) - frames / 2
    camera = (torch.eye(2, 3, device=like.device) + time * rate.view(-1, 1, 2, 3)).flatten(0, 1)
    grid = F.affine_grid(camera, [batch * frames, 3, height, width], align_corners=False)
    grid = grid.view(batch, frames * height, width, 2)
    seen = F.grid_sample(pictures, grid, padding_mode="reflection", align_corners=False)
    return seen.unflatten(2, (frames, height)).transpose(1, 2).contiguous()


def _fray(agent: Tensor, masks: Tensor, luck: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    """Imperfect compositing: a random colour bleeds into the edge, which gains and loses pixels."""
    nearby = _box(masks) / 9
    exposure = (3 * (1 - nearby)).clamp_(max=1)
    # Antialiasing mixed the old background into the edge. Left there, it would outline the agent
    # and give it away, so the edge takes the colour of the pixels further in.
    depth = masks * nearby.square().square()
    inner = _box(agent * depth) / (_box(depth) + 1e-9)
    agent = torch.lerp(agent, inner, torch.maximum(1 - masks, exposure * draws.refill))

    agent = torch.lerp(agent, draws.colour, draws.bleed * exposure * luck)
    lost, gained = exposure * luck > 1 - draws.loss, 1 - luck < draws.growth * nearby
    return agent, torch.where(masks > 0, ~lost, gained)


def _box(pictures: Tensor) -> Tensor:
    """Sums over 3x3 neighbourhoods."""
    padded = F.pad(pictures, (1, 1, 1, 1))
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]


def _half_plane(like: Tensor, draws: Draws) -> Tensor:
    """One side of a line: [B, 1, 1, H, W]."""
    rows = torch.linspace(-1, 1, like.shape[-2], device=like.device)[:, None]
    columns = torch.linspace(-1, 1, like.shape[-1], device=like.device)
    return rows * draws.angle.sin() + columns * draws.angle.cos() < draws.reach
