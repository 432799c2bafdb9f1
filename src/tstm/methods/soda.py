"""SODA (Hansen and Wang 2021): RL sees only crops; a second loss has the trunk ignore overlays."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tstm.augment.basic import crop, overlay
from tstm.methods.settings import SodaSettings
from tstm.policy.acting import FilteredActor, PixelPolicy
from tstm.policy.networks import build_trunk, prepare
from tstm.rl.learner import Metrics, Setup
from tstm.rl.needs import Needs
from tstm.rl.replay import Replay
from tstm.rl.sac import SacCore, adam


class CentreCrop(nn.Module):
    def __init__(self, margin: int, side: int) -> None:
        super().__init__()
        self.kept = slice(margin, margin + side)

    def forward(self, views: Tensor) -> Tensor:
        return views[..., self.kept, self.kept]


def _mlp(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, width)
    )


class Soda:
    Settings = SodaSettings

    @staticmethod
    def needs(settings: SodaSettings) -> Needs:
        return Needs()

    def __init__(self, settings: SodaSettings, setup: Setup) -> None:
        self.settings, self.setup, sizes = settings, setup, setup.networks
        self.side = side = setup.perception.shape[-1] - 2 * settings.margin
        trunk = setup.trunk(lambda shape: build_trunk(sizes, (*shape[:2], side, side), False))
        self.sac = SacCore(setup, trunk)
        projector = _mlp(trunk.width, sizes.features)
        self.predictor = _mlp(sizes.features, sizes.features)
        prepare(nn.ModuleList([projector, self.predictor]), sizes, setup.device)
        self.encoder = nn.Sequential(trunk, projector)
        self.target_encoder = copy.deepcopy(self.encoder).requires_grad_(False)
        owned = [*self.encoder.parameters(), *self.predictor.parameters()]
        self.optimiser = adam(owned, settings.lr)

        self.centre = CentreCrop(settings.margin, side)
        actor = FilteredActor(self.centre, self.sac.actor)
        self.policy, self.updates_due = PixelPolicy(setup.perception, actor), self.sac.updates_due
        self.parts = self.sac.parts | {
            "projector": projector,
            "predictor": self.predictor,
            "target_encoder": self.target_encoder,
            "auxiliary_optimiser": self.optimiser,
        }

    def update(self, replay: Replay) -> Metrics:
        sac = self.sac
        batch = sac.sample(replay)
        views = self.crop(batch.views)
        crop_next = self.crop if sac.settings.shift_next else self.centre
        target = sac.target(batch, crop_next(batch.next_views))
        features = sac.critic.encode(views)
        metrics = sac.step_critic(sac.critic_loss(features, target))
        if sac.actor_is_due:
            metrics |= sac.improve_actor(views, features)
        auxiliary_is_due = sac.updates % self.settings.every == 0
        sac.finish_update()
        return metrics | self.step_auxiliary(replay) if auxiliary_is_due else metrics

    def crop(self, views: Tensor) -> Tensor:
        corners = self.setup.random.integers(2 * self.settings.margin + 1, len(views), 2)
        return crop(views, corners, self.side)

    def step_auxiliary(self, replay: Replay) -> Metrics:
        """From an overlaid crop, predict the target encoder's code of another, clean crop."""
        setup = self.setup
        views = replay.sample(self.settings.batch, setup.random).views
        overlaid = overlay(self.crop(views), setup.images, setup.random)
        predicted = self.predictor(self.encoder(overlaid))
        wanted = self.target_encoder(self.crop(views))
        loss = F.mse_loss(F.normalize(predicted), F.normalize(wanted))
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        with torch.no_grad():
            pairs = zip(self.target_encoder.parameters(), self.encoder.parameters(), strict=True)
            for follower, leader in pairs:
                follower.lerp_(leader, self.settings.tau)
        return {"auxiliary_loss": loss.detach()}
