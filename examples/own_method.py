"""A method of your own: SAC whose critic must give the same values when the colours are mixed.

tstm train reach --method examples.own_method:ColourMix --custom.strength 0.3
"""

import torch

from tstm.methods import kit


class ColourMix:
    class Settings(kit.Settings):  # each field is a flag, --custom.NAME
        strength: float = 0.5

    @staticmethod
    def needs(settings: Settings) -> kit.Needs:
        return kit.Needs()  # whole frames, and a replay

    def __init__(self, settings: Settings, setup: kit.Setup) -> None:
        self.settings, self.setup = settings, setup
        self.sac = kit.SacCore(setup)
        self.policy = self.sac.policy  # what acts, is evaluated and is exported
        self.parts = self.sac.parts  # what a snapshot holds; add your own networks and optimisers

    def updates_due(self, steps: int) -> int:
        return self.sac.updates_due(steps)

    def mix(self, views: torch.Tensor) -> torch.Tensor:
        """Views are [batch, frames, 3, side, side] in 0..255."""
        random = self.setup.random  # draw only from this, and a resumed run repeats exactly
        mixing = self.settings.strength * random.normal(len(views), 3, 3)
        return (views + torch.einsum("bij,bkjhw->bkihw", mixing, views)).clamp(0, 255)

    def update(self, replay: kit.Replay) -> kit.Metrics:
        setup, sac = self.setup, self.sac
        batch = sac.sample(replay)
        views, next_views = kit.batch_views(setup.perception, replay, batch)
        views = kit.shift(views, setup.sac.shift, setup.random)
        target = sac.target(batch, next_views)

        features = sac.critic.encode(views)
        clean_loss = sac.critic_loss(features, target)
        mixed_loss = sac.critic_loss(sac.critic.encode(self.mix(views)), target)
        metrics = sac.step_critic((clean_loss + mixed_loss) / 2)
        if sac.actor_is_due:
            metrics |= sac.improve_actor(views, features)
        sac.finish_update()
        return metrics | {"mixed_loss": mixed_loss.detach()}  # each of these is logged
