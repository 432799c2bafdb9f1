"""TSTM's ablations, each of which is a setting."""

import pytest
import torch
import toy
from tiny_methods import rig, spy, tiny, weights

import tstm
from tstm.augment.swap import swap

TABLE_D1 = [
    (2.5, 1.25, 0.005),
    (1.25, 2.5, 0.005),
    (1.25, 1.25, 0.1),
    (1.25, 0, 0),
    (1.25, 0, 0.05),
    (0, 1.25, 0.05),
    (0, 1.25, 0),
]

pytestmark = pytest.mark.parametrize("recipe", ["quick", "paper"])


def train(recipe, out, changes):
    settings = tiny("tstm", recipe, {"steps": 20} | changes)
    return tstm.train(
        toy.TASK, recipe=recipe, settings=settings, out=out, threads=1, evaluate=False
    )


def updated(recipe, changes):
    learner, _, replay = rig("tstm", changes, recipe)
    return learner, learner.update(replay)


def test_no_segmentation(recipe, tmp_path):
    run = train(recipe, tmp_path, {"tstm.segmentation": False})
    assert not (run.path / "labels").exists() and not (run.path / "student").exists()
    policy = tstm.load_policy(run)
    size = policy.perception.size
    assert (policy.perception(torch.full((1, 5, 3, size, size), 77.0)) == 77).all()


def test_no_invariance_loss_still_gives_the_critic_both_views(recipe):
    learner, setup, replay = rig("tstm", {"tstm.inv_weight": 0}, recipe)
    losses = spy(learner.sac, "critic_loss")
    metrics = learner.update(replay)
    assert "inv_loss" not in metrics and metrics["critic_loss"] == metrics["q_loss"]
    assert not hasattr(learner, "projector") and len(losses[0][0]) > setup.sac.batch


def test_no_policy_consistency_changes_only_the_actors_loss(recipe):
    losses = []
    for weight in (0, 2):
        learner, _, replay = rig("tstm", {"tstm.consistency_weight": weight}, recipe)
        steps, metrics = spy(learner.sac, "step_actor"), learner.update(replay)
        extra = steps[0][0] - metrics["actor_loss"]
        assert extra.item() == pytest.approx(weight * metrics["consistency_loss"].item(), abs=1e-5)
        losses.append((metrics["critic_loss"], metrics["actor_loss"], weights(learner.sac.actor)))
    assert losses[0][:2] == losses[1][:2] and not torch.equal(losses[0][2], losses[1][2])


def test_weights_of_table_d1(recipe):
    def loss(triple):
        names = ("tstm.inv_lambda", "tstm.inv_mu", "tstm.inv_rho")
        return updated(recipe, dict(zip(names, triple, strict=True)))[1]["inv_loss"]

    terms = torch.stack([loss(unit) for unit in torch.eye(3).tolist()])
    assert (terms > 0).all()
    for triple in TABLE_D1:
        assert loss(triple).item() == pytest.approx((torch.tensor(triple) @ terms).item(), 1e-4)


@pytest.mark.parametrize("window", [1, 8])
def test_window_sets_the_segmenters_and_the_stack(recipe, window, tmp_path):
    run = train(recipe, tmp_path, {"window": window, "view.stack": "none"})
    policy = tstm.load_policy(run)
    assert policy.window == policy.perception.stack == tstm.load_segmenter(run).window == window


def test_no_distillation(recipe, tmp_path):
    run = train(recipe, tmp_path, {"segmenter.distil": False})
    assert (run.path / "student" / "done.json").exists() and not list(run.path.glob("*teacher"))


@pytest.mark.parametrize("kind", ["overlay", "swap"])
def test_overlay_or_swap(recipe, kind, tmp_path, monkeypatch):
    drawn = []
    for module in ("tstm.segment.fit", "tstm.rl.feeds"):
        monkeypatch.setattr(
            f"{module}.swap", lambda *call, by=module: drawn.append(by) or swap(*call)
        )
    train(recipe, tmp_path, {"segmenter.augment": kind, "tstm.augment": kind})
    assert len(set(drawn)) == (2 if kind == "swap" else 0)
