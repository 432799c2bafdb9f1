"""Background swap: recolour the agent and paste it on a moving picture."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from tstm.core.settings import Settings
from tstm.core.types import Images
from tstm.tensors.augment import draw_images
from tstm.tensors.randomness import Randomness


class SwapSettings(Settings):
    jitter: float = Field(0.08, ge=0, le=2)
    """Spread of the log gain of each of the agent's colour channels."""
    strong_jitter: float = Field(0.4, ge=0, le=2)
    """The same, for the windows that are recoloured strongly."""
    strong_share: float = Field(0.3, ge=0, le=1)
    """Share of windows whose agent is recoloured strongly."""
    fringe: float = Field(0.5, ge=0, le=1)
    """Greatest weight of a random colour that bleeds into the agent's edge."""
    camouflage: float = Field(0.4, ge=0, le=1)
    """Share of backgrounds that are pulled toward the agent's own colour."""
    keep: float = Field(0.3, ge=0, le=1)
    """Share of windows that keep part or all of their own background, recoloured."""
    speed: float = Field(0.03, ge=0, le=0.2)
    """Typical greatest motion of the background, in half frames a step."""


def swap(
    windows: Tensor, masks: Tensor, images: Images, settings: SwapSettings, random: Randomness
) -> Tensor:
    """Windows [B, k, 3, H, W] in 0..255 and their masks [B, k, H, W] to new windows."""
    batch = len(windows)
    windows, masks = windows.contiguous(), masks[:, :, None].float()
    strong = _chance(settings.strong_share, batch, random)
    spread = torch.where(strong, settings.strong_jitter, settings.jitter)
    agent = _recolour(windows, spread, random)

    background = _moving_pictures(windows, images, settings.speed, random)
    # Camouflage keeps a picture's light and shade, and takes the hue of the agent.
    light = background.sum(2, keepdim=True) + 1
    light = light / light.mean((1, 3, 4), keepdim=True)
    light = _each(batch, random, 0.6, 1.15) + _each(batch, random, 0.2, 1.2) * (light - 1)
    pull = _chance(settings.camouflage, batch, random) * _each(batch, random, 0.4, 1.0)
    background = torch.lerp(background, light * _mean_colour(agent, masks), pull)

    agent, covered = _fray(agent, masks, settings.fringe, random)
    kept = _chance(settings.keep, batch, random) & _half_plane(windows, random)
    scene = _recolour(windows, _each(batch, random, 0, 2 * settings.strong_jitter), random)
    scene = scene + _each(batch, random, 0, 40) * random.normal(batch, 1, 3, 1, 1)
    background = torch.where(kept, scene, background)
    return torch.where(covered, agent, background).clamp_(0, 255)


def _each(batch: int, random: Randomness, low: float = 0.0, high: float = 1.0) -> Tensor:
    """One uniform number a window, shaped to broadcast over it."""
    return random.uniform(batch, 1, 1, 1, 1, low=low, high=high)


def _chance(probability: float, batch: int, random: Randomness) -> Tensor:
    return _each(batch, random) < probability


def _recolour(windows: Tensor, spread: Tensor, random: Randomness) -> Tensor:
    gain = (spread * random.normal(len(windows), 1, 3, 1, 1)).exp()
    return (windows * gain).clamp_(max=255)


def _mean_colour(windows: Tensor, masks: Tensor) -> Tensor:
    area = masks[:, :1].sum((3, 4), keepdim=True).clamp(min=1)
    return (windows[:, :1] * masks[:, :1]).sum((3, 4), keepdim=True) / area


def _moving_pictures(like: Tensor, images: Images, speed: float, random: Randomness) -> Tensor:
    """One picture a window, seen by a camera that pans, zooms and shears at a steady rate."""
    batch, frames, _, height, width = like.shape
    pictures = draw_images(images, batch, max(height, width), random)
    rate = speed * random.uniform(batch, 1, 1, 1) ** 2 * random.normal(batch, 1, 2, 3)
    rate[..., :2] *= 0.3
    time = torch.arange(frames, device=like.device).view(1, -1, 1, 1) - frames / 2
    camera = (torch.eye(2, 3, device=like.device) + time * rate).flatten(0, 1)
    grid = F.affine_grid(camera, [batch * frames, 3, height, width], align_corners=False)
    grid = grid.view(batch, frames * height, width, 2)
    seen = F.grid_sample(pictures, grid, padding_mode="reflection", align_corners=False)
    return seen.unflatten(2, (frames, height)).transpose(1, 2).contiguous()


def _fray(agent: Tensor, masks: Tensor, most: float, random: Randomness) -> tuple[Tensor, Tensor]:
    """Imperfect compositing: a random colour bleeds into the edge, which gains and loses pixels."""
    batch = len(agent)
    nearby = _box(masks) / 9
    exposure = (3 * (1 - nearby)).clamp_(max=1)
    # Antialiasing mixed the old background into the edge. Left there, it would outline the agent
    # and give it away, so the edge takes the colour of the pixels further in.
    depth = masks * nearby.square().square()
    inner = _box(agent * depth) / (_box(depth) + 1e-9)
    agent = torch.lerp(agent, inner, torch.maximum(1 - masks, exposure * _each(batch, random)))

    luck = random.uniform(*masks.shape)
    colour = 255 * random.uniform(batch, 1, 3, 1, 1)
    agent = torch.lerp(agent, colour, most * _each(batch, random) * exposure * luck)
    lost = exposure * luck > 1 - 0.3 * most * _each(batch, random)
    gained = 1 - luck < most * _each(batch, random) * nearby
    return agent, torch.where(masks > 0, ~lost, gained)


def _box(pictures: Tensor) -> Tensor:
    """Sums over 3x3 neighbourhoods."""
    padded = F.pad(pictures, (1, 1, 1, 1))
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]


def _half_plane(like: Tensor, random: Randomness) -> Tensor:
    """One side of a random line, which misses the frame about half the time: [B, 1, 1, H, W]."""
    batch, _, _, height, width = like.shape
    rows = torch.linspace(-1, 1, height, device=like.device)[:, None]
    columns = torch.linspace(-1, 1, width, device=like.device)
    angle = _each(batch, random, 0, 2 * torch.pi)
    return rows * angle.sin() + columns * angle.cos() < _each(batch, random, -0.5, 2.5)
