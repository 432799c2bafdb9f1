"""The product against the plain baseline, on the paper's networks."""

import copy
from contextlib import ExitStack
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest
import torch

from tstm.bench.plain_networks import Student
from tstm.bench.twins import Subject, counterparts, in_plain_order, stacked_transitions
from tstm.envs.tasks import find_task
from tstm.kernels import stack
from tstm.policy.networks import initialise
from tstm.policy.trunk import ConvTrunk
from tstm.tensors.randomness import seeded_weights

BATCH, SIZE = 6, 52
ROUNDING = 1e-4
"""Of a logit; they spread over about 1."""


class Noise:
    """Pictures that do not depend on how many are drawn at a time."""

    def draw(self, rng, count, side):
        return (256 * rng.random((count, side, side, 3))).astype(np.uint8)


@cache
def prepared(recipe):
    settings = {"sac.batch": BATCH, "env.size": SIZE, "networks.orthogonal": False}
    subject = Subject.of(find_task("toy:ToyClutter-v0"), recipe, settings)
    rows = subject.experience(14)
    rows["terminated"][[3, 5, 10]] = True
    rows["reward"] += np.linspace(0, 3, len(rows["age"]), dtype=np.float32)
    return subject, rows


def twins(recipe, fresh=False):
    """`fresh` gives the trunk the paper's initialisation; otherwise it is dense, as if trained."""
    subject, rows = prepared(recipe)
    learner, setup = subject.learner()
    object.__setattr__(setup.feed, "images", Noise())
    with torch.no_grad(), seeded_weights(0):
        for conv in learner.sac.critic.trunk.convs:
            conv.weight *= 6**0.5
        if fresh:
            learner.sac.critic.trunk.apply(initialise)
    return learner, subject.baseline(learner), subject.replay(setup, rows), rows


def settle_ties(baseline, learner):
    """Check that the logits agree to rounding, and where one is that near zero take ours."""

    def hook(_, inputs, plain):
        ours = learner.setup.perception.segmenter(255 * inputs[0])[:, :, None]
        assert (ours - plain).abs().max() < ROUNDING < plain.std() / 100
        assert 0.1 < (plain > 0).float().mean() < 0.9
        return torch.where(plain.abs() < ROUNDING, ours, plain)

    baseline.student.register_forward_hook(hook)


def settle_kinks(baseline, learner, monkeypatch):
    """The same for every ReLU: at this batch, one input that rounds to the other side of zero
    moves a gradient by a hundredth. An input of exactly zero is no rounding, and stays."""
    activations, passed = stack._activations, [[] for _ in range(10)]

    def record_kernels(pictures, parameters):
        for maps in activations(pictures, parameters):
            for layer, output in enumerate(maps[1:-1] if len(pictures) == 2 * BATCH else ()):
                passed[layer].append(output > 0)
            yield maps

    monkeypatch.setattr(stack, "_activations", record_kernels)
    sac, convolve = learner.sac, ConvTrunk.convolve

    def record_operators(trunk, pictures):
        """Hooks that stayed would keep the kernels out."""
        with ExitStack() as hooks:
            for conv, waiting in zip(trunk.convs, passed, strict=False):
                hooks.enter_context(record_signs(conv, waiting))
            return convolve(trunk, pictures)

    monkeypatch.setattr(ConvTrunk, "convolve", record_operators)
    for layer, waiting in enumerate(passed):
        follow_signs(baseline.trunk.layers[2 * layer], waiting)
    ours = [sac.actor.mlp, sac.critic.q1, sac.critic.q2, learner.projector]
    plain = [baseline.actor.mlp, baseline.critic.q1, baseline.critic.q2, baseline.projector]
    for head, twin in zip(ours, plain, strict=True):
        for layer in range(len(head) - 1):
            if isinstance(head[layer + 1], torch.nn.ReLU):
                record_signs(head[layer], waiting := [])
                follow_signs(twin[layer], waiting)


def record_signs(ours, waiting):
    def record(_, __, output):
        if output.requires_grad:
            waiting.append(output > 0)

    return ours.register_forward_hook(record)


