"""The SAC core: networks, targets, losses and optimiser steps. A method decides what they see."""

import copy
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tstm.kernels.adam import Adam
from tstm.kernels.dense import frozen
from tstm.policy.acting import Actor, PixelPolicy
from tstm.policy.networks import Trunk, head, mlp, prepare, projection
from tstm.policy.settings import NetworkSettings
from tstm.policy.small_trunks import RunningNorm
from tstm.policy.state import StateInput, for_rows
from tstm.rl.feeds import Pairs
from tstm.rl.learner import Metrics, Setup, Stateful
from tstm.rl.replay import Batch, Replay
from tstm.tensors.randomness import Randomness


class Gaussian(NamedTuple):
    """A policy before its tanh. Both are [B, A]."""

    mean: Tensor
    log_std: Tensor

    def sample(self, random: Randomness) -> tuple[Tensor, Tensor]:
        """A reparameterised, squashed action and its log-probability [B]."""
        noise = random.normal(*self.mean.shape)
        action = torch.addcmul(self.mean, self.log_std.exp(), noise).tanh()
        squeeze = ((1 - action.square()).relu() + 1e-6).log()
        log_prob = -0.5 * noise.square() - self.log_std - 0.5 * math.log(2 * math.pi) - squeeze
        return action, log_prob.sum(1)

    def rows(self, rows: slice) -> "Gaussian":
        return Gaussian(self.mean[rows], self.log_std[rows])


