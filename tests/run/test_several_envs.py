"""Several episodes in a batch, with episodes of unusual lengths."""

import gymnasium as gym
import pytest
import tiny
import toy

import tstm
from tstm.core import resources
from tstm.core.metrics import read_metrics


def train(out, settings, task=toy.TASK):
    named = tiny.SETTINGS | {"loop.envs": 4} | settings
    tstm.train(task, recipe="smoke", settings=named, out=out, threads=1, evaluate=False)
    return read_metrics(out / "rl")


def test_episodes_of_one_step_are_played_side_by_side(tmp_path):
    rows = train(tmp_path, {"env.episode_steps": 1, "labels.episodes": 4})
    assert [row["agent_step"] for row in rows if "return" in row] == list(range(1, 25))


def endless():
    return gym.make(toy.TASK, max_episode_steps=100_000)


def test_a_long_episode_is_learned_from_while_it_is_played(tmp_path):
    long = {"method": "sac", "view.shrink": 1, "env.episode_steps": None}
    for envs in (1, 4):
        train(tmp_path / str(envs), long | {"loop.envs": envs}, endless)
    one, four = (tiny.numbers(tmp_path / envs / "rl") for envs in "14")
    assert four == one


def test_a_round_that_would_not_fit_the_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "available_memory", lambda: 2e9)
    wide = {"steps": 200_000, "env.episode_steps": 1000, "loop.envs": 200}
    with pytest.raises(tstm.UserError, match=r"a round of steps.*--loop\.envs"):
        train(tmp_path / "run", wide, endless)
    assert not (tmp_path / "run").exists()
