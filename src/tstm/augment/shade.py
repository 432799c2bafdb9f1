"""Uneven light: real objects move in and out of shadows."""

import torch.nn.functional as F
from torch import Tensor

from tstm.tensors.randomness import Randomness

_CELLS = 5
_TINT = 0.15


def shade(windows: Tensor, depth: float, random: Randomness) -> Tensor:
    """Dim soft, tinted patches of windows [B, k, 3, H, W], to about exp(-depth) at the most."""
    batch = len(windows)
    field = F.interpolate(
        random.normal(batch, 1, _CELLS, _CELLS), windows.shape[3:], mode="bilinear"
    )
    hardness, strength = random.uniform(2, batch, 1, 1, 1)
    shadow = ((field - 0.3) * (2 + 20 * hardness**2)).sigmoid()
    colour = 1 + _TINT * random.normal(batch, 3, 1, 1).clamp(-3, 3)
    return windows * (1 + shadow * (-depth * strength * colour).expm1())[:, None]
