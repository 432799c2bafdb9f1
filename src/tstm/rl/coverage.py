"""How much of a frame the masks cover while the policy acts. An export's guard rests on it."""

import numpy as np
from numpy.typing import NDArray

from tstm.core.types import NEARLY_EMPTY, NEARLY_FULL

RECENT = 10_000
"""Masks that count. Older ones belong to an earlier policy, or to the student before refinement."""
RARE = 0.005
MARGIN = 2.0
"""The factor by which another scene or a moved camera may change the coverage."""

Shares = NDArray[np.float32]


def with_newest(shares: Shares, added: Shares) -> Shares:
    return np.concatenate([shares, added])[-RECENT:]


def limits_of(shares: Shares, size: int) -> tuple[float, float]:
    """An empty mask is always outside. With nothing measured, only an outright failure is."""
    if not len(shares):
        return NEARLY_EMPTY, NEARLY_FULL
    least, most = map(float, np.quantile(shares, [RARE, 1 - RARE]))
    low = max(least / MARGIN, 0.5 / size**2)
    return low, max(min(MARGIN * most, (1 + most) / 2), low)
