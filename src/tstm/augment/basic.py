"""The paper's augmentations. Windows are float [B, k, C, H, W] in 0..255."""

import torch
from torch import Tensor

from tstm.core.types import Images
from tstm.tensors.device import upload
from tstm.tensors.randomness import Randomness


def to_channels_first(frames: Tensor) -> Tensor:
    """uint8 [..., H, W, C] to float [..., C, H, W], still channels-last in memory."""
    return frames.float().movedim(-1, -3)


def draw_images(images: Images, count: int, side: int, random: Randomness) -> Tensor:
    """Random pictures, float [count, 3, side, side]."""
    return to_channels_first(upload(images.draw(random.numpy, count, side), random.device))


def crop(windows: Tensor, corners: Tensor, side: int) -> Tensor:
    """Cut a square at each sample's (row, column) corner [B, 2], repeating the edge outside."""
    batch, frames, _, height, width = windows.shape
    steps = torch.arange(side, device=windows.device)
    rows = (corners[:, :1] + steps).clamp(0, height - 1)
    columns = (corners[:, 1:] + steps).clamp(0, width - 1)
    pixels = (rows[:, :, None] * width + columns[:, None, :]).view(batch, 1, 1, -1)
    picked = windows.flatten(3).gather(3, pixels.expand(batch, frames, windows.shape[2], -1))
    return picked.unflatten(3, (side, side))


def shift_offsets(batch: int, pad: int, random: Randomness) -> Tensor:
    """One (row, column) offset in -pad..pad for each sample."""
    return random.integers(2 * pad + 1, batch, 2) - pad


def shift(windows: Tensor, pad: int, random: Randomness) -> Tensor:
    """Replicate-pad and crop back to size, with one offset for all of a sample's frames."""
    if pad == 0:
        return windows
    return crop(windows, shift_offsets(len(windows), pad, random), windows.shape[-1])


def overlay(windows: Tensor, images: Images, random: Randomness, flicker: bool = False) -> Tensor:
    """Blend half and half with one picture a sample.

    With `flicker`, channel c of frame t receives channel (k*c + t) mod 3 of the picture.
    """
    batch, frames, channels, _, side = windows.shape
    pictures = draw_images(images, batch, side, random)
    if flicker:
        steps = torch.arange(max(frames, 3), device=windows.device)
        return torch.lerp(
            windows, pictures[:, (frames * steps[:3] + steps[:frames, None]) % 3], 0.5
        )
    if channels == 1:
        pictures = pictures.mean(1, keepdim=True)
    return torch.lerp(windows, pictures[:, None], 0.5)
