"""One update of the recipes `paper` and `code`, against the method written out plainly."""

import copy
import math
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import toy
from tiny import OnePicture
from torch import nn

from tstm.envs.tasks import find_task
from tstm.methods.invariance import POLICY_KL, invariance_loss
from tstm.recipes.resolve import resolve_recipe
from tstm.rl.collect import Collector
from tstm.rl.replay import Replay
from tstm.rl.sac import Gaussian
from tstm.run.job import EnvFacts
from tstm.run.policy_file import build_learner
from tstm.segment.store import build_segmenter
from tstm.tensors.randomness import CPU, Randomness

FACTS = EnvFacts([-1, -1], [1, 1], action_repeat=1, episode_steps=10, has_masks=True)
PICTURE = np.random.default_rng(0).integers(0, 256, (48, 48, 3))
NOISE = torch.tensor([0.7, -1.1])
NARROW = {"env.size": 48, "window": 3, "networks.hidden": 32, "tstm.projector": 16, "sac.batch": 6}


def count(*modules):
    return sum(weight.numel() for weight in nn.ModuleList(modules).parameters())


class Bench:
    """A narrow learner with a filled replay, no shift, one overlay picture and fixed noise."""

    def __init__(self, monkeypatch, name="paper", settings=None):
        monkeypatch.setattr(Randomness, "normal", lambda _, *shape: NOISE.expand(shape))
        recipe = resolve_recipe(toy.TASK, name, NARROW | {"sac.shift": 0} | (settings or {}))
        self.recipe, self.student = recipe, build_segmenter(recipe.segmenter.student, 3, 48)
        with torch.no_grad():  # a decisive student that keeps some pixels and drops others
            for weight in self.student.parameters():
                weight *= 2.5
            probe = torch.tensor(PICTURE).permute(2, 0, 1).expand(1, 3, 3, 48, 48).float()
            self.student.head.bias -= self.student(probe).median()
        self.student.eval().requires_grad_(False)
        self.learner, setup = build_learner(recipe, FACTS, self.student, OnePicture(PICTURE))
        self.sac = self.learner.sac
        with torch.no_grad():  # so that the target differs from the critic
            for weight in self.sac.target_critic.parameters():
                weight *= 0.9
        make_env = partial(find_task("toy:ToyClutter-v0").make, "train", recipe.env)
        self.rows = Collector(make_env, self.learner.policy, setup.feed, 0).collect(10, 10)[0].rows
        self.replay = Replay(setup.feed, 2, 20, CPU)
        self.replay.add(self.rows)

    def update(self):
        """The metrics, and for each optimiser its gradients and the networks before its step."""
        sac, self.gradients, self.networks = self.sac, {}, {}
        transitions = self.replay.transitions

        def remember(rows, n_step, *more):
            self.starts, self.ends = rows, np.minimum(rows + n_step, 10)
            self.batch = transitions(rows, n_step, *more)
            return self.batch

        def watch(name):
            def hook(optimiser, *_):
                owned = optimiser.param_groups[0]["params"]
                self.gradients[name] = {w: w.grad.clone() for w in owned if w.grad is not None}
                self.networks[name] = copy.deepcopy(self.modules())

            return sac.parts[f"{name}_optimiser"].register_step_pre_hook(hook)

        hooks = [watch(name) for name in ("critic", "actor", "alpha")]
        self.replay.transitions = remember
        metrics = self.learner.update(self.replay)
        del self.replay.transitions
        for hook in hooks:
            hook.remove()
        return {name: value.item() for name, value in metrics.items()}

    def modules(self):
        sac = self.sac
        critic, actor, target = sac.critic, sac.actor, sac.target_critic
        parts = {"trunk": critic.trunk, "critic_projection": critic.projection}
        parts |= {"q1": critic.q1, "q2": critic.q2, "projector": sac.extras}
        parts |= {"actor_projection": actor.projection, "actor_mlp": actor.mlp}
        parts |= {f"target_{name}": part for name, part in target.named_children()}
        return nn.ModuleDict(parts | {"student": self.student})

    def views(self, rows, overlaid=False):
        frames = torch.tensor(self.rows["frames"][np.maximum(rows[:, None] + [-2, -1, 0], 0)])
        frames = frames.float()
        if overlaid:
            frames = 0.5 * frames + 0.5 * torch.tensor(PICTURE).permute(2, 0, 1)
        masks = self.student(frames) > 0
        assert 0.05 < masks.float().mean() < 0.95
        return frames * masks[:, :, None]

    def assert_gradient(self, optimiser, loss, names):
        """The optimiser stepped along the gradient of `loss`, in these modules and no others."""
        live, then = self.modules(), self.networks[optimiser]
        weights = [w for name in names for w in live[name].parameters()]
        assert set(self.gradients[optimiser]) == set(weights)
        copies = [w for name in names for w in then[name].parameters()]
        for weight, expected in zip(weights, torch.autograd.grad(loss, copies), strict=True):
            gap = (self.gradients[optimiser][weight] - expected).norm()
            assert gap <= 2e-3 * expected.norm() + 1e-5


