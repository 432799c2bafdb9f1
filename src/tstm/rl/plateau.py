"""When a run has learned what it will, so that it can end early."""

import math

import numpy as np
from numpy.typing import ArrayLike

GAIN = 0.03
"""A return is flat if doubling the run added less than this share of all that it has gained."""
FEWEST = 8
"""Episodes on each side of a comparison."""
COOLING = 0.3
"""Share of a run that comes after the return is found flat, while the learning rate falls."""


def is_flat(episodes: ArrayLike, random_steps: int) -> bool:
    """`episodes` are (agent step at its end, return), in order. Doubt counts against ending."""
    steps, returns = np.asarray(episodes).T
    at_random = returns[: max(np.count_nonzero(steps <= random_steps), 2)]
    share = steps / steps[-1]
    earlier, latest = returns[(share > 0.35) & (share <= 0.6)], returns[share > 0.75]
    if min(len(earlier), len(latest)) < FEWEST:
        return False
    doubt = math.sqrt(sum(part.var(ddof=1) / len(part) for part in (earlier, latest)))
    gained = latest.mean() - at_random.mean() - 2 * at_random.std(ddof=1)
    return bool(abs(latest.mean() - earlier.mean()) + doubt < GAIN * gained)


def last_step(flat_at: int) -> int:
    return math.ceil(flat_at / (1 - COOLING))
