"""How large the masks and their parts are while the policy acts, and so an export's guard."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tstm.core.types import NEARLY_EMPTY, NEARLY_FULL, Limits

RECENT = 10_000
"""Steps that count. Older ones belong to an earlier policy, or to the student before refinement."""
RARE = 0.005
MARGIN = 2.0
"""The factor by which another scene or a moved camera may change the coverage."""
PART_MARGIN = 3.0
"""The factor by which they may shrink the parts from their median size."""

Sizes = NDArray[np.float32]
"""[steps, cameras, 2]: each mask's coverage, and its `Glimpse.part_size`."""
NONE: Sizes = np.zeros((0, 1, 2), np.float32)


class Guard(NamedTuple):
    coverage_limits: Limits
    least_part_size: list[float]
    """For each camera. A look-alike may be as large as the agent, but seldom has all its parts."""


UNMEASURED = Guard([NEARLY_EMPTY, NEARLY_FULL], [0.0])
"""Stops only a mask that has failed outright."""


def with_newest(sizes: Sizes, added: Sizes) -> Sizes:
    return np.concatenate([sizes, added])[-RECENT:] if len(sizes) else added


def guard_of(sizes: Sizes, side: int) -> Guard:
    """An empty mask is always outside its limits."""
    if not len(sizes):
        return UNMEASURED
    shares, parts = np.moveaxis(sizes.astype(float), 2, 0)
    least, most = np.quantile(shares, [RARE, 1 - RARE], axis=0)
    low = np.maximum(least / MARGIN, 0.5 / side**2)
    limits = np.stack([low, np.minimum(MARGIN * most, (1 + most) / 2).clip(min=low)])
    smallest = [_least_part_size(camera[np.isfinite(camera)]) for camera in parts.T]
    return Guard((limits[:, 0] if len(smallest) == 1 else limits).tolist(), smallest)


def _least_part_size(sizes: NDArray[np.float64]) -> float:
    """Lower where parts were often hidden, and 0 if too few masks could be judged."""
    if len(sizes) < 1 / RARE:
        return 0.0
    return float(min(np.median(sizes) / PART_MARGIN, np.quantile(sizes, RARE)))
