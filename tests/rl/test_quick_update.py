"""One update of the recipe `quick` against the method written out plainly, and its stored views."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import toy
from learners import Filled
from torch import nn

from tstm.rl.settings import SacSettings
from tstm.tensors.randomness import Randomness

NOISE = torch.tensor([0.7, -1.1])
PLACES = 2 * 6 + 2
"""Two poses, and the centre."""
NARROW = {"env.size": 32, "networks.hidden": 32, "sac.batch": 16, "view.glimpse.side": 6}


def plain(layers, inputs):
    """A sequence of layers from their formulas, whatever runs them in the product."""
    for layer in layers:
        if isinstance(layer, nn.Linear):
            inputs = inputs @ layer.weight.T + layer.bias
        elif isinstance(layer, nn.LayerNorm | nn.BatchNorm1d):
            axis = 1 if isinstance(layer, nn.LayerNorm) else 0
            centred = inputs - inputs.mean(axis, keepdim=True)
            spread = (centred.square().mean(axis, keepdim=True) + 1e-5).sqrt()
            inputs = centred / spread * layer.weight + layer.bias
        else:
            inputs = {nn.ReLU: F.relu, nn.ELU: F.elu, nn.Tanh: torch.tanh}[type(layer)](inputs)
    return inputs


def encode(critic, glimpses, learns):
    """Each glimpse's code and places: their changes times 1.5, then the newest.

    The first batch that a critic `learns` from sets its means and variances, from 0 and 1.
    """

    def scaled(values, seen, floor):
        mean, variance = (seen.mean(0), seen.var(0, correction=0)) if learns else (0, 1)
        return (values - mean) / (variance + floor**2) ** 0.5

    def moves(a, b, c):
        return 1.5 * (b - a), 1.5 * (c - b), c

    samples = [g[:, :-PLACES] for g in glimpses]
    codes = moves(*(plain(critic.trunk.code, scaled(s, torch.cat(samples), 0.25)) for s in samples))
    places = [scaled(p, p, 0.1) for p in moves(*(g[:, -PLACES:] for g in glimpses))]
    steps = [part for pair in zip(codes, places, strict=True) for part in pair]
    return plain(critic.projection, torch.cat(steps, 1))


def values(critic, features, action):
    return [plain(head, torch.cat([features, action], 1))[:, 0] for head in (critic.q1, critic.q2)]


def act(actor, features):
    mean, raw = plain(actor.mlp, features).chunk(2, 1)
    std = (-5 + 3.5 * (torch.tanh(raw) + 1)).exp()
    action = torch.tanh(mean + std * NOISE)
    density = -(NOISE**2) / 2 - std.log() - math.log(2 * math.pi) / 2
    return action, (density - torch.log(1 - action**2 + 1e-6)).sum(1), mean, std


def invariance(clean, second):
    loss = 2.5 * (clean - second).square().mean()
    for side in (clean, second):
        covariance = torch.cov(side.T)
        loss += 1.25 * F.relu(1 - (covariance.diag() + 1e-4).sqrt()).mean()
        loss += 0.005 * (covariance - covariance.diag().diag()).square().sum() / side.shape[1]
    return loss


def assert_gradients(found, loss, module):
    for got, wanted in zip(found, torch.autograd.grad(loss, module.parameters()), strict=True):
        assert (got - wanted).norm() <= 2e-3 * wanted.norm() + 1e-5


@pytest.mark.parametrize(("n_step", "terminates"), [(1, False), (3, True)])
def test_losses_and_gradients_of_one_update(monkeypatch, n_step, terminates):
    filled = Filled("quick", NARROW | {"sac.n_step": n_step}, toy.SIGNED_TASK)
    monkeypatch.setattr(Randomness, "normal", lambda _, *shape: NOISE.expand(shape))
    sac, stored, seen = filled.learner.sac, filled.replay.fields, {}
    stored["reward"][1:11] = np.linspace(-0.2, 0.4, 10)
    filled.replay.largest_reward, filled.replay.terminates = 0.4, terminates
    pooled = torch.minimum if terminates else lambda first, second: (first + second) / 2
    with torch.no_grad():  # so that the target differs from the critic
        for weight in sac.target_critic.parameters():
            weight *= 0.9

    def watch(name):
        def hook(optimiser, *_):
            networks = copy.deepcopy((sac.critic, sac.extras, sac.actor, sac.target_critic))
            seen[name] = [w.grad.clone() for w in optimiser.param_groups[0]["params"]], networks

        sac.parts[f"{name}_optimiser"].register_step_pre_hook(hook)

    for name in ("critic", "actor", "alpha"):
        watch(name)
    rows = filled.next_rows(16)
    metrics = {name: value.item() for name, value in filled.learner.update(filled.replay).items()}

    def glimpses(ends, field="frames"):
        return [torch.tensor(stored[field][np.maximum(ends - b, 0)]).float() for b in (2, 1, 0)]

    lengths = np.minimum(n_step, 10 - rows)
    sums = [
        sum(0.95**i * stored["reward"][r + 1 + i] for i in range(n))
        for r, n in zip(rows, lengths, strict=True)
    ]
    reward, discount = torch.tensor(sums).float() / 0.4, torch.tensor(0.95**lengths).float()
    twice = [*range(16), *range(4)]  # a quarter of the batch also has its second view
    views = [torch.cat(p) for p in zip(glimpses(rows), glimpses(rows[:4], "second"), strict=True)]

    gradients, (critic, extras, actor, target) = seen["critic"]
    with torch.no_grad():
        later = encode(target, glimpses(rows + lengths), learns=False)
        action, log_prob, *_ = act(actor, later)
        y = reward + discount * (pooled(*values(target, later, action)) - 0.03 * log_prob)
    features = encode(critic, views, learns=True)
    taken = torch.tensor(stored["action"][rows + 1])[twice]
    q_loss = sum((q - y[twice]).square().mean() for q in values(critic, features, taken))
    ahead = [stored["action"][rows + 1 + i] * (i < lengths[:, None]) for i in range(n_step)]
    guess = plain(extras[1], torch.cat([features, torch.tensor(np.hstack(ahead))[twice]], 1))
    q_loss = q_loss + 10 * (guess[:, :-1] - later[twice]).square().mean()
    q_loss = q_loss + 10 * (guess[:, -1] - reward[twice] / n_step).square().mean()
    inv_loss = invariance(*plain(extras[0], torch.cat([features[:4], features[16:]])).chunk(2))
    assert metrics["q_loss"] == pytest.approx(q_loss.item(), rel=1e-3)
    assert metrics["inv_loss"] == pytest.approx(inv_loss.item(), rel=1e-3)
    assert_gradients(gradients, q_loss + 0.1 * inv_loss, nn.ModuleList([critic, extras]))

    gradients, (critic, _, actor, _) = seen["actor"]  # the new heads, on the old features
    action, log_prob, mean, std = act(actor, features.detach())
    actor_loss = (0.03 * log_prob - pooled(*values(critic, features.detach(), action))).mean()
    clean_std, gap = std[:4].detach(), mean[:4].tanh() - mean[16:].tanh()
    terms = (std[16:] / clean_std).log() + (clean_std + gap**2) / std[16:] - 1
    consistency = terms.sum(1).mean() / 2
    assert metrics["actor_loss"] == pytest.approx(actor_loss.item(), rel=1e-3)
    assert metrics["consistency_loss"] == pytest.approx(consistency.item(), rel=1e-2, abs=1e-6)
    assert_gradients(gradients, actor_loss + 0.05 * consistency, actor.mlp)
    (found,), _ = seen["alpha"]
    assert found.item() == pytest.approx(0.03 * (2 - log_prob[:16].mean().item()), rel=1e-3)


@pytest.mark.parametrize(
    ("episode", "actions", "discount", "n_step"),
    [(1, 1, 0.95, 3), (125, 2, 0.95, 3), (250, 4, 0.96, 2), (500, 5, 0.98, 1), (9999, 12, 0.99, 1)],
)
def test_what_is_unset_follows_from_the_task(episode, actions, discount, n_step):
    ruled = SacSettings(discount=None, n_step=None).for_task(episode, actions)
    assert (ruled.discount, ruled.n_step) == (pytest.approx(discount), n_step)
    given = SacSettings(discount=0.0, n_step=7)
    assert given.for_task(episode, actions) == given


@pytest.mark.parametrize("at_once", [3, 7, 100])
def test_each_stored_second_view_is_of_the_same_moment_as_its_clean_one(at_once):
    """The student keeps what is orange, which the swap leaves where it is."""
    calm = {"jitter": 0, "strong_share": 0, "fringe": 0, "camouflage": 0, "keep": 0}
    settings = NARROW | {"view.swap": calm, "view.warp.share": 0, "env.episode_steps": 60}
    filled = Filled("quick", settings, toy.Toy, episodes=2, at_once=at_once, knows_toy=True)
    clean, second = (filled.replay.fields[name][:122] for name in ("frames", "second"))
    centres = 10 * clean[:, -2:].astype(float)
    assert (np.abs(np.diff(centres, axis=0)).max(1) > 0.9).mean() > 0.8  # a slip would show
    np.testing.assert_allclose(10 * second[:, -2:].astype(float), centres, atol=0.3)
    assert filled.replay.fields["age"][:122].tolist() == 2 * list(range(61))


@pytest.mark.parametrize("at_once", [100, 7])
def test_the_second_views_camera_moves_between_episodes_and_not_within_them(at_once):
    calm = {"jitter": 0, "strong_share": 0, "fringe": 0, "camouflage": 0, "keep": 0}
    shifted = {"share": 1, "roll": 0, "zoom": 1, "stretch": 1, "tilt": 0, "shift": 0.1}
    settings = NARROW | {"view.swap": calm, "view.warp": shifted, "env.episode_steps": 60}
    fields = Filled("quick", settings, toy.Toy, 3, at_once, knows_toy=True).replay.fields
    clean, second = (10 * fields[name][:183, -2:].astype(float) for name in ("frames", "second"))
    whole = (np.abs(clean) < 8).all(1).reshape(3, 61)  # the square stays in the frame
    moves = [
        gaps[seen] for gaps, seen in zip((second - clean).reshape(3, 61, 2), whole, strict=True)
    ]
    assert all(np.ptp(each, axis=0).max() < 1 and np.abs(each).max() < 4 for each in moves)
    assert np.ptp([each[0] for each in moves], axis=0).max() > 1
