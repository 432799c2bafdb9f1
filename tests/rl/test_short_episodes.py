"""Episodes that are cut short, to meet more starts."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import tiny
import toy

import tstm
from tstm.core.metrics import read_metrics
from tstm.envs.tasks import find_task
from tstm.recipes.resolve import resolve_recipe
from tstm.rl.collect import Collector
from tstm.rl.settings import LoopSettings
from tstm.run.job import EnvFacts
from tstm.run.policy_file import build_learner

SMALL = toy.SMALL | {"method": "sac", "view.shrink": 1, "networks.hidden": 8}


def endless():
    return toy.Signed(toy.Toy())


def timed():
    """It pays the steps that are left."""
    env = toy.Falling(toy.Toy(), 20, 30)
    return gym.wrappers.TransformReward(env, lambda _: float(env.left))


def collector_of(limit, loop, episodes=0, task=endless):
    recipe = resolve_recipe(toy.TASK, "quick", SMALL | {"env.episode_steps": limit})
    facts = EnvFacts([-1, -1], [1, 1], 1, limit, True)
    learner, setup = build_learner(recipe, facts, None, tiny.OnePicture(0))
    make_env = partial(find_task(task).make, "train", recipe.env)
    return Collector(make_env, learner.policy, setup.feed, 0, episodes, 0, loop)


@pytest.mark.parametrize(
    ("limit", "short", "lengths"),
    [
        (103, 4, [103, 25, 25, 25, 25, 103, 25]),
        (60, 4, [60, 30, 30, 60]),
        (49, 4, [49, 49]),
        (60, 0, [60, 60]),
    ],
)
def test_short_episodes_share_a_time_limit_and_do_not_terminate(limit, short, lengths):
    collector = collector_of(limit, LoopSettings(envs=2, short_episodes=short))
    for length in lengths:
        first, second = collector.collect(1000, 1000)
        for stretch in first, second:
            assert stretch.ended and stretch.rows["age"].tolist() == list(range(length + 1))
            assert not stretch.rows["terminated"].any()
            assert (stretch.total is None) == (length < limit)


def test_a_short_episode_that_ends_by_itself_terminates_and_has_no_return():
    collector = collector_of(50, LoopSettings(envs=8, short_episodes=2), task=timed)
    for cut in (50, 25, 25):
        stretches = collector.collect(1000, 1000)
        lives = [int(stretch.rows["reward"][1]) + 1 for stretch in stretches]
        assert min(lives) < 25 < max(lives)
        for stretch, life in zip(stretches, lives, strict=True):
            ages = range(min(life, cut) + 1)
            assert stretch.ended
            assert stretch.rows["terminated"].tolist() == [age == life for age in ages]
            assert stretch.total == (sum(range(life)) if cut == 50 else None)


def test_a_resumed_collector_cuts_the_same_episodes():
    loop = LoopSettings(envs=2, short_episodes=2)
    straight = collector_of(50, loop)
    for played in range(0, 10, 2):
        found = collector_of(50, loop, played).collect(1000, 1000)
        for ours, theirs in zip(found, straight.collect(1000, 1000), strict=True):
            assert np.array_equal(ours.rows["reward"], theirs.rows["reward"])


@pytest.mark.parametrize(
    ("envs", "episodes", "steps"),
    [(1, [1, 4, 7], [50, 150, 250]), (2, [1, 2, 7, 8], [50, 100, 225, 250])],
)
def test_the_metrics_have_only_whole_episodes_and_the_last(tmp_path, envs, episodes, steps):
    settings = SMALL | {"env.episode_steps": 50, "steps": 250, "sac.updates_per_step": 0.02}
    settings |= {"loop.envs": envs, "loop.round": 10}
    tstm.train(endless, recipe="smoke", out=tmp_path, settings=settings, threads=1, evaluate=False)
    rows = read_metrics(tmp_path / "rl")
    assert [row["episode"] for row in rows] == episodes
    assert [row["agent_step"] for row in rows] == steps
    assert ["return" in row for row in rows] == [
        step in (50, 100, 150) or envs == 1 for step in steps
    ]