class SacActor(Actor):
    def __init__(
        self, trunk: Trunk, projection: nn.Module, mlp: nn.Module, floor: float, state: int = 0
    ) -> None:
        super().__init__()
        self.trunk, self.projection, self.mlp, self.min_log_std = trunk, projection, mlp, floor
        self.join = StateInput(state)

    def gaussian(self, features: Tensor) -> Gaussian:
        """`features` end with any state, here and in the critic."""
        mean, raw = self.mlp(features).chunk(2, 1)
        return Gaussian(mean, self.min_log_std + (2 - self.min_log_std) / 2 * (raw.tanh() + 1))

    def read(self, views: Tensor, state: Tensor | None) -> Gaussian:
        return self.gaussian(self.join(self.projection(self.trunk(views)), state))

    def forward(self, views: Tensor, state: Tensor | None = None) -> Tensor:
        return self.read(views, state).mean.tanh()

    def explore(
        self, views: Tensor, random: Randomness, state: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        action, _ = self.read(views, state).sample(random)
        return action, action


class Critic(nn.Module):
    def __init__(self, trunk: Trunk, beside: int, settings: NetworkSettings) -> None:
        """`beside` the features, its heads read so many numbers: the state and the action."""
        super().__init__()
        self.trunk, self.projection = trunk, projection(trunk.width, settings.features)
        self.q1 = head(settings.features + beside, 1, settings)
        self.q2 = head(settings.features + beside, 1, settings)

    def encode(self, views: Tensor) -> Tensor:
        return self.projection(self.trunk(views))

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        """Both Q values, [B, 2]."""
        inputs = torch.cat([features, action], 1)
        return torch.cat([self.q1(inputs), self.q2(inputs)], 1)


class Target(NamedTuple):
    """What the critic is fitted to, for each transition of a batch."""

    value: Tensor
    actions: Tensor
    outcome: Tensor
    """The later features and the reward, for `prediction_weight`."""
    state: Tensor | None = None

    def with_first(self, count: int) -> "Target":
        """Append the first `count` rows again, for their second view."""
        value, actions, outcome = (torch.cat([part, part[:count]]) for part in self[:3])
        return Target(value, actions, outcome, for_rows(self.state, len(value)))


class SacCore:
    """`critic_extras` join the critic's optimiser; `trunk` replaces the usual one."""

    def __init__(
        self,
        setup: Setup,
        trunk: Trunk | None = None,
        *,
        critic_extras: Sequence[nn.Module] = (),
        actor_trains_trunk: bool = False,
        critic_weight_decay: float = 0.0,
    ) -> None:
        self.settings = settings = setup.sac
        self.setup, self.random, sizes = setup, setup.random, setup.networks
        self.actor_trains_trunk = actor_trains_trunk and not settings.share_features
        self.updates, self.pessimism = 0, settings.pessimism or 0.0

        trunk = trunk or setup.trunk()
        state = setup.perception.state_size
        self._state: Tensor | None = None
        self.critic = Critic(trunk, state + setup.actions, sizes)
        shared = settings.share_features
        own = self.critic.projection if shared else projection(trunk.width, sizes.features)
        actor_head = head(sizes.features + state, 2 * setup.actions, sizes)
        self.actor = SacActor(trunk, own, actor_head, settings.min_log_std, state)
        self.extras = nn.ModuleList(critic_extras)
        if settings.prediction_weight:
            inputs = sizes.features + state + setup.n_step * setup.actions
            self.predictor = mlp(inputs, 128, sizes.features + 1, nn.LayerNorm)
            self.extras.append(self.predictor)
        prepare(nn.ModuleList([self.critic, self.actor, self.extras]), sizes, setup.device)
        self.target_critic = copy.deepcopy(self.critic).requires_grad_(False)
        self.log_alpha = nn.Parameter(torch.tensor(math.log(settings.alpha), device=setup.device))
        self.policy = PixelPolicy(setup.perception, self.actor)

        owned: list[nn.Module] = [actor_head] if shared else [own, actor_head]
        owned += [trunk] if self.actor_trains_trunk else []
        self._actor_parameters = [p for module in owned for p in module.parameters()]
        critic_parameters = [*self.critic.parameters(), *self.extras.parameters()]
        self.critic_optimiser = adam(critic_parameters, settings.lr, decay=critic_weight_decay)
        self.actor_optimiser = adam(self._actor_parameters, settings.lr)
        self.alpha_optimiser = adam([self.log_alpha], settings.alpha_lr, settings.alpha_beta)
        self._followers = [
            (_parameters(self.target_critic, names), _parameters(self.critic, names), tau)
            for names, tau in (("q1 q2", settings.tau), ("trunk projection", settings.encoder_tau))
        ]
        self.parts: dict[str, Stateful] = {
            "core": self,
            "actor": self.actor,
            "critic": self.critic,
            "extras": self.extras,
            "target_critic": self.target_critic,
            "critic_optimiser": self.critic_optimiser,
            "actor_optimiser": self.actor_optimiser,
            "alpha_optimiser": self.alpha_optimiser,
        }

    def updates_due(self, steps: int) -> int:
        return int(steps * self.settings.updates_per_step)

    @property
    def actor_is_due(self) -> bool:
        return self.updates % self.settings.actor_every == 0

    def sample(self, replay: Replay, pairs: Pairs | None = None) -> Batch:
        settings = self.settings
        batch = replay.sample(
            settings.batch, self.random, self.setup.n_step, self.setup.discount, pairs
        )
        if settings.pessimism is None:  # a value that is too high would then risk the episode
            self.pessimism = float(replay.terminates)
        if settings.normalise_reward:
            batch.reward.div_(self.setup.reward_scale(replay))
        return batch

    @torch.no_grad()
    def target(self, batch: Batch, next_views: Tensor) -> Target:
        """y = reward + discount * (target Q - alpha * log pi), at the current actor's action."""
        self._state = batch.state
        self.actor.join.learn(batch.state)
        features = self.target_critic.encode(next_views)
        joined = self.actor.join(features, batch.next_state)
        if self.settings.share_features:  # the target's features follow closely: skip a pass
            policy = self.actor.gaussian(joined)
        else:
            policy = self.actor.read(next_views, batch.next_state)
        action, log_prob = policy.sample(self.random)
        value = self._pool(self.target_critic(joined, action)) - self.log_alpha.exp() * log_prob
        outcome = torch.cat([features, batch.reward[:, None] / self.setup.n_step], 1)
        return Target(batch.reward + batch.discount * value, batch.actions, outcome, batch.state)

    def with_state(self, features: Tensor) -> Tensor:
        """Row i gets the state of row i of the batch that `target` last saw, counted round."""
        return self.actor.join(features, for_rows(self._state, len(features)))

    def critic_loss(self, features: Tensor, target: Target) -> Tensor:
        """The sum of both Q heads' mean squared errors. `features` come from `critic.encode`."""
        features = self.actor.join(features, target.state)
        values = self.critic(features, target.actions[:, 0])
        loss = 2 * F.mse_loss(values, target.value[:, None].expand_as(values))
        if self.settings.prediction_weight:
            predicted = self.predictor(torch.cat([features, target.actions.flatten(1)], 1))
            errors = (predicted - target.outcome).square().mean(0)
            loss = loss + self.settings.prediction_weight * (errors[:-1].mean() + errors[-1])
        return loss

    def step_critic(self, loss: Tensor) -> Metrics:
        self.critic_optimiser.zero_grad()
        loss.backward()
        self.critic_optimiser.step()
        return {"critic_loss": loss.detach()}

    def actor_loss(self, views: Tensor, features: Tensor) -> tuple[Tensor, Tensor, Gaussian]:
        """Each row's alpha * log pi - Q, its log pi, and the policy.

        `features` are the critic's features of `views` from before its step. They are used only
        with `share_features`; otherwise the views are encoded afresh.
        """
        if self.settings.share_features:
            features = self.with_state(features.detach())
            policy = self.actor.gaussian(features)
        else:
            with torch.set_grad_enabled(self.actor_trains_trunk):
                trunk = self.actor.trunk(views)
            with torch.no_grad():
                features = self.with_state(self.critic.projection(trunk))
            policy = self.actor.gaussian(self.with_state(self.actor.projection(trunk)))
        action, log_prob = policy.sample(self.random)
        with frozen():
            value = self._pool(self.critic(features, action))
        return self.log_alpha.detach().exp() * log_prob - value, log_prob, policy

    def step_actor(self, loss: Tensor, log_prob: Tensor) -> Metrics:
        """One step of the actor on `loss`, then one of the temperature on `log_prob`."""
        self.actor_optimiser.zero_grad()
        loss.backward(inputs=self._actor_parameters)
        self.actor_optimiser.step()
        entropy, alpha = -log_prob.detach().mean(), self.log_alpha.detach().exp()
        # The gradient of alpha * (entropy - target) with respect to log alpha is that term itself.
        self.log_alpha.grad = alpha * (entropy - self.settings.entropy * self.setup.actions)
        self.alpha_optimiser.step()
        return {"entropy": entropy, "alpha": alpha}

    def improve_actor(self, views: Tensor, features: Tensor) -> Metrics:
        """Plain SAC's steps of actor and temperature."""
        losses, log_prob, _ = self.actor_loss(views, features)
        loss = losses.mean()
        return {"actor_loss": loss.detach()} | self.step_actor(loss, log_prob)

    @torch.no_grad()
    def finish_update(self) -> None:
        """Move the target critic if that is due, count the update, and set the learning rate."""
        settings = self.settings
        if self.updates % settings.target_every == 0:
            for followers, leaders, tau in self._followers:
                torch._foreach_lerp_(followers, leaders, tau)
        self.updates += 1
        if settings.lr_decay:
            left = 1 - self.updates / max(self.updates_due(self.setup.steps), 1)
            share = min(1, 0.1 + 0.9 * left / settings.lr_decay)
            for optimiser in (self.critic_optimiser, self.actor_optimiser):
                optimiser.param_groups[0]["lr"] = settings.lr * share

    def state_dict(self) -> dict[str, Any]:
        return {"updates": self.updates, "log_alpha": self.log_alpha}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.updates = state["updates"]
        self.log_alpha.data.copy_(state["log_alpha"])

    def _pool(self, values: Tensor) -> Tensor:
        if self.pessimism == 1:
            return values.amin(1)
        return torch.lerp(values.mean(1), values.amin(1), self.pessimism)


def adam(
    parameters: Sequence[Tensor], lr: float, beta: float = 0.9, decay: float = 0.0
) -> torch.optim.Adam:
    fused = parameters[0].device.type != "meta"
    return Adam(parameters, lr, (beta, 0.999), weight_decay=decay, fused=fused)


def _parameters(module: nn.Module, children: str) -> list[Tensor]:
    parts = nn.ModuleList(map(module.get_submodule, children.split()))
    statistics = [b for m in parts.modules() if isinstance(m, RunningNorm) for b in m.buffers()]
    return [*parts.parameters(), *statistics]
