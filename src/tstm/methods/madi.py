"""MaDi (Grooten et al. 2024): a tiny network dims distractions, taught by the critic alone."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tstm.augment.basic import overlay
from tstm.core.settings import Settings
from tstm.methods.settings import MadiSettings
from tstm.methods.shared import share_of, shifted_views
from tstm.policy.acting import FilteredActor, PixelPolicy
from tstm.policy.networks import prepare
from tstm.rl.learner import Metrics, Setup
from tstm.rl.needs import Needs
from tstm.rl.replay import Replay
from tstm.rl.sac import SacCore, adam


class Masker(nn.Module):
    def __init__(self, settings: MadiSettings) -> None:
        super().__init__()
        width, stride = settings.channels, settings.stride
        self.stride = stride
        self.layers = nn.Sequential(
            nn.Conv2d(3, width, stride + 2, stride, padding=1),
            nn.ReLU(True),
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(True),
            nn.Conv2d(width, stride**2, 3, padding=1),
            nn.PixelShuffle(stride),
        )

    def logits(self, views: Tensor) -> Tensor:
        """Views [B, k, 3, H, W] to logits [B, k, 1, H, W], each frame on its own."""
        frames, side = views.flatten(0, 1) / 255, views.shape[-1]
        if spare := -side % self.stride:
            logits = self.layers(F.pad(frames, (0, spare, 0, spare)))[..., :side, :side]
        else:
            logits = self.layers(frames)
        return logits.unflatten(0, views.shape[:2])

    def forward(self, views: Tensor) -> Tensor:
        return views * self.logits(views).sigmoid()


class Madi:
    Settings: ClassVar[type[Settings]] = MadiSettings

    @staticmethod
    def needs(settings: MadiSettings) -> Needs:
        return Needs()

    def __init__(self, settings: MadiSettings, setup: Setup) -> None:
        self.settings, self.setup, self.sac = settings, setup, SacCore(setup)
        self.masker = Masker(settings)
        prepare(self.masker, setup.networks, setup.device)
        self.optimiser = adam(list(self.masker.parameters()), settings.lr)
        self.policy = PixelPolicy(setup.perception, FilteredActor(self.masker, self.sac.actor))
        self.parts = self.sac.parts | {"masker": self.masker, "masker_optimiser": self.optimiser}
        self.updates_due = self.sac.updates_due

    def supervise(self) -> Metrics:
        """Add any gradient that the masker gets from elsewhere than the critic."""
        return {}

    def update(self, replay: Replay) -> Metrics:
        settings, setup, sac = self.settings, self.setup, self.sac
        size = setup.sac.batch
        pairs = share_of(size, settings.augmented_share)
        batch = sac.sample(replay)
        views, next_views = shifted_views(setup, batch)
        with torch.no_grad():
            target = sac.target(batch, self.masker(next_views))

        masked = self.masker(torch.cat([views, overlay(views[:pairs], setup.images, setup.random)]))
        features = sac.critic.encode(masked)
        self.optimiser.zero_grad()
        metrics = sac.step_critic(sac.critic_loss(features, target.with_first(pairs)))
        metrics |= self.supervise()
        self.optimiser.step()

        if sac.actor_is_due:
            with torch.no_grad():  # an actor that shares the critic's features reads no views
                masked = masked[:size] if setup.sac.share_features else self.masker(views)
            metrics |= sac.improve_actor(masked, features[:size])
        sac.finish_update()
        return metrics
