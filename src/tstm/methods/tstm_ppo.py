"""TSTM-PPO: PPO on masked frames, with TSTM's invariance loss and policy consistency."""

import numpy as np
import torch
from torch import Tensor

from tstm.methods.invariance import gaussian_kl, invariance_loss, projector
from tstm.methods.settings import TstmPpoSettings
from tstm.methods.shared import share_of
from tstm.rl.feeds import Pairs
from tstm.rl.learner import Metrics, Setup
from tstm.rl.needs import Needs
from tstm.rl.ppo import PpoCore
from tstm.rl.replay import Replay
from tstm.rl.sac import Gaussian


def squashed_kl(clean: Gaussian, augmented: Gaussian) -> Tensor:
    """L_PC as in the authors' PPO code: the true formula, on squashed means."""
    return gaussian_kl(*(side._replace(mean=side.mean.tanh()) for side in (clean, augmented)))


POLICY_KL = {"gaussian": gaussian_kl, "code": squashed_kl}


class TstmPpo:
    Settings = TstmPpoSettings

    @staticmethod
    def needs(settings: TstmPpoSettings) -> Needs:
        return Needs(
            segmenter=settings.segmentation, second_view=settings.augment, rollout=settings.rollout
        )

    def __init__(self, settings: TstmPpoSettings, setup: Setup) -> None:
        self.settings, self.setup = settings, setup
        extras = []
        if settings.inv_weight:
            self.projector = projector(setup.networks.features, settings)
            extras.append(self.projector)
        self.ppo = PpoCore(settings, setup, extras=extras)
        self.policy, self.parts = self.ppo.policy, self.ppo.parts
        self.updates_due = self.ppo.updates_due

    def update(self, replay: Replay) -> Metrics:
        settings, ppo = self.settings, self.ppo
        rollout = ppo.rollout(replay)
        second = torch.cat([self.second_views(replay, rows) for rows in ppo.chunks(rollout.rows)])
        for steps in ppo.minibatches(rollout):
            old, pairs = rollout.part(steps), share_of(len(steps), settings.augmented_share)
            clean, paired, augmented = slice(len(steps)), slice(pairs), slice(len(steps), None)
            views = torch.cat([ppo.views(replay, old.rows), second[steps[paired]].float()])
            policy, features = ppo.read(views)

            loss, metrics = ppo.loss(policy.rows(clean), features[clean], old)
            if settings.inv_weight:
                projected = self.projector(torch.cat([features[paired], features[augmented]]))
                invariance = invariance_loss(projected[:pairs], projected[pairs:], settings)
                loss = loss + settings.inv_weight * invariance
                metrics["inv_loss"] = invariance
            consistency = POLICY_KL[settings.policy_kl](policy.rows(paired), policy.rows(augmented))
            metrics["consistency_loss"] = consistency
            ppo.step(loss + settings.consistency_weight * consistency, metrics)
        return ppo.finish_update()

    def second_views(self, replay: Replay, rows: np.ndarray) -> Tensor:
        """x~, made once for all epochs. Half precision holds a blend of two bytes exactly."""
        views = replay.feed.pairs(replay, rows, Pairs(len(rows), 0), self.setup.random)
        return views[len(rows) :].half()
