"""What can be shown of the GPU path without a GPU, and the replay's other homes."""

import copy
from functools import cache

import numpy as np
import pytest
import torch
from tiny_methods import tiny

from tstm.bench.twins import Subject
from tstm.envs.tasks import find_task
from tstm.methods.table import METHODS
from tstm.rl import replay as replay_module
from tstm.rl.gpu_modes import accelerated_update
from tstm.rl.replay import PICTURES, Replay, row_bytes, row_layout
from tstm.tensors.randomness import Randomness

SMALL = {"sac.batch": 2, "env.size": 44, "networks.hidden": 16, "tstm.projector": 16}


@cache
def prepared(recipe, *switches):
    settings = SMALL | {f"sac.{name}": True for name in switches}
    subject = Subject.of(find_task("toy:ToyClutter-v0"), recipe, settings)
    return subject, subject.experience(12)


@pytest.mark.parametrize("recipe", ["code", "paper", "quick"])
@pytest.mark.parametrize("method", [name for name in METHODS if "ppo" not in name])
def test_an_off_policy_update_never_reads_a_value_back_from_the_device(method, recipe):
    """A tensor on `meta` has no values, so any read, and any mix with a host tensor, raises."""
    settings = tiny(method, recipe) | {"method": method}
    subject = Subject.of(find_task("toy:ToyClutter-v0"), recipe, settings)
    rows = subject.experience(12)
    learner, setup = copy.deepcopy(subject).learner(torch.device("meta"))
    replay = subject.replay(setup, rows)
    for field in replay.fields.keys() & PICTURES:  # batches must come from the device's own copy
        replay.fields[field] = None

    metrics = learner.update(replay) | learner.update(replay)

    assert {"critic_loss", "actor_loss", "alpha"} <= metrics.keys()
    assert all(value.is_meta and not value.requires_grad for value in metrics.values())


def two_updates(recipe, *switches, backend="eager"):
    subject, rows = prepared(recipe, *switches)
    learner, setup = subject.learner()
    update, replay = accelerated_update(learner, setup, backend), subject.replay(setup, rows)
    first = {name: value.item() for name, value in update(replay).items()}
    assert all(value.isfinite() for value in update(replay).values())
    assert not any("forward" in vars(module) for module in learner.policy.modules())
    return first


def test_the_networks_compile_whole_and_give_the_same_losses():
    graphs = []

    def backend(graph, _):
        graphs.append(graph.code)
        return graph

    torch.compiler.reset()
    compiled = two_updates("code", "cuda_graphs", backend=backend)  # a graph break would raise

    assert sum("conv_transpose2d" in code for code in graphs) == 1  # the whole segmenter, once
    assert any(code.count("torch.conv2d") == 11 for code in graphs)  # the whole trunk
    assert compiled["q_loss"] == pytest.approx(two_updates("code")["q_loss"], rel=1e-2)


def test_autocast_changes_the_losses_a_little():
    exact, rough = two_updates("code"), two_updates("code", "autocast")
    assert rough["q_loss"] != exact["q_loss"]
    assert rough["q_loss"] == pytest.approx(exact["q_loss"], rel=0.3)


@pytest.mark.parametrize("recipe", ["code", "paper"])
def test_the_faithful_recipes_change_no_result_for_speed(recipe):
    settings = prepared(recipe)[0].recipe
    sac = settings.sac
    assert not (sac.autocast or sac.compile or sac.cuda_graphs or settings.view.once)


@pytest.mark.parametrize("home", ["disk", "device"])
def test_a_replay_gives_the_same_batches_wherever_it_lives(home, tmp_path, monkeypatch):
    subject, rows = prepared("code")
    feed, cpu = subject.learner()[1].feed, torch.device("cpu")
    actions = len(subject.facts.action_low)
    plain = Replay(feed, actions, 33, cpu)
    monkeypatch.setattr(replay_module, "has_room", lambda *_: home == "device")
    other = Replay(feed, actions, 33, cpu, tmp_path / "rl" if home == "disk" else None)
    for replay in 3 * [plain, other]:  # around the ring
        replay.add(rows)
    restored = Replay(feed, actions, 33, cpu, tmp_path / "rl" if home == "disk" else None)
    restored.load(tmp_path / "saved", other.save(tmp_path / "saved"), "")

    def sample(replay):
        batch = replay.sample(16, Randomness(0))
        return batch.views, batch.next_views

    for replay in (other, restored):
        torch.testing.assert_close(sample(replay), sample(plain), rtol=0, atol=0)
    assert isinstance(other.fields["frames"].base, np.memmap) == (home == "disk")
    assert not list(tmp_path.glob("rl/*"))


def test_a_frame_is_stored_once_and_its_masks_as_bits():
    subject, _ = prepared("code")
    assert row_bytes(row_layout(subject.learner()[1].feed, 2)) < 44**2 * (3 + 5 / 8) + 32
