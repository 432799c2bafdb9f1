"""Demonstrations from Minari or an expert, in RL's batches and the segmenter's labels."""

import json
import shutil
import warnings
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import tiny
import torch
import toy
import two_eyes
from gymnasium.spaces import Box, Dict
from tiny_methods import rig

import tstm
from tstm.cli.main import main
from tstm.envs.base import EnvSettings
from tstm.envs.demos import demonstrate
from tstm.envs.minari_set import MinariSet
from tstm.envs.tasks import find_task
from tstm.labels.store import load_clips
from tstm.rl.demos import demo_replay
from tstm.rl.feeds import Pairs
from tstm.rl.replay import Replay

minari = pytest.importorskip("minari")
EYES = EnvSettings(size=two_eyes.SIZE, cameras=("side", "wrist"), state=("joints",))
FLAGS = ["--env.cameras", "side,wrist", "--env.state", "joints"]


@pytest.fixture(autouse=True)
def local_sets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))
    monkeypatch.setattr("minari.storage.hosting.download_dataset", pytest.fail)


def columns(rows):
    if isinstance(rows[0], dict):
        return {name: columns([row[name] for row in rows]) for name in rows[0]}
    return np.array(rows)


def record(env, act, steps, seeds=(2**40, 8), masks=False, stated=lambda seed: seed, **options):
    """Save these episodes as the data set `mine/shown-v0`, and return them."""
    episodes = []
    for seed in seeds:
        seen, actions, rewards = [env.reset(seed=seed)], [], []
        for _ in range(steps):
            actions.append(np.float32(act(seen[-1][0])))
            observation, reward, _, _, info = env.step(actions[-1])
            seen.append((observation, info))
            rewards.append(reward)
        ends = [False] * (steps - 1)
        episodes.append(
            minari.data_collector.EpisodeBuffer(
                seed=stated(seed),
                observations=columns([observation for observation, _ in seen]),
                actions=np.array(actions),
                rewards=rewards,
                terminations=[*ends, True],
                truncations=[*ends, False],
                infos=columns([{"mask": info["mask"]} for _, info in seen]) if masks else None,
            )
        )
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    with warnings.catch_warnings(action="ignore"):  # that it names no author
        minari.create_dataset_from_buffers("mine/shown-v0", episodes, **spaces | options)
    return episodes


def perfect(env=None, **options):
    env = env or two_eyes.TwoEyes()
    return record(env, lambda seen: 2 * seen["secret"], two_eyes.STEPS, **options)


def read(task=two_eyes.TASK, settings=EYES, number=0):
    with closing(find_task(task).make("train", settings)) as env:
        return MinariSet("mine/shown-v0", None, env, task).episode(number)


@pytest.mark.parametrize("masks", [True, False])
def test_an_episode_is_read_as_the_environment_is(masks):
    """Without masks it is played again, which also undoes Minari's JPEG."""
    first, _ = perfect(masks=masks, jpeg_encoding=not masks)
    demo, seen = read(), first.observations
    np.testing.assert_array_equal(demo.frames, np.stack([seen["side"], seen["wrist"]], 1))
    np.testing.assert_array_equal(demo.parts, demo.frames[..., 0] == 255)
    np.testing.assert_array_equal(demo.states, seen["joints"])
    np.testing.assert_array_equal(demo.actions, seen["secret"][:-1])
    assert demo.rewards.tolist() == [1] * two_eyes.STEPS and demo.terminated == masks


@pytest.mark.parametrize("stated", [lambda seed: None, lambda seed: seed + 1])
def test_one_that_does_not_repeat_serves_rl_as_it_was_recorded(stated, tmp_path, caplog):
    first, _ = perfect(stated=stated)
    demo = read()
    assert demo.parts is None and demo.rewards.tolist() == [1] * two_eyes.STEPS
    assert np.abs(demo.frames[:, 1].astype(int) - first.observations["wrist"]).mean() < 12
    settings = tiny.SETTINGS | two_eyes.SENSES | {"demos": "mine/shown-v0"}
    tstm.train_segmenter(two_eyes.TASK, recipe="smoke", settings=settings, out=tmp_path / "run")
    assert "2 of 2 demonstrations have no masks" in caplog.text


def test_frames_that_were_not_recorded_are_drawn_or_else_refused(tmp_path):
    (episode,) = record(gym.make("Pendulum-v1"), lambda seen: seen[:1], 6, seeds=[3])
    demo = read("Pendulum-v1", EnvSettings(size=32, state=("0:3",)))
    np.testing.assert_allclose(demo.states, episode.observations, atol=1e-6)
    assert demo.frames.shape == (7, 32, 32, 3) and np.ptp(demo.frames, axis=0).any()
    with pytest.raises(tstm.UserError, match=r"Episode 0 .* gives other rewards"):
        read("Pendulum-v1(g=0)", EnvSettings(size=32))


def test_a_benchmarks_recording_is_played_again_in_the_training_scene():
    with closing(tstm.make_env("reach", "light", size=32)) as env:
        (episode,) = record(env, lambda _: [0.5, 0], 3, seeds=[3], jpeg_encoding=False)
    with closing(tstm.make_env("reach", size=32)) as env:
        plain, _ = env.reset(seed=3)
    demo = read("reach", EnvSettings(size=32))
    assert np.array_equal(demo.frames[0], plain) and (plain != episode.observations[0]).any()


def test_a_benchmarks_actions_are_not_scaled_by_its_simulators_bounds():
    pytest.importorskip("dm_control.suite")
    with closing(tstm.make_env("quadruped_walk", size=32)) as env:
        record(env, lambda _: np.full(12, 0.5), 3, seeds=[3])
        assert env.action_high.min() < 1
    assert (read("quadruped_walk", EnvSettings(size=32)).actions == 0.5).all()


