"""Which pixels an array of mask values marks, whatever its convention."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.types import Masks, Parts

_WRAPPED_MINUS_ONE = (2**32 - 1, 2**64 - 1)
_WHITES = (2**8 - 1, 2**16 - 1)
_OVERSHOOT = 0.3  # of probabilities that were resized with a cubic or Lanczos filter
DARKEST_WHITE = 32
"""Levels that all stay below this are object numbers, and not shades of a picture."""
DIMMEST_WHITE = 230
"""Of 255. Video's white is 235."""


def foreground(values: ArrayLike) -> Masks:
    """The marked pixels of one mask [H, W] or several [..., H, W].

    Whole numbers number objects on a background of 0 or -1, unless they shade a soft edge.
    Fractions are probabilities, or logits if they go well below 0.
    """
    values = np.asarray(values)
    if values.dtype.kind not in "buif":
        raise UserError(f"A mask holds {values.dtype} values. Give booleans or numbers.")
    if values.dtype == bool or not values.size:
        return values.astype(bool)
    low, high = values.min().item(), values.max().item()
    if np.isnan(high):
        raise UserError("A mask holds NaN. Give every pixel a number, such as 0 for background.")
    if values.dtype.kind == "f" and (values != np.rint(values)).any():
        if low < -_OVERSHOOT * (255 if high >= 255 else 1):
            return values > 0
        return values > (high / 2 if high >= DARKEST_WHITE else 0.5)
    if high in _WRAPPED_MINUS_ONE:
        return _objects_from_zero(values, values == high)
    if low == -1:
        return _objects_from_zero(values, values == low)
    is_picture = low >= 0 and any(
        DIMMEST_WHITE * (white // 255) <= high <= white for white in _WHITES
    )
    return values > (high / 2 if is_picture and is_shaded(values) else 0)


def part_numbers(values: ArrayLike) -> Parts:
    """`foreground`, with a number from 1 to 255 for each object that whole numbers tell apart."""
    values, marked = np.asarray(values), foreground(values)
    if values.dtype == bool or not marked.any() or (values != np.rint(values)).any():
        return marked.astype(np.uint8)
    if values.min() >= 0 and (values[~marked] > 0).any() and values.max() not in _WRAPPED_MINUS_ONE:
        return marked.astype(np.uint8)  # the shades of a soft edge
    numbers, parts = values[marked].astype(np.int64), np.zeros(values.shape, np.uint8)
    parts[marked] = _folded(numbers)
    if numbers.max() > 250:
        seen: dict[int, int] = {}
        for number in np.unique(numbers):
            if (twin := seen.setdefault(int(_folded(number)), int(number))) != number:
                _say_merged(twin, int(number))
    return parts


def _folded(numbers: NDArray[np.int64] | np.int64) -> NDArray[np.int64]:
    """1 to 255 stay, and 0 becomes 251. PyBullet puts a link's number in the top byte, which is
    folded so that 16 bodies of 14 links stay apart."""
    small = (numbers & 0xFFFFFF) + 16 * (numbers >> 24)
    return np.where((numbers > 0) & (numbers < 256), numbers, (small - 1) % 251 + 1)


@cache
def _say_merged(first: int, second: int) -> None:
    log.warning(
        "The mask values %d and %d become one part. To tell them apart, number the parts from 1 "
        "to 255.",
        *(first, second),
    )


def is_shaded(levels: NDArray[Any]) -> bool:
    """Whether whole numbers from 0 up hold soft edges or noise, and not just flat objects."""
    faint = (levels > 0) & (levels <= levels.max() / 2)
    if levels.ndim < 2 or not faint.any():
        return False
    padded = np.pad(levels, [(0, 0)] * (levels.ndim - 2) + [(1, 1)] * 2, mode="edge")
    above, below = padded[..., :-2, 1:-1], padded[..., 2:, 1:-1]
    left, right = padded[..., 1:-1, :-2], padded[..., 1:-1, 2:]
    uphill = (above > levels) | (below > levels) | (left > levels) | (right > levels)
    alike = np.count_nonzero([side == levels for side in (above, below, left, right)], axis=0)
    marked = levels > 0
    _, which, counts = np.unique(levels[marked], return_inverse=True, return_counts=True)
    scattered = np.bincount(which, alike[marked] == 4) < 0.1 * counts
    ragged = (uphill | (alike < 2))[faint]
    return bool(ragged.mean() > 0.6 or scattered.sum() >= max(6, len(counts) / 2))


def _objects_from_zero(values: NDArray[Any], minus_one: Masks) -> Masks:
    """A 0 that fills most of the picture around other objects is their floor or background."""
    zero = values == 0
    others = ~(minus_one | zero)
    return others if zero.mean() > 0.5 and others.any() else others | zero
