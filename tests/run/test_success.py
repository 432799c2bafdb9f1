"""Success rates, random actions, and the scenes that must be named, through `tstm eval`."""

import json

import gymnasium as gym
import numpy as np
import pytest
import toy

import tstm
from tstm.cli.main import main
from tstm.core.runs import RunFolder
from tstm.envs.driver import Driver, success_share
from tstm.report.scores import score_table
from tstm.rl.scoring import Player


class Says(gym.Wrapper):
    """It earns 1 a step if it starts on the right, and then succeeds in its third step alone."""

    def __init__(self, key="success", yes=1.0, no=0.0):
        super().__init__(gym.make(toy.TASK))
        self.key, self.values = key, (no, yes)

    def reset(self, **options):
        result = self.env.reset(**options)
        self.age, self.right = 0, bool(self.unwrapped.place[1] > 0)
        return result

    def step(self, action):
        frame, _, terminated, truncated, info = self.env.step(action)
        self.age += 1
        said = {self.key: self.values[self.right and self.age == 3]}
        return frame, float(self.right), terminated, truncated, info | said


@pytest.mark.parametrize(
    ("key", "yes", "no", "expected"),
    [
        ("is_success", True, False, {True, False}),
        ("success", np.float32(1), 0.4, {True, False}),
        ("success", np.array([True, True]), np.array([True, False]), {True, False}),
        ("success", True, None, {True, None}),
        ("success", {"task": True}, {"task": False}, {None}),
        ("solved", True, False, {None}),
    ],
)
def test_a_success_within_a_held_action_counts_for_the_episode(key, yes, no, expected):
    env = tstm.make_env(lambda: Says(key, yes, no), size=toy.SIZE, action_repeat=2)
    driver, found = Driver(lambda: env, 0), set()
    for episode in range(1, 9):
        list(driver.play([episode], lambda _: [[0, 0]]))
        (stream,) = driver.streams
        assert bool(stream.success) == (stream.total > 0 and True in expected)
        found.add(stream.success)
    assert found == expected


def test_a_silent_episode_fails_unless_all_are_silent():
    assert (success_share([True, None, False, True]), success_share([None])) == (0.5, None)


def test_the_share_and_random_actions_stand_beside_the_return(own_toy_run, caplog):
    caplog.set_level("INFO", "tstm")
    result = tstm.evaluate(own_toy_run, task=Says, scenes=["train"], episodes=8, threads=1)
    score = result["scenes"]["train"]
    share = np.mean(np.array(score["returns"]) > 0)
    assert 0 < share < 1
    assert score["success"] == result["random_actions_success"] == share
    assert result["random_actions"] == score["mean"] == toy.STEPS * share
    assert score["versions"]["mujoco"]
    figures = [f"{score['mean']:.1f}", f"{share:.0%}"]
    assert "train: return {}, success {}".format(*figures) in caplog.messages
    rows = [line.split() for line in score_table(result, RunFolder(own_toy_run)).splitlines()]
    assert rows[3][:3] == ["train", *figures] and rows[4] == ["random", "actions", *figures]


def test_random_actions_earn_what_uniform_ones_do(own_toy_run):
    env, random, totals = gym.make(toy.TASK), np.random.default_rng(1), []
    for episode in range(600):
        env.reset(seed=episode)
        totals.append(sum(env.step(random.uniform(-1, 1, 2))[1] for _ in range(toy.STEPS)))
    result = tstm.evaluate(own_toy_run, scenes=["train"], episodes=60, threads=1)
    assert result["random_actions"] == pytest.approx(np.mean(totals), abs=3 * np.std(totals) / 7)
    assert result["random_actions"] > 0.5 and "random_actions_success" not in result
    assert result["scenes"]["train"]["success"] is None


def test_named_scenes_are_told_as_they_end_and_resumed(tmp_path, capfd, monkeypatch):
    settings = {"env.episode_steps": 3, "evaluation.episodes": 1}
    about = {"method": "sac", "recipe": "smoke", "steps": 6, "threads": 1, "evaluate": False}
    run = tstm.train("reach", settings=settings, out=tmp_path / "run", **about)
    played, play = [], Player.play

    def watched(self, scene, numbers):
        played.append((scene, "camera: return" in capfd.readouterr().err))
        return play(self, scene, numbers)

    def evaluate(*more):
        assert main(["eval", str(run.path), "--threads", "1", "--json", *more]) == 0
        return json.loads(capfd.readouterr().out)

    monkeypatch.setattr(Player, "play", watched)
    first = evaluate("--scenes", "camera", "light")
    assert played == [("camera", False), ("light", True)]
    assert first["scenes"]["light"]["success"] == 0
    assert list(RunFolder(run.path).evaluation()["scenes"]) == ["camera", "light"]
    again = evaluate("--resume", "--scenes", "train", "light")
    assert list(again["scenes"]) == ["train", "light"]
    assert again["scenes"]["light"] == first["scenes"]["light"]
    evaluate("--resume", "--scenes", "light", "--seed", "1")
    assert [scene for scene, _ in played[2:]] == ["train", "light"]


def test_a_scene_that_the_task_cannot_have_is_refused(own_toy_run, capfd):
    assert main(["eval", str(own_toy_run), "--scenes", "light"]) == 2
    assert "The scene light needs frames that MuJoCo draws" in capfd.readouterr().err
