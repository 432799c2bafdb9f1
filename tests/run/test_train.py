"""Whole runs: what they leave behind, what they share, and that they learn."""

import json
import math
import shutil
from os import getenv

import gymnasium as gym
import numpy as np
import pytest
import tiny
import toy
from PIL import Image

import tstm
from tstm.cli.main import main
from tstm.core.metrics import read_metrics
from tstm.core.seeds import evaluation_seed
from tstm.envs.base import start_seed
from tstm.policy.views import Glimpse


def read(path):
    return json.loads(path.read_text())


def train(out, task=toy.TASK, settings=None, **options):
    settings = tiny.SETTINGS | (settings or {})
    return tstm.train(task, recipe="smoke", settings=settings, out=out, threads=1, **options)


def test_a_finished_run_says_what_it_is_and_keeps_only_the_snapshot_of_rl(toy_run):
    record = read(toy_run / "run.json")
    assert (record["format"], record["task"], record["method"]) == (2, toy.TASK, "tstm")
    assert record["settings"]["env"]["size"] == toy.SIZE
    assert record["versions"]["tstm"] == tstm.__version__
    assert record["backgrounds"]
    for stage in ("teacher", "student", "rl"):
        assert read_metrics(toy_run / stage)
        assert list((toy_run / stage).glob("events.out.tfevents*"))
    assert Image.open(toy_run / "curve.png").width > 100
    assert Image.open(toy_run / "preview.gif").n_frames > 1
    assert [path.parent.name for path in toy_run.rglob("snapshot*")] == ["rl"]
    assert not list(toy_run.rglob(".partial*"))


@pytest.mark.parametrize("recipe", ["paper", "code"])
def test_the_published_recipes_pass_through_every_stage(tmp_path, recipe):
    short = {"epochs": 1, "epoch_batches": 1, "batch": 1}
    settings = {"segmenter": {"teacher": short, "student": short, "validation_windows": 1}}
    settings |= {"labels.episodes": 2, "env": {"size": 48, "episode_steps": 2}, "sac.batch": 2}
    settings |= {"loop.random_steps": 2, "evaluation.episodes": 1}
    run = tstm.train(toy.TASK, recipe=recipe, steps=3, settings=settings, out=tmp_path, threads=1)
    stages = {path.parent.name for path in tmp_path.glob("*/done.json")}
    assert stages == {"labels", "teacher", "student", "mask_check", "rl"}
    rows = read_metrics(tmp_path / "rl")
    assert [(row["agent_step"], row["updates"]) for row in rows] == [(2, 2), (3, 3)]
    assert all(math.isfinite(rows[0][f"{n}_loss"]) for n in ("q", "inv", "actor", "consistency"))
    assert len(run.scores["scenes"]["train"]["returns"]) == 1


def test_the_policy_beats_chance_on_backgrounds_that_it_never_saw(tmp_path):
    settings = toy.SMALL | {"window": 2, "labels": {"episodes": 20, "hold": 2}, "refine.at": None}
    settings |= {"segmenter.teacher": {"epochs": 1, "epoch_batches": 150, "batch": 4}}
    settings |= {"segmenter.student": {"epochs": 1, "epoch_batches": 40, "batch": 4}}
    settings |= {"view": {"stack": 1, "centred": True, "glimpse.side": 6}, "networks.hidden": 64}
    settings |= {"sac": {"batch": 32, "discount": 0.7, "n_step": 1, "updates_per_step": 1}}
    settings |= {"loop.random_steps": 200}
    run = tstm.train(
        toy.TASK, steps=600, settings=settings, out=tmp_path, threads=1, evaluate=False
    )

    env, rng = gym.make("Toy-v0"), np.random.default_rng(0)
    chance = []
    for seed in range(100):
        env.reset(seed=seed)
        chance.append(sum(env.step(rng.uniform(-1, 1, 2))[1] for _ in range(toy.STEPS)))
    assert np.mean(chance) < 2  # and going straight to the centre earns about 9
    for task in ("toy:ToyClutter-v0", "toy:ToyStripes-v0"):
        score = tstm.evaluate(run, task=task, scenes=["train"], episodes=12, threads=1)["scenes"]
        assert score["train"]["mean"] > 5
        assert score["train"]["mask_iou"] > 0.6


