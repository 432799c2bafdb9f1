"""SVEA (Hansen et al. 2021): the critic fits clean and overlaid frames to one clean target."""

from typing import ClassVar

import torch
from torch import Tensor

from tstm.augment.basic import overlay
from tstm.core.settings import Settings
from tstm.methods.settings import SveaSettings
from tstm.methods.shared import share_of, shifted_views
from tstm.policy.trunk import Trunk
from tstm.rl.learner import Metrics, Setup
from tstm.rl.needs import Needs
from tstm.rl.replay import Replay
from tstm.rl.sac import SacCore


class Svea:
    Settings: ClassVar[type[Settings]] = SveaSettings

    @staticmethod
    def needs(settings: SveaSettings) -> Needs:
        return Needs()

    def __init__(self, settings: SveaSettings, setup: Setup, trunk: Trunk | None = None) -> None:
        self.setup, self.sac = setup, SacCore(setup, trunk)
        self.pairs = share_of(setup.sac.batch, settings.augmented_share)
        self.policy, self.parts = self.sac.policy, self.sac.parts
        self.updates_due = self.sac.updates_due

    def augment(self, views: Tensor) -> Tensor:
        return overlay(views, self.setup.images, self.setup.random)

    def update(self, replay: Replay) -> Metrics:
        setup, sac = self.setup, self.sac
        batch = sac.sample(replay)
        views, next_views = shifted_views(setup, batch)
        target = sac.target(batch, next_views)

        features = sac.critic.encode(torch.cat([views, self.augment(views[: self.pairs])]))
        metrics = sac.step_critic(sac.critic_loss(features, target.with_first(self.pairs)))
        if sac.actor_is_due:
            metrics |= sac.improve_actor(views, features[: len(views)])
        sac.finish_update()
        return metrics