def changed(**entries):
    spaces = dict(two_eyes.TwoEyes.observation_space) | entries
    return {"observation_space": Dict({n: s for n, s in spaces.items() if s is not None})}


@pytest.mark.parametrize(
    ("stated", "flags", "message"),
    [
        (changed(wrist=None), [], "it has no observation 'wrist'"),
        (changed(joints=Box(0, 9, (7,))), [], "'joints' is of shape (7,), and the task's is of"),
        (changed(side=Box(0, 1, (32, 32, 3))), [], "'side' is of shape (32, 32, 3) from 0 to 1,"),
        ({"action_space": Box(-2, 2, (4,))}, [], "its action is of shape (4,)"),
        ({"action_space": Box(-1, 1, (3,))}, [], "from -1 to 1, and the task's is of shape (3,)"),
        ({}, ["--env.action-repeat", "2"], "Leave out --env.action-repeat"),
        ({}, ["--demos", "mine/shown-v0:3"], "has 2 episodes"),
        ({}, ["--demos", "mine/absent-v0"], "no Minari data set at"),
        ({}, ["--demos", "expert:2"], "has no expert"),
        ({}, ["--demos", "expert:0"], "at least one episode"),
        ({}, ["--method", "ppo"], "takes no demos"),
    ],
)
def test_what_does_not_fit_is_refused_before_training(stated, flags, message, tmp_path, capsys):
    perfect(jpeg_encoding=False, **stated)
    command = ["train", two_eyes.TASK, "--out", str(tmp_path / "run"), "--demos", "mine/shown-v0"]
    assert main([*command, *FLAGS, *flags]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_a_damaged_data_set_is_refused(tmp_path):
    perfect()
    (file,) = (tmp_path / "sets").rglob("*.hdf5")
    file.write_bytes(file.read_bytes()[:999])
    with pytest.raises(tstm.UserError, match="cannot be read"):
        read()


@pytest.mark.parametrize("recipe", ["paper", "quick"])
@pytest.mark.parametrize(("share", "paired"), [(0.5, 4), (0.25, 2), (0.75, 1)])
def test_their_share_is_spread_over_a_batch_and_its_second_views(recipe, share, paired):
    plain = {"tstm.segmentation": False, "window": 2, "view.warp.share": 0}
    learner, setup, replay = rig("tstm", plain, recipe)
    env = find_task(toy.TASK).make("train", EnvSettings(size=setup.perception.size))
    demo = demonstrate(env, 0, 1, lambda step: [step / 16, 1])
    demo.frames[:], demo.rewards[:] = 255, 7 + np.arange(toy.STEPS)
    replay.mix_in(demo_replay([demo], learner.policy, setup.feed, setup.random), share)
    batch = replay.sample(8, setup.random, pairs=Pairs(paired, 1))
    shown = batch.reward >= 7
    assert shown.sum() == 8 * share and shown[:4].sum() == 4 * share and replay.largest_reward == 16
    assert torch.equal(batch.action[shown, 0], (batch.reward[shown] - 7) / 16)
    assert torch.equal(batch.views[:8].flatten(1).amin(1) == 255, shown)
    assert torch.equal(batch.next_views.flatten(1).amin(1) == 255, shown)
    assert torch.equal(batch.views[8:].flatten(1).amin(1) >= 127, shown[:paired])


def test_a_run_learns_from_them_and_resumes_without_the_data_set(tmp_path, monkeypatch):
    perfect(masks=True)
    folder, add, sample, rewards = tmp_path / "sets/mine/shown-v0", Replay.add, Replay.sample, []

    def command(name):
        more = "--demos", folder, "--snapshot-seconds", 0, "--no-eval", "--sac.n-step", 1, *FLAGS
        return tiny.command(tmp_path / name, *more, task=two_eyes.TASK)

    def watched(*arguments):
        rewards.append((batch := sample(*arguments)).reward.clone())
        return batch

    def interrupted(replay, *rows):
        if replay.count >= 20:
            raise KeyboardInterrupt
        add(replay, *rows)

    with monkeypatch.context() as patch:
        patch.setattr(Replay, "sample", watched)
        assert main(command("whole")) == 0
        assert (torch.stack(rewards) == 1).float().mean(0).tolist() == [0, 1, 0, 1]
        patch.setattr(Replay, "add", interrupted)
        assert main(command("resumed")) != 0
    clips = load_clips(tmp_path / "whole/labels/clips.safetensors")
    assert [len(clip.frames) for clip in clips] == [4] * 4 + [two_eyes.STEPS + 1] * 4
    shutil.rmtree(folder)
    assert main(command("resumed")) == 0
    assert tiny.numbers(tmp_path / "resumed") == tiny.numbers(tmp_path / "whole")


def test_an_expert_demonstrates_episodes_of_its_own(tmp_path):
    more = "--demos", "expert:2", "--env.size", 84, "--env.episode-steps", 12, "--no-eval"
    assert main(tiny.command(tmp_path, *more, "--refine.at", "none", task="reach")) == 0
    summary = json.loads((tmp_path / "demos/done.json").read_text())
    assert (summary["episodes"], summary["steps"]) == (2, 24)
    rows = [json.loads(row) for row in (tmp_path / "rl/metrics.jsonl").read_text().splitlines()]
    assert summary["return"] > max(row["return"] for row in rows)
    *_, one, other = load_clips(tmp_path / "labels/clips.safetensors")
    assert len(one.frames) == 13 and one.masks.any() and (one.frames != other.frames).any()
