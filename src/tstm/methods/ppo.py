"""PPO from pixels (Schulman et al. 2017), with no augmentation."""

from tstm.policy.trunk import Trunk
from tstm.rl.learner import Metrics, Setup
from tstm.rl.needs import Needs
from tstm.rl.ppo import PpoCore
from tstm.rl.replay import Replay
from tstm.rl.settings import PpoSettings


class Ppo:
    Settings = PpoSettings

    @staticmethod
    def needs(settings: PpoSettings) -> Needs:
        return Needs(rollout=settings.rollout)

    def __init__(self, settings: PpoSettings, setup: Setup, trunk: Trunk | None = None) -> None:
        self.ppo = PpoCore(settings, setup, trunk)
        self.policy, self.parts = self.ppo.policy, self.ppo.parts
        self.updates_due = self.ppo.updates_due

    def update(self, replay: Replay) -> Metrics:
        ppo = self.ppo
        rollout = ppo.rollout(replay)
        for steps in ppo.minibatches(rollout):
            old = rollout.part(steps)
            policy, features = ppo.read(ppo.views(replay, old.rows))
            ppo.step(*ppo.loss(policy, features, old))
        return ppo.finish_update()
