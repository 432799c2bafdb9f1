"""The interquartile mean and its stratified bootstrap interval (Agarwal et al. 2021)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLES = 2000


def iqm(scores: ArrayLike) -> NDArray[np.float64]:
    """The mean along the last axis, without the lowest and the highest quarter (rounded down)."""
    ordered = np.sort(np.asarray(scores, float))
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(-1)


def iqm_interval(tasks: Sequence[Sequence[float]]) -> tuple[float, float] | None:
    """The 95% percentile interval, with seeds resampled within each task.

    None if a task has one seed, since resampling it would claim a certainty that is not there.
    """
    if min(map(len, tasks)) < 2:
        return None
    rng = np.random.default_rng(0)
    draws = np.hstack([rng.choice(sorted(seeds), (RESAMPLES, len(seeds))) for seeds in tasks])
    low, high = np.percentile(iqm(draws), [2.5, 97.5])
    return float(low), float(high)
