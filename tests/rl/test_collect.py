"""What reaches the replay from an environment."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from env_samples import Square
from tiny import OnePicture

from tstm.envs.tasks import find_task
from tstm.recipes.resolve import resolve_recipe
from tstm.rl.collect import Collector
from tstm.rl.feeds import Pairs
from tstm.rl.replay import Replay
from tstm.run.job import EnvFacts
from tstm.run.policy_file import build_learner
from tstm.tensors.randomness import CPU, Randomness

SETTINGS = {"env.size": 64, "window": 3, "tstm.segmentation": False, "tstm.inv_weight": 0}


def collect(limit, episodes=2, actions=None):
    """Episodes of a square that moves 8 pixels a step, and terminates at the seventh."""
    recipe = resolve_recipe("square", "paper", SETTINGS | {"networks.hidden": 8})
    square = Square(actions=actions)
    env = find_task(lambda: gym.wrappers.TimeLimit(square, limit)).make("train", recipe.env)
    square.received.clear()  # of its trial
    facts = EnvFacts(env.action_low.tolist(), env.action_high.tolist(), 1, limit, True)
    learner, setup = build_learner(recipe, facts, None, OnePicture((10, 20, 30)))
    collector = Collector(lambda: env, learner.policy, setup.feed, 0)
    replay = Replay(setup.feed, setup.actions, 1000, CPU)
    for _ in range(episodes):
        replay.add(collector.collect(100, 100)[0].rows)
    return replay, setup, square


def moments(windows):
    """The step at which each frame was drawn."""
    return ((windows[:, :, 0, 16] > 200).int().argmax(-1) // 8).tolist()


def test_a_time_limit_bootstraps_from_the_real_last_frame_and_no_window_spans_two_episodes():
    replay, *_ = collect(limit=3)
    batch = replay.transitions(replay.newest(6), discount=0.5)
    assert moments(batch.views) == 2 * [[0, 0, 0], [0, 0, 1], [0, 1, 2]]
    assert moments(batch.next_views) == 2 * [[0, 0, 1], [0, 1, 2], [1, 2, 3]]
    assert batch.discount.tolist() == 6 * [0.5]


def test_only_termination_stops_bootstrapping():
    replay, *_ = collect(limit=20)
    batch = replay.transitions(replay.newest(14), discount=0.5)
    assert batch.discount.tolist() == 2 * [*6 * [0.5], 0]


def test_exploring_covers_each_action_range_and_is_stored_in_unit_terms():
    low, high = np.float32([0, -30]), np.float32([0.5, 10])
    replay, _, square = collect(limit=20, episodes=20, actions=gym.spaces.Box(low, high))
    shares = (np.array(square.received) - low) / (high - low)
    assert shares.min(0) == pytest.approx(0.03, abs=0.03)
    assert shares.max(0) == pytest.approx(0.97, abs=0.03)
    stored = replay.transitions(replay.newest(140)).action.numpy()
    assert stored == pytest.approx(2 * shares - 1, abs=1e-5)


def test_both_views_share_one_shift():
    replay, *_ = collect(limit=20)
    plain = replay.sample(16, Randomness(0)).views
    clean, augmented = replay.sample(16, Randomness(0), pairs=Pairs(16, 4)).views.chunk(2)
    assert not torch.equal(clean, plain)
    picture = torch.tensor([10, 20, 30])[:, None, None]
    torch.testing.assert_close(augmented, 0.5 * clean + 0.5 * picture)


def test_two_episodes_cannot_be_spliced():
    replay, *_ = collect(limit=3)
    rows = {name: replay.read(name, np.arange(4)) for name in replay.fields}
    start, rest = ({name: row[part] for name, row in rows.items()} for part in ([0, 1], [2, 3]))
    replay.add(start, 7)
    replay.add(start, 8)
    with pytest.raises(ValueError, match="episode 7 cannot follow those of 8"):
        replay.add(rest, 7)
