"""A camera that is turned, zoomed and shaken: one homography for frames and their labels."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tstm.augment.settings import WarpSettings
from tstm.tensors.randomness import Randomness

_ON_AN_OBJECT = 0.75
"""Share of crops that lie on a marked pixel. The others may lie anywhere."""


def warp(
    windows: Tensor, marks: Sequence[Tensor], settings: WarpSettings, random: Randomness
) -> tuple[Tensor, list[Tensor]]:
    """Windows [B, k, 3, H, W] in 0..255, and maps [B, k, H, W] that move with them.

    The first map marks the objects. Beyond the frame lies a random flat colour, and maps are 0.
    """
    batch, frames, _, height, width = windows.shape
    crop, rng = settings.crop or max(height, width), random.numpy
    shape = min(crop, height), min(crop, width)
    matrices = draw_homographies(batch, frames, max(height, width) / 2, settings, rng)
    if shape != (height, width):
        matrices = _moves(_crop_centres(marks[0][:, -1], shape, rng))[:, None] @ matrices
    fill = 255 * random.uniform(batch, 1, 3, 1, 1)
    return apply_homographies(windows, marks, matrices, shape, fill)


def draw_homographies(
    batch: int, frames: int, radius: float, settings: WarpSettings, rng: np.random.Generator
) -> np.ndarray:
    """[B, k, 3, 3], from (x, y, 1) in the new picture to the old, in pixels from their centres.

    `radius` is half the frame's longer side.
    """
    ranges = [math.radians(settings.roll), math.log(settings.zoom)]
    ranges += 2 * [math.log(settings.stretch) / 2, 2 * radius * settings.shift]
    ranges += 2 * [settings.tilt / radius]
    start, pace = rng.uniform(-1, 1, (2, batch, 1, 8))
    drawn = (start + settings.drift * pace * np.arange(1 - frames, 1)[:, None]) * ranges
    drawn *= rng.random((batch, 1, 1)) < settings.share
    roll, zoom, stretch, x, shear, y, tilt_x, tilt_y = np.moveaxis(drawn, -1, 0)
    cos, sin = np.exp(zoom) * np.cos(roll), np.exp(zoom) * np.sin(roll)
    zero, one = np.zeros_like(x), np.ones_like(x)
    placed = [[cos, -sin, x], [sin, cos, y], [zero, zero, one]]
    bent = [[np.exp(stretch), shear, zero], [shear, np.exp(-stretch), zero], [tilt_x, tilt_y, one]]
    return np.einsum("ijbk,jlbk->bkil", placed, bent)


def apply_homographies(
    windows: Tensor,
    marks: Sequence[Tensor],
    matrices: np.ndarray,
    shape: tuple[int, int],
    fill: Tensor,
) -> tuple[Tensor, list[Tensor]]:
    """Frames are interpolated, and maps take the nearest pixel. The results are `shape` large."""
    batch, frames, _, height, width = windows.shape
    matrix = windows.new_tensor(matrices * [[2 / width], [2 / height], [1]]).view(-1, 3, 3, 1, 1)
    rows, columns = (torch.arange(n, device=windows.device) - (n - 1) / 2 for n in shape)
    x, y, depth = (
        matrix[:, :, 0] * columns + (matrix[:, :, 1] * rows[:, None] + matrix[:, :, 2])
    ).unbind(1)
    depth = depth.clamp(min=1e-3)  # past the horizon
    grid = torch.stack([x / depth, y / depth], -1)
    seen = F.grid_sample((windows - fill).flatten(0, 1), grid, align_corners=False)
    maps = torch.stack([mark.flatten(0, 1).float() for mark in marks], 1)
    maps = F.grid_sample(maps, grid, "nearest", align_corners=False).unflatten(0, (batch, frames))
    moved = [each.to(mark.dtype) for each, mark in zip(maps.unbind(2), marks, strict=True)]
    return seen.unflatten(0, (batch, frames)) + fill, moved


def _crop_centres(masks: Tensor, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """(x, y) from the frame's centre. A crop there lies inside the frame."""
    sides, crop, centres = np.array(masks.shape[1:]), np.array(shape), []
    for mask in masks[:, ::2, ::2].cpu().numpy():
        marked, place = 2 * np.argwhere(mask), rng.random(2) * sides
        if len(marked) and rng.random() < _ON_AN_OBJECT:
            place = marked[rng.integers(len(marked))] + crop * rng.uniform(-0.35, 0.35, 2)
        corner = np.round(place - crop / 2).clip(0, sides - crop)
        centres.append((corner + (crop - sides) / 2)[::-1])
    return np.array(centres)


def _moves(offsets: np.ndarray) -> np.ndarray:
    matrices = np.tile(np.eye(3), (len(offsets), 1, 1))
    matrices[:, :2, 2] = offsets
    return matrices
