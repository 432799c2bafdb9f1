"""How much of a frame the masks cover while the policy acts. An export's guard rests on it."""

import numpy as np
from numpy.typing import NDArray

from tstm.core.types import NEARLY_EMPTY, NEARLY_FULL, Limits

RECENT = 10_000
"""Steps that count. Older ones belong to an earlier policy, or to the student before refinement."""
RARE = 0.005
MARGIN = 2.0
"""The factor by which another scene or a moved camera may change the coverage."""

Shares = NDArray[np.float32]
"""[steps, cameras]."""
NONE: Shares = np.zeros((0, 1), np.float32)


def with_newest(shares: Shares, added: Shares) -> Shares:
    return np.concatenate([shares, added])[-RECENT:] if len(shares) else added


def limits_of(shares: Shares, size: int) -> Limits:
    """An empty mask is always outside. With nothing measured, only an outright failure is."""
    if not len(shares):
        return [NEARLY_EMPTY, NEARLY_FULL]
    least, most = np.quantile(shares.astype(float), [RARE, 1 - RARE], axis=0)
    low = np.maximum(least / MARGIN, 0.5 / size**2)
    limits = np.stack([low, np.minimum(MARGIN * most, (1 + most) / 2).clip(min=low)])
    return (limits[:, 0] if shares.shape[1] == 1 else limits).tolist()
