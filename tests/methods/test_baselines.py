"""What defines each off-policy baseline."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tiny_methods import Flat, rig, spy, weights, with_images

from tstm.methods.madi import Masker
from tstm.methods.settings import MadiSettings, SgqnSettings
from tstm.methods.sgqn import Decoder, guided_gradient, salient
from tstm.methods.simgrl import FramewiseTrunk, moving_overlay
from tstm.policy.settings import NetworkSettings
from tstm.tensors.randomness import Randomness

OVERLAID = ["soda", "svea", "sgqn", "madi", "simgrl"]


def random_views(*shape, seed=0):
    return Randomness(seed).uniform(*shape, high=255)


def count(module):
    return len(weights(module))


def test_sac_reads_frames_as_stored_and_its_actor_leaves_the_trunk_alone():
    learner, _, replay = rig("sac")
    sac = learner.sac
    batches, targets = spy(sac, "sample"), spy(sac, "target")
    steps = spy(sac, "improve_actor")
    learner.update(replay)
    batch, (views, features, _) = batches[0][-1], steps[0]
    assert torch.equal(views, batch.views) and torch.equal(targets[0][1], batch.next_views)
    trunk, head = weights(sac.critic.trunk), weights(sac.actor.mlp)
    sac.improve_actor(views, features)
    assert torch.equal(trunk, weights(sac.critic.trunk))
    assert not torch.equal(head, weights(sac.actor.mlp))


@pytest.mark.parametrize("method", OVERLAID)
def test_overlays_teach_the_trunk_but_reach_neither_target_nor_actor(method):
    seen = []
    for level in (0, 255):
        learner, _, replay = with_images(rig(method, {"networks.orthogonal": False}), Flat(level))
        targets, steps = spy(learner.sac, "target"), spy(learner.sac, "improve_actor")
        learner.update(replay)
        seen.append((targets[0][-1].value, steps[0][0], weights(learner.sac.critic.trunk)))
    (target, views, trunk), (other_target, other_views, other_trunk) = seen
    assert torch.equal(target, other_target) and not torch.equal(trunk, other_trunk)
    assert torch.allclose(views, other_views, atol=5 if method == "madi" else 0)  # a new masker


@pytest.mark.parametrize("method", OVERLAID)
@pytest.mark.parametrize("recipe", ["paper", "code", "quick"])
def test_each_recipe_shifts_the_next_frames_or_not(method, recipe):
    learner, _, replay = rig(method, recipe=recipe)
    targets = spy(learner.sac, "target")
    front = getattr(learner.policy.actor, "front", torch.nn.Identity())
    before = copy.deepcopy(front)
    learner.update(replay)
    batch, next_views, _ = targets[0]
    as_in_acting = torch.allclose(next_views, before(batch.next_views), atol=1e-3)
    assert as_in_acting == (recipe == "quick" or (method, recipe) == ("madi", "paper"))


@pytest.mark.parametrize("method", ["sac", "soda", "svea", "simgrl", "ppo", "tstm"])
def test_quick_trunks_read_contrast_within_rows_unless_masked(method):
    changes = {"view.centred": False}
    trunks = []
    for contrast in (3.0, None):
        actor = rig(method, changes | {"networks.contrast": contrast}, "quick").learner.policy.actor
        trunks.append(getattr(actor, "actor", actor).trunk)
    side = 24 if method == "soda" else 26
    views = random_views(2, 3, 3, side, side)
    contrast = 3 * (views.numpy() - views.numpy().mean(4)[..., None])
    expected = trunks[1](views if method == "tstm" else torch.tensor(contrast))
    assert torch.allclose(trunks[0](views), expected, atol=1e-4) and expected.any()


def test_svea_weighs_both_views_equally():
    learner, _, replay = with_images(rig("svea"), Flat(100))
    before = rig("svea").learner.sac.critic
    targets, steps = spy(learner.sac, "target"), spy(learner.sac, "improve_actor")
    loss = learner.update(replay)["critic_loss"]
    (batch, _, target), views = targets[0], steps[0][0]

    def td(frames):
        values = before(before.encode(frames), batch.action)
        return sum(F.mse_loss(values[:, head], target.value) for head in (0, 1)).item()

    assert loss.item() == pytest.approx(td(views) / 2 + td(views / 2 + 50) / 2, rel=1e-4)
    assert not torch.equal(views, batch.views)  # shifted


def test_soda_keeps_overlays_out_of_rl():
    critics = []
    for level in (0, 255):
        learner, _, replay = with_images(rig("soda"), Flat(level))
        learner.update(replay)
        critics.append(weights(learner.sac.critic.projection))
    assert torch.equal(*critics)


def test_soda_target_starts_equal_and_follows_slowly():
    learner, _, replay = rig("soda", {"soda.tau": 0.25})
    start = weights(learner.encoder)
    assert torch.equal(start, weights(learner.target_encoder))
    assert torch.equal(weights(learner.sac.critic), weights(learner.sac.target_critic))
    logged = ["auxiliary_loss" in learner.update(replay)]
    expected = 0.75 * start + 0.25 * weights(learner.encoder)
    logged.append("auxiliary_loss" in learner.update(replay))
    assert torch.allclose(weights(learner.target_encoder), expected, atol=1e-6)
    assert logged == [True, False]


def test_soda_crops_anywhere_and_acts_on_the_centre():
    learner = rig("soda").learner
    places = torch.arange(48 * 48.0).view(48, 48).expand(400, 1, 1, 48, 48)
    corners = {divmod(int(first), 48) for first in learner.crop(places)[:, 0, 0, 0, 0]}
    assert corners == {(row, column) for row in range(5) for column in range(5)}
    views = random_views(2, 3, 3, 48, 48)
    assert torch.equal(learner.policy.actor(views), learner.sac.actor(views[..., 2:46, 2:46]))


def test_guided_gradient_by_hand():
    inputs = torch.tensor([1.0, 1.0, -1.0], requires_grad=True)
    output = (inputs.relu() * torch.tensor([2.0, -3.0, 4.0])).sum()
    assert guided_gradient(output, inputs).tolist() == [2, 0, 0]


@pytest.mark.parametrize("recipe", ["paper", "quick"])
def test_sgqn_attribution_is_guided_and_leaves_no_gradients(recipe, monkeypatch):
    learner, setup, replay = rig("sgqn", {"networks.orthogonal": False}, recipe)
    critic, batch = learner.sac.critic, replay.sample(3, setup.random)
    found = learner.attribution(batch.views, batch.action)
    assert all(weight.grad is None for weight in critic.parameters())
    assert not found.requires_grad and not batch.views.requires_grad

    class Guided(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if function.__name__ in ("relu", "relu_"):
                result.register_hook(lambda gradient: gradient.clamp(min=0))
            return result

    def gradient():
        views = batch.views.clone().requires_grad_()
        return torch.autograd.grad(critic(critic.encode(views), batch.action)[:, 0].sum(), views)[0]

    monkeypatch.setenv("TSTM_NATIVE", "0")  # for a reference with every ReLU in sight
    with Guided():
        assert (found - gradient()).norm() < 1e-4 * found.norm()
    assert (found - gradient()).norm() > 0.1 * found.norm()


@pytest.mark.parametrize("quantile", [0, 0.5, 0.95, 0.98, 1])
def test_salient_pixels_are_each_frames_strongest(quantile):
    attribution = Randomness(1).normal(2, 4, 3, 9, 9)
    attribution[0, 1] = 0
    strength = np.abs(attribution.numpy()).max(2, keepdims=True)
    expected = strength >= np.quantile(strength, quantile, axis=(3, 4), keepdims=True)
    mask = salient(attribution, quantile)
    assert (mask.numpy() == expected).all() and mask.shape == attribution.shape
    assert mask[0, 1].all()  # nothing stands out, so nothing is hidden


def test_sgqn_ties_q_to_the_salient_pixels():
    (learner, _, replay), (before, _, _) = (
        rig("sgqn", {"networks.orthogonal": False}) for _ in "ab"
    )
    batches, encoded = spy(learner.sac, "sample"), spy(learner.sac.critic, "encode")
    metrics = learner.update(replay)
    views, masked = encoded[0][0].chunk(2)
    action, critic = batches[0][-1].action, before.sac.critic
    mask = salient(before.attribution(views, action), 0.95)
    (filler,) = masked[~mask].unique()
    assert torch.equal(masked[mask], views[mask]) and views.min() <= filler <= views.max()
    gap = critic(critic.encode(views), action) - critic(critic.encode(masked), action)
    expected = metrics["q_loss"] + 0.5 * gap.square().mean(0).sum()
    assert metrics["critic_loss"].item() == pytest.approx(expected.item(), rel=1e-4)
    assert not torch.equal(weights(learner.decoder), weights(before.decoder))


@pytest.mark.parametrize(("frames", "side"), [(1, 84), (4, 42), (2, 21)])
def test_sgqn_decoder_fits_any_views(frames, side):
    decoder = Decoder(5, (frames, 3, side, side), (2, 2, 2))
    assert decoder(torch.ones(2, 3), torch.ones(2, 2)).shape == (2, frames, 3, side, side)


def test_networks_have_the_published_sizes():
    assert count(Masker(MadiSettings())) == 10_433
    trunk = FramewiseTrunk((3, 3, 84, 84), NetworkSettings())
    assert (count(trunk), trunk.width) == (83_680, 14_112)
    assert Decoder(106, (3, 3, 84, 84), SgqnSettings().decoder).layers[0].out_features == 14_112


def test_madi_masker_learns_from_the_critic_alone():
    maskers = []
    for alpha_lr, actor_every in ((0, 1), (0.1, 1000)):
        learner, _, replay = rig("madi", {"sac.alpha_lr": alpha_lr, "sac.actor_every": actor_every})
        learner.sac.updates = 1  # so that only the first of them steps its actor
        learner.update(replay)
        gradients = [weight.grad.flatten() for weight in learner.masker.parameters()]
        maskers.append(torch.cat([weights(learner.masker), *gradients]))
    assert torch.equal(*maskers)
    assert not torch.equal(weights(learner.masker), weights(rig("madi").learner.masker))


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_madi_mask_is_soft_and_made_frame_by_frame(stride):
    masker, views = Masker(MadiSettings(channels=4, stride=stride)), random_views(2, 3, 3, 10, 10)
    mask = masker(views) / views
    assert mask.min() > 0 and mask.max() < 1 and torch.allclose(mask[:, :, 0], mask[:, :, 2])
    assert torch.allclose(masker(views[:, 1:2]), masker(views)[:, 1:2], atol=1e-3)


def test_madi_masks_the_unshifted_next_frames_and_what_it_acts_on():
    learner, _, replay = rig("madi")
    masker, targets = rig("madi").learner.masker, spy(learner.sac, "target")
    views = random_views(2, 3, 3, 44, 44)
    assert torch.equal(learner.policy.actor(views), learner.sac.actor(masker(views)))
    learner.update(replay)
    assert torch.equal(targets[0][1], masker(targets[0][0].next_views))


def test_madi_gt_uses_each_labelled_frame_once_and_only_for_the_masker():
    learner, _, replay = rig("madi_gt")
    drawn = spy(learner.labelled, "batch")
    logged = ["mask_loss" in learner.update(replay) for _ in range(8)]
    assert logged == 6 * [True] + 2 * [False]
    assert sorted(int(call[0][0]) for call in drawn) == list(range(6))

    plain, taught = (rig("madi_gt", {"madi_gt.gt_weight": weight}) for weight in (0, 1))
    frame = taught.learner.labelled.batch(taught.learner.order[:1], "cpu")
    kept = (taught.learner.masker(frame.frames) / frame.frames)[:, :, 0]
    expected = -torch.where(frame.labels > 0, kept, 1 - kept).log().mean()
    plain.learner.update(plain.replay)
    assert taught.learner.update(taught.replay)["mask_loss"] == pytest.approx(expected.item(), 1e-4)
    assert torch.equal(weights(plain.learner.sac.critic), weights(taught.learner.sac.critic))
    assert not torch.equal(weights(plain.learner.masker), weights(taught.learner.masker))


@pytest.mark.parametrize("trunk", ["paper", "compact"])
def test_simgrl_first_layers_see_one_frame_each(trunk):
    network = FramewiseTrunk((4, 3, 44, 44), NetworkSettings(trunk=trunk))
    early, views = spy(network.alone, "forward"), random_views(1, 4, 3, 44, 44)
    forwards, backwards = network(views), network(views.flip(1))
    assert torch.allclose(early[0][-1], early[1][-1].flip(0), atol=1e-6)
    assert forwards.shape == (1, network.width) and not torch.equal(forwards, backwards)


def test_simgrl_overlay_slides_at_a_constant_velocity():
    class Coordinates:
        def draw(self, rng, count, side):
            picture = np.dstack([*np.indices((side, side)), np.full((side, side), side)])
            return np.repeat(picture[None], count, 0).astype(np.uint8)

    blend = moving_overlay(torch.full((300, 3, 3, 8, 8), 10.0), 2, Coordinates(), Randomness(0))
    pictures = 2 * blend - 10
    assert (pictures[:, :, 2] == 8 + 2 * 3 * 2).all()
    corners = pictures[:, :, :2, 0, 0]
    assert (corners[:, 0] == 6).all() and (pictures[:, :, :2, -1, -1] == corners + 7).all()
    velocity = corners.diff(dim=1)
    assert torch.equal(velocity[:, 0], velocity[:, 1])
    assert len(velocity[:, 0].unique(dim=0)) == 5 * 5