def follow_signs(plain, waiting):
    """Where two layers' outputs lie within rounding on either side of zero, take our side."""

    def settle(_, __, output):
        if not output.requires_grad:
            return output
        positive = waiting.pop(0)
        while len(positive) < len(output):  # ours ran in parts
            positive = torch.cat([positive, waiting.pop(0)])
        tipped = (positive != (output > 0)) & (output.abs() < ROUNDING)
        return output - 2 * output.detach() * tipped

    plain.register_forward_hook(settle)


def compare_gradients(baseline, learner):
    """Before each of the baseline's steps, compare its gradients with those of our last one.

    It then takes ours, since Adam makes a whole step of the rounding in a gradient near zero.
    """
    pairs, compared = counterparts(baseline, learner), []
    names = {id(parameter): name for name, pair in pairs.items() for parameter in pair}
    recorded = {}

    def gradients(optimiser):
        return {names[id(p)]: p.grad for p in optimiser.param_groups[0]["params"]}

    for part in ("critic_optimiser", "actor_optimiser", "alpha_optimiser"):

        def record(optimiser, *_, part=part):
            recorded[part] = {
                n: in_plain_order(n, g).clone() for n, g in gradients(optimiser).items()
            }

        def compare(optimiser, *_, part=part):
            ours, plain = recorded.pop(part), gradients(optimiser)
            assert ours.keys() == plain.keys()
            floor = 1e-6 * max(gradient.norm() for gradient in plain.values())
            for name, gradient in plain.items():
                assert (ours[name] - gradient).norm() <= 1e-3 * gradient.norm() + floor, name
                gradient.copy_(ours[name])
            compared.append(part)

        getattr(learner.sac, part).register_step_pre_hook(record)
        getattr(baseline, part).register_step_pre_hook(compare)
    return compared


@pytest.mark.parametrize(
    ("recipe", "kernels", "fresh"),
    [("code", "1", False), ("paper", "1", False), ("code", "1", True), ("paper", "0", False)],
)
def test_updates_give_the_baselines_losses_gradients_and_weights(
    recipe, kernels, fresh, monkeypatch
):
    monkeypatch.setenv("TSTM_NATIVE", kernels)
    learner, baseline, replay, rows = twins(recipe, fresh)
    stored, starts = stacked_transitions(rows, 5), np.flatnonzero(rows["age"] > 0) - 1
    random = copy.deepcopy(learner.setup.random)
    settle_ties(baseline, learner)
    settle_kinks(baseline, learner, monkeypatch)
    compared = compare_gradients(baseline, learner)

    for _ in range(3):
        losses = learner.update(replay)
        with patch.object(replay, "transitions", lambda rows, *_: rows):
            numbers = np.searchsorted(starts, replay.sample(BATCH, random))
        for name, loss in baseline.update(stored.take(numbers), Noise(), random).items():
            assert losses[name].item() == pytest.approx(loss.item(), rel=2e-4, abs=1e-5), name

    assert len(compared) == 3 + 2 + 2
    for name, (plain, ours) in counterparts(baseline, learner).items():
        assert (in_plain_order(name, ours) - plain).abs().max() < 1e-6, name


@pytest.mark.parametrize("recipe", ["code", "paper"])
def test_actions_along_an_episode_are_the_baselines(recipe):
    learner, baseline, _, rows = twins(recipe)
    settle_ties(baseline, learner)
    windows = stacked_transitions(rows, 5).observation.reshape(-1, 1, 5, 3, SIZE, SIZE)
    windows = windows.transpose(0, 1, 2, 4, 5, 3)

    ours, plain = ([policy.act(w) for w in windows] for policy in (learner.policy, baseline))

    np.testing.assert_allclose(ours, plain, atol=1e-5)
    assert np.std(plain, axis=0).min() > 1e-3


@pytest.mark.parametrize(
    ("layers", "gate", "count"), [(2, "dense", 175_937), (1, "separable", 37_121)]
)
def test_the_baselines_student_has_the_published_size(layers, gate, count):
    assert sum(weight.numel() for weight in Student(layers, gate).parameters()) == count