def act(networks, views):
    """The squashed sample, its log-probability, and the Gaussian behind it."""
    features = networks["actor_projection"](networks["trunk"](views))
    mean, raw = networks["actor_mlp"](features).chunk(2, 1)
    log_std = -10 + 6 * (torch.tanh(raw) + 1)
    action = torch.tanh(mean + log_std.exp() * NOISE)
    squash = torch.log(torch.clamp(1 - action**2, min=0) + 1e-6)
    log_prob = (-(NOISE**2) / 2 - log_std - math.log(2 * math.pi) / 2 - squash).sum(1)
    return action, log_prob, Gaussian(mean, log_std)


def both_q(networks, features, action, prefix=""):
    return [networks[prefix + q](torch.cat([features, action], 1))[:, 0] for q in ("q1", "q2")]


@torch.no_grad()
def target_of(networks, views, alpha):
    """The target critic's features of `views`, and their soft value."""
    action, log_prob, _ = act(networks, views)
    features = networks["target_projection"](networks["target_trunk"](views))
    value = torch.minimum(*both_q(networks, features, action, "target_")) - alpha * log_prob
    return features, value


@pytest.mark.parametrize("name", ["paper", "code"])
def test_losses_and_gradients_of_one_update(monkeypatch, name):
    bench = Bench(monkeypatch, name)
    metrics = bench.update()
    rows, settings, alpha = bench.starts, bench.recipe.tstm, 0.1
    clean, augmented, later = bench.views(rows), bench.views(rows, True), bench.views(rows + 1)
    action, reward = (torch.tensor(bench.rows[field][rows + 1]) for field in ("action", "reward"))

    nets = bench.networks["critic"]
    _, value = target_of(nets, later, alpha)
    y = reward + 0.99 * value
    features = nets["critic_projection"](nets["trunk"](torch.cat([clean, augmented])))
    values = both_q(nets, features, action.repeat(2, 1))
    q_loss = sum(((q - y.repeat(2)) ** 2).mean() for q in values)
    inv_loss = invariance_loss(*nets["projector"][0](features).chunk(2), settings)
    assert metrics["q_loss"] == pytest.approx(q_loss.item(), rel=1e-3)
    assert metrics["inv_loss"] == pytest.approx(inv_loss.item(), rel=1e-3)
    owned = ["trunk", "critic_projection", "q1", "q2", "projector"]
    bench.assert_gradient("critic", q_loss + inv_loss, owned)

    nets, objectives, policies, log_probs = bench.networks["actor"], [], [], []
    for views in (clean, augmented):
        sampled, log_prob, policy = act(nets, views)
        features = nets["critic_projection"](nets["trunk"](views)).detach()
        objectives += [(alpha * log_prob - torch.minimum(*both_q(nets, features, sampled))).mean()]
        policies, log_probs = [*policies, policy], [*log_probs, log_prob]
    actor_loss = (objectives[0] + objectives[1]) / 2
    consistency = POLICY_KL["gaussian" if name == "paper" else "code"](*policies)
    assert metrics["actor_loss"] == pytest.approx(actor_loss.item(), rel=1e-3)
    assert metrics["consistency_loss"] == pytest.approx(consistency.item(), rel=1e-3)
    owned = ["trunk", "actor_projection", "actor_mlp"]
    bench.assert_gradient("actor", actor_loss + 2 * consistency, owned)

    log_alpha = torch.tensor(math.log(alpha), requires_grad=True)
    (log_alpha.exp() * (-log_probs[0] + 2).detach()).mean().backward()
    (found,) = bench.gradients["alpha"].values()
    assert found.item() == pytest.approx(log_alpha.grad.item(), rel=1e-3)


@pytest.mark.parametrize("n_step", [1, 3])
def test_prediction_adds_the_errors_of_the_later_features_and_the_reward(monkeypatch, n_step):
    bench = Bench(monkeypatch, settings={"sac.prediction_weight": 10, "sac.n_step": n_step})
    bench.replay.fields["reward"][:11] = np.linspace(1, 3, 11)
    metrics, batch, nets = bench.update(), bench.batch, bench.networks["critic"]
    views = torch.cat([bench.views(bench.starts), bench.views(bench.starts, True)])
    later, actions = bench.views(bench.ends), batch.actions.repeat(2, 1, 1)

    wanted, value = target_of(nets, later, alpha=0.1)
    y = (batch.reward + batch.discount * value).repeat(2)
    with torch.no_grad():
        features = nets["critic_projection"](nets["trunk"](views))
        q_loss = sum(((q - y) ** 2).mean() for q in both_q(nets, features, actions[:, 0]))
        predicted = nets["projector"][1](torch.cat([features, actions.flatten(1)], 1))
    feature_error = ((predicted[:, :-1] - wanted.repeat(2, 1)) ** 2).mean()
    reward_error = ((predicted[:, -1] - batch.reward.repeat(2) / n_step) ** 2).mean()
    expected = q_loss + 10 * (feature_error + reward_error)
    assert metrics["q_loss"] == pytest.approx(expected.item(), rel=1e-3)


