"""The IQM, its interval, and a curve's mean across seeds."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import bootstrap, trim_mean

from tstm.report.figures import mean_curve
from tstm.report.intervals import iqm, iqm_interval


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(st.lists(st.lists(st.floats(-1e3, 1e3), min_size=2, max_size=7), min_size=1, max_size=4))
def test_the_iqm_is_the_trimmed_mean_and_its_interval_ignores_order(tasks):
    pool = [score for task in tasks for score in task]
    assert iqm(pool) == pytest.approx(trim_mean(pool, 0.25), abs=1e-9)
    low, high = iqm_interval(tasks)
    assert min(pool) - 1e-9 <= low <= high <= max(pool) + 1e-9
    assert iqm_interval([task[::-1] for task in tasks]) == (low, high)


def test_the_interval_resamples_within_tasks_as_scipy_does():
    assert iqm_interval([[0, 0, 0], [900, 900, 900]]) == (450, 450)
    tasks = np.random.default_rng(1).normal([[100], [130], [160]], 30, (3, 10))

    def pooled(*samples, axis):
        return trim_mean(np.concatenate(samples, axis), 0.25, axis)

    theirs = bootstrap(tuple(tasks), pooled, method="percentile", random_state=0)
    assert iqm_interval(tasks) == pytest.approx(tuple(theirs.confidence_interval), abs=1.2)


def test_a_curve_averages_the_seeds_that_got_so_far():
    steps, mean, spread, seeds = mean_curve([[(10, 1), (20, 2), (30, 6)], [(10, 3), (20, 2)]])
    assert (list(steps), list(mean)) == ([10, 20, 30], [2, 2, 6])
    assert list(spread) == pytest.approx([2**0.5, 0, 0]) and list(seeds) == [2, 2, 1]


def test_a_curve_keeps_shared_steps_and_gathers_others_in_spans():
    assert list(mean_curve([[(10, 1), (20, 2), (25, 6)]] * 2).steps) == [10, 20, 25]
    steps, mean, _, _ = mean_curve([[(9, 1), (20, 2)], [(10, 3), (17, 6)]])
    assert (list(steps), list(mean)) == ([10, 20], [2, 4])
