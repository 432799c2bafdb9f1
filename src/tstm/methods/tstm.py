"""TSTM: SAC on masked frames, with an invariance loss and policy consistency."""

import torch

from tstm.methods.invariance import POLICY_KL, invariance_loss, projector
from tstm.methods.settings import TstmSettings
from tstm.methods.shared import share_of
from tstm.rl.feeds import Pairs
from tstm.rl.learner import Metrics, Setup
from tstm.rl.needs import Needs
from tstm.rl.replay import Replay
from tstm.rl.sac import SacCore


class Tstm:
    Settings = TstmSettings

    @staticmethod
    def needs(settings: TstmSettings) -> Needs:
        return Needs(segmenter=settings.segmentation, second_view=settings.augment)

    def __init__(self, settings: TstmSettings, setup: Setup) -> None:
        self.settings, self.setup = settings, setup
        extras = []
        if settings.inv_weight:
            self.projector = projector(setup.networks.features, settings)
            extras.append(self.projector)
        self.sac = SacCore(setup, critic_extras=extras, actor_trains_trunk=True)
        self.policy, self.parts = self.sac.policy, self.sac.parts
        self.updates_due = self.sac.updates_due

    def update(self, replay: Replay) -> Metrics:
        settings, setup, sac = self.settings, self.setup, self.sac
        size = setup.sac.batch
        pairs = share_of(size, settings.augmented_share)
        clean, paired, augmented = slice(size), slice(pairs), slice(size, None)

        batch = sac.sample(replay, Pairs(pairs, setup.sac.shift))
        views, target = batch.views, sac.target(batch, batch.next_views).with_first(pairs)

        features = sac.critic.encode(views)  # one pass serves both losses
        loss = sac.critic_loss(features, target)
        metrics = {"q_loss": loss.detach()}
        if settings.inv_weight:
            projected = self.projector(torch.cat([features[paired], features[augmented]]))
            invariance = invariance_loss(projected[:pairs], projected[pairs:], settings)
            loss = loss + settings.inv_weight * invariance
            metrics["inv_loss"] = invariance.detach()
        metrics |= sac.step_critic(loss)

        if sac.actor_is_due:
            losses, log_prob, policy = sac.actor_loss(views, features)
            loss = losses.mean()
            consistency = POLICY_KL[settings.policy_kl](policy.rows(paired), policy.rows(augmented))
            metrics |= {"actor_loss": loss.detach(), "consistency_loss": consistency.detach()}
            loss = loss + settings.consistency_weight * consistency
            metrics |= sac.step_actor(loss, log_prob[clean])
        sac.finish_update()
        return metrics
