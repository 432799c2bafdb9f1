"""The background swap as one kernel."""

from contextlib import suppress

import torch
from torch import Tensor

from tstm.augment import swap
from tstm.kernels.library import Unfit, call, require, runs_natively

DRAWS = 28
"""Numbers in swap.c's `Draws`."""


def compose(
    windows: Tensor, masks: Tensor, luck: Tensor, pictures: Tensor, draws: swap.Draws
) -> Tensor:
    """`augment.swap.compose`, to be given to `swap`."""
    if runs_natively(windows) and not windows.requires_grad:
        with suppress(Unfit):
            batch, frames, colours, height, width = windows.shape
            side, numbers = max(height, width), torch.cat(draws, 2).contiguous()
            require(masks.shape == luck.shape == (batch, frames, height, width) and masks.numel())
            require(colours == 3 and pictures.shape == (batch, 3, side, side))
            require(numbers.shape == (batch, 1, DRAWS, 1, 1))
            old, new = (part.movedim(-3, -1).contiguous() for part in (windows, pictures))
            result = torch.empty_like(old)
            parts = old, masks.contiguous(), luck.contiguous(), new, numbers, result
            call("swap_windows", *parts, *masks.shape, side)
            return result.movedim(-1, -3)
    return swap.compose(windows, masks, luck, pictures, draws)