def test_evaluation_has_recorded_seeds_that_training_never_meets(tmp_path, monkeypatch):
    seeds, reset = [], toy.Toy.reset

    def note(env, *, seed=None, options=None):
        seeds.append(seed)
        return reset(env, seed=seed)

    monkeypatch.setattr(toy.Toy, "reset", note)
    run = train(tmp_path, evaluate=False)
    trained_on, seeds[:] = set(seeds), []
    scores = tstm.evaluate(run, episodes=5, threads=1)
    assert scores["seed"] == evaluation_seed(0) == 42
    evaluated_on = {start_seed(42, episode) for episode in range(1, 6)}
    assert evaluated_on <= set(seeds)
    assert len(trained_on) > 6
    assert not evaluated_on & trained_on


def test_eval_repeats_the_stored_scores_and_prints_one_json_object(own_toy_run, capsys):
    stored = read(own_toy_run / "evaluation.json")
    assert main(["eval", str(own_toy_run), "--threads", "1", "--json"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out) == stored
    assert {"mean", "returns", "mask_iou"} <= set(stored["scenes"]["train"])
    assert printed.err.count("tstm data get dmcgb") == 1


def test_true_masks_replace_the_students_and_the_score_is_marked_and_not_kept(
    own_toy_run, capsys, monkeypatch
):
    used, view = [], Glimpse.forward

    def note(glimpse, frames, masks, poses):
        assert (poses[..., 0, -1] ** 2 - 1).round().unique().tolist() == [toy.SIDE**2]
        used.append(((frames[:, :, 0] == toy.COLOUR[0]).float(), masks))
        return view(glimpse, frames, masks, poses)

    monkeypatch.setattr(Glimpse, "forward", note)
    stored = read(own_toy_run / "evaluation.json")
    words = ["eval", str(own_toy_run), "--threads", "1", "--scenes", "train", "--true-masks"]
    assert main(words) == 0
    assert "DIAGNOSTIC" in capsys.readouterr().out
    assert used
    assert all(square.equal(masks) for square, masks in used)
    assert main([*words, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["true_masks"] is True
    assert read(own_toy_run / "evaluation.json") == stored


def test_logs_tell_agent_steps_from_control_steps(tmp_path, capsys):
    assert main(tiny.command(tmp_path, "--env.action-repeat", 2, "--no-eval", "--json")) == 0
    printed = capsys.readouterr()
    assert "24 agent steps (48 control steps)" in printed.err
    assert json.loads(printed.out)["run"] == str(tmp_path)
    assert read_metrics(tmp_path / "rl")[-1]["agent_step"] == 24


def test_a_run_records_its_backgrounds_and_notices_when_they_change(tmp_path):
    photos = tmp_path / "photos"
    photos.mkdir()
    Image.new("RGB", (40, 30), "green").save(photos / "lawn.jpg")
    train(tmp_path / "run", settings={"backgrounds": photos}, evaluate=False)
    assert str(photos) in json.dumps(read(tmp_path / "run/run.json")["backgrounds"])
    Image.new("RGB", (40, 30), "blue").save(photos / "sky.jpg")
    with pytest.raises(tstm.UserError, match=r"other settings: backgrounds\."):
        train(tmp_path / "run", settings={"backgrounds": photos})


def test_a_run_notices_when_its_environment_changes(tmp_path, monkeypatch):
    def make():
        reach = np.float32(getenv("REACH"))  # which no source shows
        return gym.wrappers.RescaleAction(gym.make("Toy-v0"), -reach, reach)

    monkeypatch.setenv("REACH", "1")
    train(tmp_path, make, evaluate=False)
    monkeypatch.setenv("REACH", "2")
    with pytest.raises(tstm.UserError, match=r"environment\.action_low is \[-1\.0, -1\.0\] there"):
        train(tmp_path, make)


def test_runs_share_a_segmenter_only_if_it_is_whole_and_fits(tmp_path):
    first, second = (
        tstm.train_segmenter(
            toy.TASK,
            recipe="smoke",
            seed=seed,
            settings=tiny.SETTINGS,
            out=tmp_path / f"{seed}",
            threads=1,
        )
        for seed in (1, 2)
    )
    out, weights = tmp_path / "run", "student/weights.safetensors"
    with pytest.raises(tstm.UserError, match="window is 3 there and 4 here"):
        train(out, settings={"window": 4}, segmenter=first)
    broken = shutil.copytree(first, tmp_path / "broken")
    (broken / weights).write_bytes(b"cut")
    with pytest.raises(tstm.UserError, match=f"broken/{weights} is damaged"):
        train(out, segmenter=broken)
    assert not out.exists()

    train(out, segmenter=first, evaluate=False)
    assert (out / weights).read_bytes() == (first.path / weights).read_bytes()
    with pytest.raises(tstm.UserError, match="began with another segmenter"):
        train(out, segmenter=second)
    shutil.rmtree(first)
    assert train(out).scores
