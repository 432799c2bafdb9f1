"""Windows with no agent in them, from which a segmenter learns that there need not be one."""

from collections.abc import Callable

import torch
from torch import Tensor

from tstm.augment.settings import SwapSettings
from tstm.augment.swap import compose, swap
from tstm.core.types import Images
from tstm.tensors.randomness import Randomness

SPOILT = 0.2
"""Share that fades toward a flat colour, and share that gets noise, as from a failing camera."""


def without_agent(
    windows: Tensor,
    masks: Tensor,
    images: Images,
    settings: SwapSettings,
    random: Randomness,
    compose: Callable[..., Tensor] = compose,
) -> Tensor:
    """The new backgrounds that `swap` would put behind these agents, and some of them spoilt."""
    # Camouflage takes its colour from the first frame's agent, so one such frame goes before.
    windows = torch.cat([windows[:, :1], windows], 1)
    masks = torch.cat([masks[:, :1], torch.zeros_like(masks)], 1)
    unkept = settings.model_copy(update={"keep": 0})
    windows = swap(windows, masks, images, unkept, random, compose)[:, 1:]

    faded, noisy, contrast, strength, grey = random.uniform(5, len(windows), 1, 1, 1, 1)
    tint = random.normal(len(windows), 1, 3, 1, 1)
    flat = (255 * (1.4 * grey - 0.2 + 0.15 * tint)).clamp(0, 255)
    windows = torch.where(faded < SPOILT, torch.lerp(flat, windows, contrast**4), windows)
    noise = 255 * random.uniform(*windows.shape)
    return torch.where(noisy < SPOILT, torch.lerp(windows, noise, strength.sqrt()), windows)
