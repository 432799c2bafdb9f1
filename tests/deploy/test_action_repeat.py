"""How long a run holds an action in a user's environment."""

import json

import gymnasium as gym
import numpy as np
import pytest
import toy

import tstm
from tstm.cli.main import main
from tstm.envs.tasks import find_task
from tstm.recipes import task_defaults
from tstm.recipes.task_defaults import resolve_for

TRAIN = ["train", "Hopper-v5", *toy.SMOKE[2:], "--env.episode-steps", "none"]


def repeat_of(task, recipe="quick", **flags):
    return resolve_for(find_task(task), recipe, flags).env.action_repeat


@pytest.mark.parametrize(
    ("task", "repeat"),
    [
        ("Hopper-v5", 4),  # 8 ms a step
        ("Humanoid-v5", 2),  # 15 ms
        ("Reacher-v5", None),  # 20 ms
        ("Pendulum-v1", None),
        ("reach", None),
    ],
)
def test_an_action_is_held_for_the_steps_that_fit_into_a_thirtieth_of_a_second(task, repeat):
    assert repeat_of(task) == repeat


def test_a_step_that_fits_exactly_counts():
    def at_90_hertz():
        env = gym.make("Hopper-v5", render_mode="rgb_array", frame_skip=7)
        env.unwrapped.model.opt.timestep = 1 / 630
        return env

    assert repeat_of(at_90_hertz) == 3


def test_every_method_and_recipe_gets_the_same_task():
    assert repeat_of("Hopper-v5", "paper") == repeat_of("Hopper-v5", method="sac") == 4


@pytest.mark.parametrize(
    ("flags", "repeat"),
    [
        ({"env.action_repeat": 1}, 1),
        ({"env.action_repeat": "none"}, 4),
        ({"env.cameras": "track"}, None),
        ({"env.episode_steps": 100}, None),
        ({"demos": "hops"}, None),
    ],
)
def test_a_user_who_sets_the_pace_keeps_it(flags, repeat):
    assert repeat_of("Hopper-v5", **flags) == repeat


def test_an_environment_that_observes_images_keeps_its_pace():
    def filmed():
        env = gym.make("Hopper-v5", render_mode="rgb_array", width=32, height=32)
        return gym.wrappers.AddRenderObservation(env)

    assert repeat_of(filmed) is repeat_of(filmed, **{"env.frames_from": "render"}) is None


@pytest.mark.parametrize(("skip", "repeat"), [(2, 2), (4, None)])
def test_a_wrapper_that_skips_frames_counts(skip, repeat):
    def skipping():
        env = gym.make("Hopper-v5", render_mode="rgb_array")
        return gym.wrappers.MaxAndSkipObservation(env, skip)

    assert repeat_of(skipping) == repeat


def test_a_baseline_can_be_planned_for_a_task_that_cannot_start_here():
    def unplugged():
        raise OSError("no robot")

    assert repeat_of(unplugged, method="sac") is None


def test_the_policy_and_its_export_say_how_to_run_them(tmp_path, capsys):
    run, file = tmp_path / "run", tmp_path / "policy.onnx"
    assert main([*TRAIN, "--out", str(run), "--no-eval"]) == 0
    assert "held for 4 steps of Hopper-v5" in capsys.readouterr().err
    tstm.export(run, file)
    policy = tstm.load_policy(run)
    assert policy.action_repeat == tstm.load_policy(file).action_repeat == 4

    scores = tstm.evaluate(run, scenes=["train"], episodes=1)
    env = tstm.make_env("Hopper-v5", size=toy.SIZE, action_repeat=policy.action_repeat)
    frame, _ = env.reset(seed=scores["seed"])
    window, total, ended = np.stack([frame] * policy.window), 0.0, False
    while not ended:
        frame, reward, *ends, _ = env.step(policy.act(window[None])[0])
        window, total, ended = np.concatenate([window[1:], frame[None]]), total + reward, any(ends)
    env.close()
    assert total == pytest.approx(scores["scenes"]["train"]["mean"])


def test_a_run_that_began_without_holding_goes_on_so(tmp_path, monkeypatch):
    words = [*TRAIN, "--env.size", "84", "--method", "sac", "--out", str(tmp_path)]
    with monkeypatch.context() as patch:
        patch.setattr(task_defaults, "_FRAMES_A_SECOND", 1000)
        assert main([*words, "--no-eval"]) == 0
    steps = json.loads((tmp_path / "run.json").read_text())["settings"]["steps"]
    assert main([*words, "--steps", str(2 * steps)]) == 0
    assert json.loads((tmp_path / "rl" / "done.json").read_text())["agent_steps"] == 2 * steps
    assert tstm.load_policy(tmp_path).action_repeat == 1
