"""SAC from pixels (Haarnoja et al. 2018), with no augmentation."""

from tstm.core import settings as base
from tstm.policy.trunk import Trunk
from tstm.rl.learner import Metrics, Setup
from tstm.rl.needs import Needs
from tstm.rl.replay import Replay
from tstm.rl.sac import SacCore


class Sac:
    Settings = base.Settings  # none but the core's

    @staticmethod
    def needs(settings: base.Settings) -> Needs:
        return Needs()

    def __init__(self, settings: base.Settings, setup: Setup, trunk: Trunk | None = None) -> None:
        self.setup, self.sac = setup, SacCore(setup, trunk)
        self.policy, self.parts = self.sac.policy, self.sac.parts
        self.updates_due = self.sac.updates_due

    def update(self, replay: Replay) -> Metrics:
        sac = self.sac
        batch = sac.sample(replay)
        target = sac.target(batch, batch.next_views)
        features = sac.critic.encode(batch.views)
        metrics = sac.step_critic(sac.critic_loss(features, target))
        if sac.actor_is_due:
            metrics |= sac.improve_actor(batch.views, features)
        sac.finish_update()
        return metrics
