"""SGQN (Bertoin et al. 2022): the pixels that Q depends on must suffice for it, and the encoder
must find them under an overlay."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tstm.augment.basic import overlay
from tstm.kernels.library import unfused
from tstm.methods.settings import SgqnSettings
from tstm.methods.shared import share_of, shifted_views
from tstm.rl.learner import Metrics, Setup
from tstm.rl.needs import Needs
from tstm.rl.replay import Replay
from tstm.rl.sac import SacCore, adam


def guided_gradient(output: Tensor, inputs: Tensor) -> Tensor:
    """d output / d inputs, with every ReLU on the way passing only positive gradient."""
    seen, waiting = set(), [output.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        waiting += [earlier for earlier, _ in node.next_functions]
        if node.name().startswith("ReluBackward"):
            node.register_prehook(lambda gradients: (gradients[0].relu(),))
    return torch.autograd.grad(output, inputs)[0]


def salient(attribution: Tensor, quantile: float) -> Tensor:
    """[B, k, 3, H, W] to True where a pixel's largest channel reaches its frame's quantile."""
    strength = attribution.abs().amax(2, keepdim=True)
    pixels = strength.flatten(2)
    kept = pixels.shape[2] - math.ceil(quantile * (pixels.shape[2] - 1))
    weakest = pixels.topk(kept, sorted=False).values.amin(2)
    return (strength >= weakest[..., None, None, None]).expand_as(attribution)


class Decoder(nn.Module):
    """Features and action to a logit for each entry of the views."""

    def __init__(self, inputs: int, shape: tuple[int, ...], channels: tuple[int, ...]) -> None:
        super().__init__()
        self.frames, colours, self.side, _ = shape
        (first, second, third), start = channels, math.ceil(self.side / 4)
        self.layers = nn.Sequential(
            nn.Linear(inputs, first * start**2),
            nn.Unflatten(1, (first, start, start)),
            nn.ReLU(),
            nn.Conv2d(first, second, 3, padding=1),
            nn.ReLU(),  # the same before and after a nearest upsampling, and cheaper before
            nn.Upsample(scale_factor=2),
            nn.Conv2d(second, third, 3, padding=1),
            nn.ReLU(),
            nn.Upsample(scale_factor=2),
            nn.Conv2d(third, self.frames * colours, 3, padding=1),
        )

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        logits = self.layers(torch.cat([features, action], 1))
        return logits[..., : self.side, : self.side].unflatten(1, (self.frames, -1))


class Sgqn:
    Settings = SgqnSettings

    @staticmethod
    def needs(settings: SgqnSettings) -> Needs:
        return Needs()

    def __init__(self, settings: SgqnSettings, setup: Setup) -> None:
        self.settings, self.setup = settings, setup
        self.sac = sac = SacCore(setup, critic_weight_decay=settings.weight_decay)
        inputs = setup.networks.features + setup.actions
        self.decoder = Decoder(inputs, setup.perception.shape, settings.decoder)
        self.decoder.to(setup.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        owned = nn.ModuleList([sac.critic.trunk, sac.critic.projection, self.decoder])
        self.optimiser = adam(list(owned.parameters()), settings.lr)
        self.policy, self.updates_due = sac.policy, sac.updates_due
        self.parts = sac.parts | {"decoder": self.decoder, "auxiliary_optimiser": self.optimiser}

    def attribution(self, views: Tensor, action: Tensor) -> Tensor:
        critic, views = self.sac.critic, views.detach().requires_grad_()
        with unfused():  # and the class's own forward: a compiled one would hide its ReLUs too
            features = critic.projection(type(critic.trunk).forward(critic.trunk, views))
            values = critic(self.sac.with_state(features), action)
        return guided_gradient(values[:, 0].sum(), views)

    def update(self, replay: Replay) -> Metrics:
        settings, setup, sac = self.settings, self.setup, self.sac
        size = setup.sac.batch
        pairs = share_of(size, settings.augmented_share)
        batch = sac.sample(replay)
        views, next_views = shifted_views(setup, batch)
        target = sac.target(batch, next_views)

        paired, action = views[:pairs], batch.action[:pairs]
        mask = salient(self.attribution(paired, action), settings.quantile)
        filler = torch.lerp(*views.aminmax(), setup.random.uniform())
        features = sac.critic.encode(torch.cat([views, paired.where(mask, filler)]))
        both = torch.cat([sac.with_state(features[:pairs]), sac.with_state(features[size:])])
        values = sac.critic(both, action.repeat(2, 1))
        consistency = 2 * F.mse_loss(values[:pairs], values[pairs:])  # summed over both heads
        loss = sac.critic_loss(features[:size], target)
        metrics = {"q_loss": loss.detach(), "consistency_loss": consistency.detach()}
        metrics |= sac.step_critic(loss + settings.consistency_weight * consistency)

        if not sac.actor_is_due:
            sac.finish_update()
            return metrics
        mask = salient(self.attribution(paired, action), settings.quantile)
        metrics |= sac.improve_actor(views, features[:size])
        sac.finish_update()
        return metrics | self.step_auxiliary(paired, action, mask)

    def step_auxiliary(self, views: Tensor, action: Tensor, mask: Tensor) -> Metrics:
        features = self.sac.critic.encode(overlay(views, self.setup.images, self.setup.random))
        loss = F.binary_cross_entropy_with_logits(self.decoder(features, action), mask.float())
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return {"auxiliary_loss": loss.detach()}