def differing(first, second):
    return {
        name
        for name in first
        if not all(map(torch.equal, first[name].parameters(), second[name].parameters()))
    }


def test_each_step_moves_its_own_modules_and_the_actor_and_target_every_second_time(monkeypatch):
    bench = Bench(monkeypatch)
    critic = {"trunk", "critic_projection", "q1", "q2", "projector"}
    bench.update()
    steps, after = bench.networks, copy.deepcopy(bench.modules())
    assert differing(steps["critic"], steps["actor"]) == critic
    assert differing(steps["actor"], steps["alpha"]) == {"trunk", "actor_projection", "actor_mlp"}
    taus = {"trunk": 0.05, "critic_projection": 0.05, "q1": 0.01, "q2": 0.01}
    for name, tau in taus.items():
        target = "target_" + name.removeprefix("critic_")
        parts = steps["alpha"][target], after[name], after[target]
        for old, online, new in zip(*(part.parameters() for part in parts), strict=True):
            torch.testing.assert_close(new, (1 - tau) * old + tau * online)
    assert "actor_loss" not in bench.update()
    assert differing(after, bench.modules()) == critic
    assert "actor_loss" in bench.update()


@pytest.mark.parametrize(
    ("weight", "optimiser", "reached"),
    [
        ("inv_weight", "critic", {"trunk", "critic_projection", "projector"}),
        ("consistency_weight", "actor", {"trunk", "actor_projection", "actor_mlp"}),
    ],
)
def test_which_modules_the_two_extra_losses_reach(monkeypatch, weight, optimiser, reached):
    gradients = []
    for value in (1, 3):
        bench = Bench(monkeypatch, settings={f"tstm.{weight}": value})
        bench.update()
        found = bench.gradients[optimiser]
        modules = bench.modules().items()
        gradients.append({n: [found[w] for w in m.parameters() if w in found] for n, m in modules})
    first, second = gradients
    assert {n for n in first if not all(map(torch.equal, first[n], second[n]))} == reached


@pytest.fixture(scope="module")
def full_size():
    recipe = resolve_recipe("walker_walk", "paper", {"tstm.segmentation": False})
    facts = EnvFacts([-1] * 6, [1] * 6, action_repeat=4, episode_steps=250, has_masks=True)
    return build_learner(recipe, facts, None, OnePicture(0))[0].sac


def test_parameter_counts(full_size):
    actor, critic = full_size.actor, full_size.critic
    assert actor.trunk is critic.trunk
    assert count(critic.trunk) == 96_832
    assert count(actor.projection) == count(critic.projection) == 1_411_500
    assert count(actor.projection, critic.projection) == 2 * 1_411_500
    assert count(full_size.extras) == 8_607_744
    assert count(actor.mlp) == 101 * 1024 + 1025 * 1024 + 1025 * 12
    assert count(critic.q1) == count(critic.q2) == 107 * 1024 + 1025 * 1024 + 1025
    assert count(full_size.target_critic) == count(critic)


def test_initial_weights_and_optimisers(full_size):
    for layer in nn.ModuleList([full_size.actor, full_size.critic]).modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            convolves = isinstance(layer, nn.Conv2d)
            matrix = (layer.weight[:, :, 1, 1] if convolves else layer.weight).detach()
            gram = matrix @ matrix.T if len(matrix) < matrix.shape[1] else matrix.T @ matrix
            assert torch.allclose(gram, (1 + convolves) * torch.eye(len(gram)), atol=1e-4)
            assert layer.weight.count_nonzero() == matrix.count_nonzero()
            assert not layer.bias.any()
    for name, lr, beta in (("critic", 1e-3, 0.9), ("actor", 1e-3, 0.9), ("alpha", 1e-4, 0.5)):
        (group,) = full_size.parts[f"{name}_optimiser"].param_groups
        assert (group["lr"], group["betas"], group["weight_decay"]) == (lr, (beta, 0.999), 0)


def test_the_trunk_is_eleven_unpadded_convolutions(full_size):
    trunk = copy.deepcopy(full_size.critic.trunk).requires_grad_(False)
    random = torch.Generator().manual_seed(0)
    for weight in trunk.parameters():
        weight += 0.02 * torch.randn(weight.shape, generator=random)
    views = 255 * torch.rand(2, 5, 3, 84, 84, generator=random)
    first, *rest = (layer for layer in trunk.modules() if isinstance(layer, nn.Conv2d))
    features = F.conv2d(views.flatten(1, 2) / 255, first.weight, first.bias, stride=2)
    for layer in rest:
        features = F.conv2d(features.relu(), layer.weight, layer.bias)
    assert features.shape == (2, 32, 21, 21)
    # The order of the flattened features means nothing to the linear layer after them.
    found, expected = trunk(views).sort().values, features.flatten(1).sort().values
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
