"""What defines PPO and TSTM-PPO."""

import numpy as np
import pytest
import torch
import toy
from tiny_methods import Flat, rig, spy, tiny, weights, with_images
from torch.distributions import Normal, kl_divergence

import tstm
from tstm.methods.tstm_ppo import POLICY_KL
from tstm.rl.collect import Collector
from tstm.rl.ppo import PpoCore, log_density
from tstm.rl.sac import Gaussian
from tstm.tensors.randomness import Randomness


@pytest.mark.parametrize("terminated", [False, True])
def test_advantages_stop_at_an_episodes_end_and_bootstrap_through_a_time_limit(terminated):
    learner, _, replay = rig("ppo", {"ppo.discount": 0.9, "ppo.gae_lambda": 0.7})
    ppo = learner.ppo
    replay.fields["terminated"][21] = terminated  # the second episode's last frame
    replay.fields["reward"][:] = np.random.default_rng(0).random(len(replay.fields["reward"]))
    rollout = ppo.rollout(replay)
    assert rollout.rows.tolist() == [*range(14, 21), *range(22, 27)]

    def value(row):
        return ppo.value(ppo.read(replay.windows(np.array([row])))[1]).item()

    def error(row):
        later = 0 if terminated and row == 20 else value(row + 1)
        return replay.fields["reward"][row + 1] + 0.9 * later - value(row)

    errors = {row: error(row) for row in rollout.rows}
    advantages = np.array(
        [
            sum(
                0.63 ** (later - row) * errors[later]
                for later in range(row, 21 if row < 21 else 27)
            )
            for row in rollout.rows
        ]
    )
    values = np.array([value(row) for row in rollout.rows])
    assert rollout.returns.numpy() == pytest.approx(advantages + values, abs=1e-4)
    standardised = (advantages - advantages.mean()) / advantages.std(ddof=1)
    assert rollout.advantages.numpy() == pytest.approx(standardised, abs=1e-3)


@pytest.mark.parametrize("value_clip", [0.1, None])
def test_loss_against_the_plain_formula(value_clip):
    learner, _, replay = rig("ppo", {"ppo.value_clip": value_clip, "ppo.entropy_weight": 0.01})
    ppo, random = learner.ppo, Randomness(3)
    old = ppo.rollout(replay)
    before, _ = ppo.read(ppo.views(replay, old.rows))
    policy = Gaussian(before.mean + 0.2 * random.normal(12, 2), before.log_std - 0.1)
    features = random.normal(12, 8)
    new, previous = (Normal(side.mean, side.log_std.exp()) for side in (policy, before))
    ratio = (new.log_prob(old.samples) - previous.log_prob(old.samples)).sum(1).exp()
    gain = torch.min(ratio * old.advantages, ratio.clip(0.9, 1.1) * old.advantages).mean()
    values = ppo.value(features)[:, 0]
    near = values.clip(old.values - 0.1, old.values + 0.1) if value_clip else values
    errors = torch.max((values - old.returns) ** 2, (near - old.returns) ** 2)
    expected = -gain + 0.25 * errors.mean() - 0.01 * new.entropy().sum(1).mean()
    loss, metrics = ppo.loss(policy, features, old)
    assert loss.item() == pytest.approx(expected.item(), abs=1e-5)
    assert 0 < metrics["clipped_share"] < 1


def test_saturated_actions_keep_their_sample():
    learner, _, replay = rig("ppo", {"ppo.log_std": 2})
    ppo = learner.ppo
    old = ppo.rollout(replay)
    assert (old.samples.tanh().abs() == 1).any() and old.samples.abs().max() > 9
    assert ppo.loss(*ppo.read(ppo.views(replay, old.rows)), old)[1]["clipped_share"] == 0


def test_the_trunks_statistics_learn_once_a_rollout_so_the_first_ratio_is_one():
    learner, _, replay = rig("tstm_ppo", recipe="quick")
    ppo, norm = learner.ppo, learner.ppo.trunk.sample_norm
    calls = spy(ppo, "loss")
    for update in (1, 2):
        learner.update(replay)
        policy, _, old, _ = calls[-4]
        ratios = (log_density(policy, old.samples) - old.log_probs).exp()
        assert ratios.detach().numpy() == pytest.approx(1, abs=1e-5) and norm.batches == update
    samples = ppo.views(replay, np.arange(14, 28))[..., : len(norm.mean)]
    assert samples.any() and torch.allclose(norm.mean, samples.mean((0, 1)), atol=1e-5)


def test_every_step_of_a_rollout_is_taken_by_the_policy_that_learns_from_it(tmp_path, monkeypatch):
    events = []
    collect, rollout = Collector.collect, PpoCore.rollout

    def collecting(self, steps, random_steps):
        made = collect(self, steps, random_steps)
        events.extend("r" if random_steps else "s" for age in made[0].rows["age"] if age)
        return made

    monkeypatch.setattr(Collector, "collect", collecting)
    monkeypatch.setattr(PpoCore, "rollout", lambda *call: events.append("U") or rollout(*call))
    settings = tiny("ppo", "quick", {"loop.round": 7, "loop.overlap": True})
    tstm.train(toy.TASK, method="ppo", settings=settings, out=tmp_path, threads=1, evaluate=False)
    assert "".join(events) == 3 * (12 * "s" + "U") + 4 * "s"


def test_tstm_ppo_shows_the_overlay_only_to_its_two_extra_losses():
    def trained(level, inv_weight, consistency_weight):
        changes = {"inv_weight": inv_weight, "consistency_weight": consistency_weight}
        changes = {f"tstm_ppo.{name}": value for name, value in changes.items()}
        learner, _, replay = with_images(rig("tstm_ppo", changes), Flat(level))
        learner.update(replay)
        return weights(learner.ppo.actor)

    assert torch.allclose(trained(0, 0, 0), trained(255, 0, 0), atol=1e-6)
    assert not torch.allclose(trained(0, 1, 0), trained(255, 1, 0), atol=1e-6)
    assert not torch.allclose(trained(0, 0, 2), trained(255, 0, 2), atol=1e-6)


def test_tstm_ppo_masks_both_views_and_overlays_once_a_rollout():
    learner, setup, replay = with_images(rig("tstm_ppo"), Flat(101))
    draws, reads = spy(setup.images, "draw"), spy(learner.ppo, "read")
    losses, projector = spy(learner.ppo, "loss"), weights(learner.projector)
    learner.update(replay)
    assert sum(call[1] for call in draws) == 12 and len(losses) == 4
    frames, (clean, augmented) = replay.windows(losses[-1][2].rows), reads[-1][0].chunk(2)
    assert torch.equal(clean, setup.perception(frames)) and 0 < (clean == 0).float().mean() < 1
    assert torch.equal(augmented, setup.perception(frames / 2 + 50.5))
    assert not torch.equal(projector, weights(learner.projector))


@pytest.mark.parametrize(("form", "squash"), [("gaussian", torch.clone), ("code", torch.tanh)])
def test_tstm_ppo_consistency(form, squash):
    means, log_std = Randomness(0).normal(2, 5, 3).requires_grad_(), torch.full((5, 3), -0.5)
    found = POLICY_KL[form](Gaussian(means[0], log_std), Gaussian(means[1], log_std))
    expected = kl_divergence(*(Normal(squash(mean), log_std.exp()) for mean in means))
    assert found.item() == pytest.approx(expected.sum(1).mean().item(), rel=1e-5)
    found.backward()
    assert not means.grad[0].any() and means.grad[1].all()
