"""Every method, and a user's own, through the public workflow."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import toy
from tiny_methods import rig, tiny, weights

import tstm
from tstm.cli.main import main
from tstm.methods.table import METHODS
from tstm.recipes.resolve import resolve_recipe
from tstm.rl.replay import Replay

ROOT = Path(__file__).parents[2]
EXAMPLE = "examples.own_method:ColourMix"


@pytest.fixture(autouse=True)
def in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("sys.path", list(sys.path))


@pytest.mark.parametrize("method", [*METHODS, EXAMPLE])
def test_training_resume_and_evaluation(method, tmp_path, monkeypatch):
    def train(name, **options):
        options |= {"settings": tiny(method, "smoke"), "threads": 1, "snapshot_seconds": 0}
        return tstm.train(toy.TASK, method=method, recipe="smoke", out=tmp_path / name, **options)

    whole, add = train("whole", evaluate=False), Replay.add

    def interrupted(replay, *rows):
        if replay.count >= 33:  # three episodes
            raise KeyboardInterrupt
        add(replay, *rows)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Replay, "add", interrupted)
        train("resumed")
    assert (tmp_path / "resumed" / "rl" / "snapshot.safetensors").exists()
    resumed = train("resumed")

    first, second = (tstm.load_policy(run).state_dict() for run in (whole, resumed))
    assert all(torch.equal(first[name], second[name]) for name in first)
    assert json.loads((resumed.path / "rl" / "done.json").read_text())["updates"] >= 3
    assert resumed.scores["method"] == method
    assert 0 <= resumed.scores["scenes"]["train"]["mean"] <= toy.STEPS


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("recipe", "window"), [("paper", 1), ("code", 2), ("quick", 4)])
def test_every_recipe_updates_a_policy_that_acts_as_it_is_exported(method, recipe, window):
    learner, setup, replay = rig(method, {"window": window}, recipe)
    before = weights(learner.policy.actor)
    metrics = learner.update(replay) | learner.update(replay)
    assert all(value.isfinite() and not value.requires_grad for value in metrics.values())
    assert not torch.equal(before, weights(learner.policy.actor))
    size = setup.perception.size
    windows = np.random.default_rng(0).integers(256, size=(2, window, size, size, 3), dtype="u1")
    actions = learner.policy(torch.tensor(windows)).detach().numpy()
    assert actions == pytest.approx(learner.policy.act(windows), abs=1e-4)


def test_published_settings_of_the_baselines():
    def paper(method, task="walker_walk", recipe="paper"):
        return resolve_recipe(task, recipe, {"method": method})

    assert {name for name in METHODS if paper(name).window != 3} == {"tstm", "tstm_ppo"}
    assert paper("soda").env.size - 2 * paper("soda").soda.margin == paper("svea").env.size == 84
    assert (paper("sgqn").sgqn.quantile, paper("sgqn", "cartpole_swingup").sgqn.quantile) == (
        0.95,
        0.98,
    )
    released = paper("sgqn", "cartpole_swingup", "code").sgqn
    assert (released.quantile, released.weight_decay) == (0.95, 0)


@pytest.mark.parametrize("task", ["reach", "walker_walk", "cartpole_swingup", "ball_in_cup_catch"])
def test_quick_gives_every_method_the_same_core_and_budget(task):
    shared = {"steps", "sac", "networks", "loop", "view", "backgrounds"}
    recipes = [resolve_recipe(task, "quick", {"method": name}) for name in METHODS]
    found = {r.method: r.model_dump(include=shared) for r in recipes}
    assert found["simgrl"]["view"]["stack"] == 3  # SimGRL's two ideas need a second frame
    assert all(settings == found["tstm"] for settings in found.values())
    shares = {getattr(r.method_settings, "augmented_share", None) for r in recipes}
    assert len(shares - {None}) == 1


def test_a_run_keeps_its_own_methods_defaults():
    stored = [
        resolve_recipe("reach", "quick", {"method": EXAMPLE} | flags).stored()["custom"]
        for flags in ({}, {"custom.strength": "0.3"})
    ]
    assert stored == [{"strength": 0.5}, {"strength": 0.3}]


def test_ppo_lists_only_the_sac_settings_that_it_reads(capsys):
    assert main(["train", "reach", "--method", "ppo", "--sac.discount", "0.5", "--settings"]) == 0
    listed = capsys.readouterr().out
    assert "--sac.discount 0.5" in listed and "--sac.lr" not in listed


def test_the_example_is_short_and_takes_its_settings_from_flags(capsys):
    assert len((ROOT / "examples" / "own_method.py").read_text().splitlines()) < 60
    assert (
        main(["train", "reach", "--method", EXAMPLE, "--custom.strength", "0", "--settings"]) == 0
    )
    assert "--custom.strength 0" in capsys.readouterr().out
    learner, setup, replay = rig(EXAMPLE, {"custom.strength": "0"})
    views = replay.sample(2, setup.random).views
    assert torch.equal(learner.mix(views), views)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([EXAMPLE, "--custom.strenght", "1"], "Did you mean 'custom.strength'"),
        ([EXAMPLE, "--custom.strength", "high"], "strength cannot be 'high'"),
        (["examples.own_method:Missing"], "Cannot load the method"),
        (["examples/own_method.py:ColourMix"], "no module name"),
        (["pathlib:Path"], "lacks Settings, needs, update"),
        (["ppo", "--sac.lr", "0.5"], "Use --ppo.lr"),
        (["tstm_ppo", "--sac.tau", "0.5"], "not of tstm_ppo"),
        (["madi_gt", "--labels", "/", "--self-label.enabled"], "needs a teacher"),
        (["svae"], "Did you mean 'svea'"),
        (["soda", "--soda.margin", "40"], "too small for the encoder"),
        (["simgrl", "--env.size", "16"], "too small for the encoder"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(flags, message, tmp_path, capsys):
    assert main(["train", toy.TASK, "--out", str(tmp_path / "run"), "--method", *flags]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()
