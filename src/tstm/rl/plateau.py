"""When a run has learned what it will, so that it can end early."""

import math

import numpy as np
from numpy.typing import ArrayLike

GAIN = 0.03
"""A return is flat if doubling the run added less than this share of all that it has gained."""
ROOM = 0.08
"""A task is solved if what is left to gain is less than this share of its lead over the worst
of the random episodes."""
PATIENCE = 0.25
"""Share of its steps before which a flat return may be a stall, as from an unrefined segmenter."""
STREAK, RELIABLE = 30, 0.97
"""A task that reports success is solved once that share succeeds, of the episodes in the last tenth
of the run or of so many, if those are more. Among many short episodes, a streak may be luck."""
FEWEST = 8
"""Episodes on each side of a comparison."""
COOLING = 0.3
"""Share of a run that comes after it is found to have learned, while the learning rate falls."""


def has_learned(episodes: ArrayLike, random_steps: int, most_steps: int, ceiling: float) -> bool:
    """`episodes` are (agent step at its end, return, success or NaN), in order, and no return is
    expected above `ceiling`. Doubt counts against ending."""
    steps, returns, successes = np.asarray(episodes).T
    share, first = steps / steps[-1], max(np.count_nonzero(steps <= random_steps), 2)
    if np.isfinite(successes).any():  # a task may report nothing but its successes
        successes = np.nan_to_num(successes)
    if successes[:first].mean() < 0.5:  # it is reported, and takes more than luck
        recent = max(int((share > 0.9).sum()), STREAK)
        return bool(successes[-recent:].sum() >= RELIABLE * recent)
    earlier, latest = returns[(share > 0.35) & (share <= 0.6)], returns[share > 0.75]
    if min(len(earlier), len(latest)) < FEWEST:
        return False
    at_random, level = returns[:first], latest.mean()
    before, now = (part.std(ddof=1) / math.sqrt(len(part)) for part in (earlier, latest))
    gained = level - at_random.mean() - 2 * at_random.std(ddof=1)
    flat = abs(level - earlier.mean()) + math.hypot(before, now) < GAIN * gained
    flat &= steps[-1] >= PATIENCE * most_steps
    return bool(flat or ceiling - level + now < ROOM * (level - at_random.min()))


def last_step(learned_at: int) -> int:
    return math.ceil(learned_at / (1 - COOLING))
