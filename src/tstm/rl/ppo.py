"""The PPO core: networks, advantages, the clipped loss and its step. A method adds to the loss."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tstm.policy.acting import Actor, PixelPolicy
from tstm.policy.networks import head, prepare, projection
from tstm.policy.small_trunks import RunningNorm
from tstm.policy.state import StateInput, for_rows
from tstm.policy.trunk import Trunk
from tstm.rl.learner import Metrics, Setup, Stateful
from tstm.rl.replay import Replay
from tstm.rl.sac import Gaussian, adam
from tstm.rl.settings import PpoSettings
from tstm.tensors.randomness import Randomness


class PpoActor(Actor):
    def __init__(self, trunk: Trunk, setup: Setup, log_std: float) -> None:
        super().__init__()
        sizes, state = setup.networks, setup.perception.state_size
        self.join = StateInput(state)
        self.trunk, self.projection = trunk, projection(trunk.width, sizes.features)
        self.mlp = head(sizes.features + state, setup.actions, sizes)
        self.log_std = nn.Parameter(torch.full((setup.actions,), log_std))

    def gaussian(self, encoded: Tensor, state: Tensor | None = None) -> Gaussian:
        """The policy, from the trunk's output."""
        mean = self.mlp(self.join(self.projection(encoded), state))
        return Gaussian(mean, self.log_std.clamp(-10, 2).expand_as(mean))

    def forward(self, views: Tensor, state: Tensor | None = None) -> Tensor:
        return self.gaussian(self.trunk(views), state).mean.tanh()

    def explore(
        self, views: Tensor, random: Randomness, state: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The replay keeps the sample before its tanh, which a saturated action would lose."""
        mean, log_std = self.gaussian(self.trunk(views), state)
        sample = mean + log_std.exp() * random.normal(*mean.shape)
        return sample.tanh(), sample


class Rollout(NamedTuple):
    """Steps as the policy that took them saw them."""

    rows: np.ndarray
    samples: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    """Standardised over the whole rollout."""
    returns: Tensor
    state: Tensor | None = None

    def part(self, steps: np.ndarray) -> "Rollout":
        parts: Any = (None if each is None else each[steps] for each in self)
        return Rollout(*parts)


def log_density(policy: Gaussian, samples: Tensor) -> Tensor:
    """log pi [B] of samples before their tanh, up to terms that cancel in a ratio."""
    noise = (samples - policy.mean) * (-policy.log_std).exp()
    return (-0.5 * noise.square() - policy.log_std).sum(1)


def advantage_estimates(errors: np.ndarray, carry: np.ndarray) -> np.ndarray:
    """GAE (Schulman et al. 2016): A_t = errors_t + carry_t * A_(t+1)."""
    advantages, later = np.empty_like(errors), 0.0
    for step in reversed(range(len(errors))):
        advantages[step] = later = errors[step] + carry[step] * later
    return advantages


class PpoCore:
    """`extras` join the optimiser and the gradient clip; `trunk` replaces the usual one."""

    def __init__(
        self,
        settings: PpoSettings,
        setup: Setup,
        trunk: Trunk | None = None,
        *,
        extras: Sequence[nn.Module] = (),
    ) -> None:
        self.settings, self.setup, sizes = settings, setup, setup.networks
        self.discount = setup.discount if settings.discount is None else settings.discount
        self.updates = 0
        self.trunk = trunk or setup.trunk()
        self.actor = PpoActor(self.trunk, setup, settings.log_std)
        self.value_projection = projection(self.trunk.width, sizes.features)
        self.value = head(sizes.features + setup.perception.state_size, 1, sizes)
        self._state: Tensor | None = None
        networks = nn.ModuleList([self.actor, self.value_projection, self.value, *extras])
        prepare(networks, sizes, setup.device)
        self._parameters = list(networks.parameters())
        self.optimiser = adam(self._parameters, settings.lr)
        self.policy = PixelPolicy(setup.perception, self.actor)
        self.parts: dict[str, Stateful] = {
            "core": self,
            "networks": networks,
            "optimiser": self.optimiser,
        }
        self._history: list[Metrics] = []

    def updates_due(self, steps: int) -> int:
        return steps // self.settings.rollout

    def views(self, replay: Replay, rows: np.ndarray) -> Tensor:
        self._state = replay.state(rows)
        return replay.feed.views(replay, rows)

    def read(self, views: Tensor) -> tuple[Gaussian, Tensor]:
        """The policy and the value branch's features, from one pass of the trunk.

        Row i gets the state of row i of the last call of `views`, counted round.
        """
        encoded, state = self.trunk(views), for_rows(self._state, len(views))
        return self.actor.gaussian(encoded, state), self.value_projection(encoded)

    def chunks(self, rows: np.ndarray) -> list[np.ndarray]:
        return np.array_split(rows, math.ceil(len(rows) / self.settings.batch))

    @torch.no_grad()
    def rollout(self, replay: Replay) -> Rollout:
        """The newest steps. Call it before the first gradient step on them."""
        settings = self.settings
        rows = replay.newest(settings.rollout)
        seen = np.arange(rows[0], rows[-1] + 2)  # with the last observation of each episode
        state = replay.state(seen)
        self.actor.join.learn(state)  # not between steps, where it would move the ratios
        self._learn_scales(replay, seen)
        policies, features = zip(
            *(self.read(self.views(replay, chunk)) for chunk in self.chunks(seen)), strict=True
        )
        now = rows - rows[0]
        policy = Gaussian(*(torch.cat(part)[now] for part in zip(*policies, strict=True)))
        values = self.value(self.actor.join(torch.cat(features), state))[:, 0].cpu().numpy()

        rewards = replay.read("reward", rows + 1)
        if settings.normalise_reward:
            rewards = rewards / self.setup.reward_scale(replay)
        later = np.where(replay.read("terminated", rows + 1), 0, values[now + 1])
        same_episode = np.append(np.diff(rows) == 1, False)
        advantages = advantage_estimates(
            rewards + self.discount * later - values[now],
            self.discount * settings.gae_lambda * same_episode,
        )
        standardised = (advantages - advantages.mean()) / (advantages.std(ddof=1) + 1e-8)
        samples = replay.tensor(replay.read("action", rows + 1))
        scalars = map(replay.tensor, (values[now], standardised, advantages + values[now]))
        log_probs = log_density(policy, samples)
        return Rollout._make((rows, samples, log_probs, *scalars, replay.state(rows)))

    def _learn_scales(self, replay: Replay, rows: np.ndarray) -> None:
        """The trunk's statistics, too, learn from a whole rollout, and then hold still."""
        if norms := [part for part in self.trunk.modules() if isinstance(part, RunningNorm)]:
            for norm in norms:
                norm.rows = len(rows)
            with torch.enable_grad():
                self.trunk(self.views(replay, rows))
            for norm in norms:
                norm.rows = 0

    def minibatches(self, rollout: Rollout) -> Iterator[np.ndarray]:
        """The steps of each minibatch, through all epochs."""
        for _ in range(self.settings.epochs):
            yield from self.chunks(self.setup.random.numpy.permutation(len(rollout.rows)))

    def loss(self, policy: Gaussian, features: Tensor, old: Rollout) -> tuple[Tensor, Metrics]:
        """L_PPO on a minibatch. `policy` and `features` come from `read`."""
        settings = self.settings
        ratio = (log_density(policy, old.samples) - old.log_probs).exp()
        bounded = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        actor_loss = -torch.minimum(ratio * old.advantages, bounded * old.advantages).mean()
        values = self.value(self.actor.join(features, old.state))[:, 0]
        errors = (values - old.returns).square()
        if settings.value_clip is not None:
            near = old.values + (values - old.values).clamp(
                -settings.value_clip, settings.value_clip
            )
            errors = torch.maximum(errors, (near - old.returns).square())
        value_loss = errors.mean() / 2
        entropy = (policy.log_std[0] + 0.5 * math.log(2 * math.pi * math.e)).sum()
        loss = actor_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy
        metrics = {"actor_loss": actor_loss, "value_loss": value_loss, "entropy": entropy}
        return loss, metrics | {"clipped_share": (ratio != bounded).float().mean()}

    def step(self, loss: Tensor, metrics: Metrics) -> None:
        self.optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self._parameters, self.settings.gradient_clip)
        self.optimiser.step()
        self._history.append({name: value.detach() for name, value in metrics.items()})

    def finish_update(self) -> Metrics:
        """Count the update, set the learning rate, and return the means of the steps' metrics."""
        self.updates += 1
        if self.settings.lr_decay:
            left = 1 - self.updates / max(self.updates_due(self.setup.steps), 1)
            share = min(1, 0.1 + 0.9 * left / self.settings.lr_decay)
            self.optimiser.param_groups[0]["lr"] = self.settings.lr * share
        history, self._history = self._history, []
        return {name: torch.stack([row[name] for row in history]).mean() for name in history[0]}

    def state_dict(self) -> dict[str, Any]:
        return {"updates": self.updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.updates = state["updates"]
