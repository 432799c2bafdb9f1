"""A run with little left to learn ends early."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
import tiny
import toy
from hypothesis import given, settings
from hypothesis import strategies as st

import tstm
from tstm.core.metrics import read_metrics
from tstm.recipes.resolve import resolve_recipe
from tstm.rl.plateau import has_learned
from tstm.rl.replay import Replay

STEPS = np.arange(1, 161) * 250
CURVES = {
    "solved": (np.minimum(STEPS / 10, 990), 10, True),
    "rising slowly": (300 * np.log10(STEPS / 250), 10, False),
    "no reward yet": (0 * STEPS, 0, False),
    "no better than chance": (0 * STEPS + 200, 30, False),
    "solved in half of the episodes": (np.minimum(STEPS / 10, 990) * (STEPS % 500 == 0), 10, False),
    "falling": (np.minimum(STEPS / 10, 990) - 400 * (STEPS > 30_000), 10, False),
}


def learned(returns, ceiling=np.inf, successes=np.nan, most=160_000):
    episodes = np.stack(np.broadcast_arrays(STEPS, returns, successes), 1)
    return has_learned(episodes, 1000, most, ceiling)


@pytest.mark.parametrize("name", CURVES)
@settings(max_examples=10, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), scale=st.sampled_from([1e-3, 1, 1e3]), offset=st.integers(-9, 9))
def test_only_a_steady_return_above_chance_is_flat_in_any_units(name, seed, scale, offset):
    curve, noise, flat = CURVES[name]
    returns = scale * (curve + np.random.default_rng(seed).normal(0, noise, 160) + 512 * offset)
    assert learned(returns, ceiling=np.inf) == flat


def test_a_rising_return_is_solved_near_the_ceiling_alone():
    returns = 950 * np.minimum(STEPS / 30_000, 1)
    assert learned(returns, ceiling=1000)  # 50 are left, of a lead of 942
    assert not learned(returns, ceiling=1030)
    assert not learned(returns + 20_000, ceiling=21_500)  # a bonus for staying alive


def test_success_ends_a_rising_run_and_failure_keeps_a_flat_one_going():
    rising, flat = CURVES["rising slowly"][0], CURVES["solved"][0]
    assert learned(rising, successes=np.arange(160) >= 130)
    assert not learned(rising, successes=np.arange(160) >= 131)
    assert not learned(rising, successes=True)  # random actions succeed too
    assert learned(flat, successes=True)
    assert not learned(flat, ceiling=1000, successes=False)
    assert not learned(flat, successes=np.where(np.arange(160) % 9 == 8, 1, np.nan))
    assert learned(rising, successes=np.where(np.arange(160) >= 130, 1, np.nan))


def test_a_stall_in_the_first_quarter_ends_nothing_but_a_solved_task_does():
    flat = CURVES["solved"][0]
    assert learned(flat) and not learned(flat, most=161_000)
    assert learned(flat, ceiling=1000, most=10**6)


@pytest.mark.parametrize(("chance", "ends"), [(0.85, False), (0.92, False), (0.99, True)])
def test_a_lucky_streak_among_short_episodes_is_not_success(chance, ends):
    steps = np.arange(1, 4001) * 10
    successes = (np.random.default_rng(0).random(4000) < chance) * (steps > 1000)
    episodes = np.stack([steps, 0 * steps, successes], 1)
    assert any(has_learned(episodes[:n], 1000, 160_000, 1) for n in range(2000, 4000, 4)) == ends


def test_naming_the_steps_takes_them_all():
    assert resolve_recipe("x", "paper", {"steps": 9, "least_steps": 5}).least_steps == 5
    assert resolve_recipe("cheetah_run", "quick", {"steps": 99_000}).least_steps is None


class Steering(gym.Wrapper):
    """Pays for any action but the one before, which held random actions repeat."""

    def reset(self, **options):
        self.before = None
        return self.env.reset(**options)

    def step(self, action):
        frame, _, *rest = self.env.step(action)
        reward, self.before = float(not np.array_equal(action, self.before)), action
        return frame, reward, *rest


def steering():
    return Steering(gym.make(toy.TASK))


class Boasting(gym.Wrapper):
    """Succeeds if its episode's seed is even, and else says nothing."""

    def reset(self, *, seed=None, options=None):
        self.lucky = seed is not None and seed % 2 == 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, info | ({"is_success": True} if self.lucky else {})


def boasting():
    return Boasting(gym.make(toy.TASK))


def test_silent_episodes_are_logged_as_failures_once_the_task_has_reported(tmp_path):
    named = tiny.SETTINGS | {"steps": 100}
    tstm.train(boasting, recipe="smoke", settings=named, out=tmp_path, threads=1, evaluate=False)
    logged = [row.get("success") for row in read_metrics(tmp_path / "rl") if "return" in row]
    assert set(logged[logged.index(1) :]) == {0, 1}


def train(out, recipe, **options):
    named = tiny.SETTINGS | {"loop.hold": 4, "loop.random_steps": 8, "loop.envs": 2}
    del named["steps"]
    options |= {"threads": 1, "evaluate": False, "snapshot_seconds": 0}
    tstm.train(steering, recipe=recipe, settings=named | {"loop.noise_hold": 1}, out=out, **options)
    return read_metrics(out / "rl")


def test_it_refines_cools_down_and_ends_then_takes_more_steps_if_asked(tmp_path, monkeypatch):
    recipe = tmp_path / "long.toml"
    recipe.write_text('base = "smoke"\nsteps = 10_000\nleast_steps = 140\n')
    rows = train(tmp_path / "whole", recipe)
    assert (rows[-1]["agent_step"], rows[-1]["updates"]) == (206, 103)  # flat at 144, over 0.7
    assert (tmp_path / "whole/refine_student/done.json").exists()

    add = Replay.add

    def interrupted(replay, *more):
        if replay.count > 220:
            monkeypatch.setattr(Replay, "add", add)
            raise KeyboardInterrupt
        add(replay, *more)

    monkeypatch.setattr(Replay, "add", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "resumed", recipe)
    train(tmp_path / "resumed", recipe)
    assert tiny.numbers(tmp_path / "resumed") == tiny.numbers(tmp_path / "whole")

    longer = shutil.copytree(tmp_path / "whole", tmp_path / "longer")
    with pytest.raises(tstm.UserError, match="steps"):
        train(longer, recipe, steps=200)
    more = train(longer, recipe, steps=300)
    assert more[: len(rows)] == rows and more[-1]["agent_step"] == 300
    assert train(longer, recipe, steps=300) == more


def test_a_run_that_ended_early_keeps_its_refined_segmenter(tmp_path):
    recipe = tmp_path / "long.toml"
    recipe.write_text('base = "smoke"\nsteps = 10_000\nleast_steps = 140\nrefine.at = 0.9\n')
    assert train(tmp_path / "run", recipe)[-1]["agent_step"] < 0.9 * 240
    weights = (tmp_path / "run/refine_student/weights.safetensors").read_bytes()
    assert train(tmp_path / "run", recipe, steps=240)[-1]["agent_step"] == 240
    assert (tmp_path / "run/refine_student/weights.safetensors").read_bytes() == weights
