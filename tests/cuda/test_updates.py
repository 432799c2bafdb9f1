"""Updates on a GPU, beside the same updates on the CPU."""

import pytest
import torch
from tiny_methods import rig, weights

from tstm.methods.table import METHODS
from tstm.rl import replay as replay_module
from tstm.rl.gpu_modes import accelerated_update
from tstm.tensors.randomness import Randomness


@pytest.fixture(autouse=True)
def same_arithmetic(monkeypatch):
    """Full precision, and random numbers that come from the host's generator on any device."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)

    def on_the_host(draw):
        def drawing(random, *arguments, **options):
            device, random.device = random.device, torch.device("cpu")
            if random.torch.device.type != "cpu":
                random.torch = torch.Generator().manual_seed(random.torch.initial_seed())
            drawn = draw(random, *arguments, **options)
            random.device = device
            return drawn.to(device)

        return drawing

    for name in ("normal", "uniform", "integers"):
        monkeypatch.setattr(Randomness, name, on_the_host(getattr(Randomness, name)))
    monkeypatch.setenv("TSTM_NATIVE", "0")  # PyTorch's operators on both sides


def learn(method, recipe, device, changes=None, updates=2):
    """The losses of each update, and the change in the actor's weights."""
    learner, setup, replay = rig(method, changes, recipe, device)
    update, before = accelerated_update(learner, setup), weights(learner.policy.actor)
    metrics = [update(replay) for _ in range(updates)]  # read late, as the training loop does
    losses = [{name: value.item() for name, value in found.items()} for found in metrics]
    return losses, (weights(learner.policy.actor) - before).cpu()


def assert_alike(found, expected, tolerance, alignment):
    for losses, wanted in zip(found[0], expected[0], strict=True):
        assert losses == pytest.approx(wanted, rel=tolerance, abs=tolerance / 10)
    assert torch.cosine_similarity(found[1], expected[1], 0) > alignment


@pytest.mark.parametrize("recipe", ["paper", "code", "quick"])
@pytest.mark.parametrize("method", METHODS)
def test_updates_are_those_of_the_cpu(method, recipe):
    assert_alike(learn(method, recipe, "cuda"), learn(method, recipe, "cpu"), 1e-2, 0.98)


@pytest.mark.parametrize(
    ("method", "recipe", "switch"),
    [(method, "code", "cuda_graphs") for method in METHODS]
    + [("tstm", "quick", "cuda_graphs"), ("tstm", "paper", "compile")],
)
def test_compiled_updates_are_the_plain_ones(method, recipe, switch):
    """Six, since a graph is warmed up and recorded before it is replayed."""
    compiled = learn(method, recipe, "cuda", {f"sac.{switch}": True}, 6)
    torch.compiler.reset()
    assert_alike(compiled, learn(method, recipe, "cuda", updates=6), 2e-2, 0.95)


@pytest.mark.parametrize("recipe", ["code", "quick"])
@pytest.mark.parametrize("method", METHODS)
def test_autocast_moves_the_weights_about_as_far(method, recipe):
    """The direction is not compared: with an untrained segmenter, bfloat16 changes it a lot."""
    (_, rough), (_, exact) = (
        learn(method, recipe, "cuda", {"sac.autocast": on}) for on in (True, False)
    )
    assert 0.5 < rough.norm() / exact.norm() < 2 and not torch.equal(rough, exact)


@pytest.mark.parametrize("recipe", ["code", "quick"])
def test_a_replay_too_large_for_the_gpu_gives_the_same_updates(recipe, monkeypatch):
    resident = learn("tstm", recipe, "cuda")
    monkeypatch.setattr(replay_module, "has_room", lambda *_: False)
    assert_alike(learn("tstm", recipe, "cuda"), resident, 1e-3, 0.99)
