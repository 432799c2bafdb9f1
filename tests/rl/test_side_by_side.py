"""Episodes that are played in one batch, and the noise that explores them."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import tiny
import torch
import toy

import tstm
from tstm.core.metrics import read_metrics
from tstm.envs.tasks import find_task
from tstm.recipes.resolve import resolve_recipe
from tstm.rl.collect import Collector
from tstm.rl.noise import HeldNoise
from tstm.rl.settings import LoopSettings
from tstm.run.job import EnvFacts
from tstm.run.policy_file import build_learner
from tstm.tensors.randomness import Randomness


def falling():
    return toy.Falling(gym.make(toy.SIGNED_TASK), 2, 8)


@pytest.mark.parametrize("random_steps", [0, 1000])
@pytest.mark.parametrize("steps", [3, 7, 1000])
def test_each_episode_of_a_batch_is_what_its_stored_actions_give_alone(steps, random_steps):
    settings = toy.SMALL | {"method": "sac", "view.shrink": 1, "networks.hidden": 8}
    recipe = resolve_recipe(toy.TASK, "quick", settings)
    facts = EnvFacts([-1, -1], [1, 1], 1, 10, True)
    learner, setup = build_learner(recipe, facts, None, tiny.OnePicture(0))
    make_env = partial(find_task(falling).make, "train", recipe.env)
    loop = LoopSettings(envs=5, hold=2, noise_hold=4)
    collector = Collector(make_env, learner.policy, setup.feed, 0, episodes=10, settings=loop)
    stretches, env = collector.collect(steps, random_steps), make_env()

    assert [stretch.episode for stretch in stretches] == list(range(11, 11 + min(steps, 5)))
    taken = [len(stretch.rows["age"]) - 1 for stretch in stretches]
    assert sum(taken) == collector.steps
    assert sum(taken) == steps if steps < 1000 else len(set(taken)) > 1
    for rows, episode, total, *_ in stretches:
        frames = [env.reset(seed=collector._driver.seed, options={"episode": episode})[0]]
        outcomes = [env.step(action)[:3] for action in rows["action"][1:]]
        frames += [frame for frame, *_ in outcomes]
        assert np.array_equal(rows["frames"], np.moveaxis(frames, -1, 1))
        assert rows["reward"][1:] == pytest.approx([reward for _, reward, _ in outcomes])
        assert rows["terminated"][1:].tolist() == [ended for *_, ended in outcomes]
        assert total == (pytest.approx(rows["reward"].sum()) if outcomes[-1][2] else None)


def test_a_run_has_a_row_for_each_episode_and_the_same_numbers_on_any_cores(tmp_path):
    settings = tiny.SETTINGS | {"loop.envs": 3, "loop.noise_hold": 4, "steps": 41}
    settings |= {"segmenter.parts": 4, "networks.normalise": True, "sac.pessimism": None}
    for threads in (1, 2):
        options = {"settings": settings, "threads": threads, "evaluate": False}
        tstm.train(toy.SIGNED_TASK, recipe="smoke", out=tmp_path / str(threads), **options)
    assert tiny.numbers(tmp_path / "1") == tiny.numbers(tmp_path / "2")
    rows = read_metrics(tmp_path / "1/rl")
    assert [row["episode"] for row in rows] == list(range(1, 13))
    assert [row["agent_step"] for row in rows] == [*range(4, 37, 4), 38, 40, 41]
    assert ["return" in row for row in rows] == 9 * [True] + 3 * [False]
    assert rows[-1]["updates"] == 20


def test_episodes_of_uneven_length_give_the_same_numbers_on_any_cores(tmp_path):
    settings = tiny.SETTINGS | {"loop.envs": 3, "env.episode_steps": 10, "steps": 41}
    for threads in (1, 2):
        options = {"settings": settings, "threads": threads, "evaluate": False}
        tstm.train(falling, recipe="smoke", out=tmp_path / str(threads), **options)
    assert tiny.numbers(tmp_path / "1") == tiny.numbers(tmp_path / "2")
    ends = [row["agent_step"] for row in read_metrics(tmp_path / "1/rl")]
    assert ends[-1] == 41 and len(set(np.diff(ends[:-3]))) > 1


def test_noise_is_standard_normal_and_lasts_k_steps_with_a_chance_of_one_over_k_squared():
    noise = HeldNoise(Randomness(0), 4)
    draws = torch.stack([noise.normal(20, 2) for _ in range(1000)]).numpy()
    assert (draws.mean(), draws.std()) == pytest.approx((0, 1), abs=0.03)
    changes = [np.flatnonzero(np.diff(row)) for row in draws[..., 0].T]
    lengths = np.concatenate([np.diff(moments) for moments in changes])
    chances = np.array([1, 1 / 4, 1 / 9, 1 / 16])
    assert np.bincount(lengths)[1:] / len(lengths) == pytest.approx(
        chances / chances.sum(), abs=0.015
    )
