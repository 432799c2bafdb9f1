"""TSTM's update, action and evaluation as the paper states them, in ordinary eager PyTorch.

This is what `tstm bench` compares with, and the tests' oracle. Nothing here is slowed on purpose:
where the method allows one encoder pass to serve two terms, it does. Training never uses it.
"""

import copy
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tstm.bench import plain_networks as plain
from tstm.core.types import Actions, Frames, Images
from tstm.envs.base import PixelEnv
from tstm.envs.driver import Driver
from tstm.tensors.randomness import Randomness


@dataclass(frozen=True)
class Variant:
    """Where the paper and its released code differ."""

    lstm_layers: int
    lstm_gate: str
    inv_lambda: float
    true_kl: bool


VARIANTS = {"paper": Variant(2, "dense", 2.5, True), "code": Variant(1, "separable", 1.25, False)}


class Transitions(NamedTuple):
    """Observations are uint8 [N, 3k, H, W]."""

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_observation: np.ndarray
    not_done: np.ndarray

    def take(self, numbers: np.ndarray) -> "Transitions":
        return Transitions(*(column[numbers] for column in self))


class Baseline(nn.Module):
    """Its weights are copied from a learner (`twins.Subject.baseline`), so it initialises none."""

    action_repeat = 1

    def __init__(self, recipe: str, actions: int, window: int = 5, size: int = 84) -> None:
        super().__init__()
        self.variant, self.actions, self.window = VARIANTS[recipe], actions, window
        self.student = plain.Student(self.variant.lstm_layers, self.variant.lstm_gate)
        self.trunk = plain.Trunk(window, size)
        self.actor, self.critic = (
            plain.Actor(self.trunk, actions),
            plain.Critic(self.trunk, actions),
        )
        self.projector, self.target = plain.projector(), copy.deepcopy(self.critic)
        self.log_alpha = nn.Parameter(torch.tensor(math.log(0.1)))
        critic_parameters = [*self.critic.parameters(), *self.projector.parameters()]
        self.critic_optimiser = torch.optim.Adam(critic_parameters, 1e-3)
        self.actor_optimiser = torch.optim.Adam(self.actor.parameters(), 1e-3)
        self.alpha_optimiser = torch.optim.Adam([self.log_alpha], 1e-4, (0.5, 0.999))
        self.updates = 0

    @property
    def device(self) -> torch.device:
        return self.log_alpha.device

    @torch.no_grad()
    def act(self, windows: Frames, state: object = None) -> Actions:
        """Windows uint8 [B, k, H, W, 3] to deterministic actions. The paper has no state."""
        frames = torch.as_tensor(windows, device=self.device).permute(0, 1, 4, 2, 3)
        mean, _ = self.actor(self.trunk(self.student.mask(frames.flatten(1, 2).float())))
        return mean.tanh().cpu().numpy()

    def update(self, batch: Transitions, images: Images, random: Randomness) -> dict[str, Tensor]:
        o, action, reward, next_o, not_done = (
            torch.as_tensor(column, device=self.device).float() for column in batch
        )
        o = shift(o, random)
        x = torch.cat([self.student.mask(o), self.student.mask(overlay(o, images, random))])
        y = self._target(self.student.mask(next_o), reward, not_done, random)
        losses = self._step_critic(x, torch.cat([action, action]), torch.cat([y, y]))
        if self.updates % 2 == 0:
            losses |= self._step_actor(x, random)
            self._move_target()
        self.updates += 1
        return {name: loss.detach() for name, loss in losses.items()}

    @torch.no_grad()
    def _target(self, x: Tensor, reward: Tensor, not_done: Tensor, random: Randomness) -> Tensor:
        mean, log_std = self.actor(self.trunk(x))
        action, log_pi = plain.squashed_sample(mean, log_std, random.normal(*mean.shape))
        q = torch.min(*self.target(self.target.projection(self.target.trunk(x)), action))
        return reward + 0.99 * not_done * (q - self.log_alpha.exp() * log_pi)

    def _step_critic(self, x: Tensor, action: Tensor, y: Tensor) -> dict[str, Tensor]:
        projected = self.critic.projection(self.trunk(x))
        q1, q2 = self.critic(projected, action)
        q_loss = F.mse_loss(q1, y) + F.mse_loss(q2, y)
        z, augmented_z = self.projector(projected).chunk(2)
        inv_loss = (
            self.variant.inv_lambda * F.mse_loss(z, augmented_z)
            + 1.25 * (variance_term(z) + variance_term(augmented_z))
            + 0.005 * (covariance_term(z) + covariance_term(augmented_z))
        )
        _step(self.critic_optimiser, q_loss + inv_loss)
        return {"q_loss": q_loss, "inv_loss": inv_loss}

    def _step_actor(self, x: Tensor, random: Randomness) -> dict[str, Tensor]:
        features = self.trunk(x)
        mean, log_std = self.actor(features)
        action, log_pi = plain.squashed_sample(mean, log_std, random.normal(*mean.shape))
        q = torch.min(*self.critic(self.critic.projection(features.detach()), action))
        actor_loss = (self.log_alpha.exp().detach() * log_pi - q).mean()

        (m, augmented_m), (s, augmented_s) = mean.chunk(2), log_std.exp().clamp(min=1e-3).chunk(2)
        s = s.detach()
        if self.variant.true_kl:
            spread = (s**2 + (m.detach() - augmented_m) ** 2) / (2 * augmented_s**2)
            divergence = torch.log(augmented_s / s) + spread - 0.5
        else:
            spread = (s + (m.tanh() - augmented_m.tanh()) ** 2) / augmented_s
            divergence = 0.5 * (torch.log(augmented_s / s) + spread - 1)
        consistency = divergence.sum(1).mean()
        _step(self.actor_optimiser, actor_loss + 2.0 * consistency)

        clean_log_pi = log_pi.chunk(2)[0].detach()
        _step(self.alpha_optimiser, (self.log_alpha.exp() * (self.actions - clean_log_pi)).mean())
        return {"actor_loss": actor_loss, "consistency_loss": consistency}

    @torch.no_grad()
    def _move_target(self) -> None:
        for name, follower in self.target.named_parameters():
            tau = 0.01 if name.startswith(("q1", "q2")) else 0.05
            follower.lerp_(self.critic.get_parameter(name), tau)


def _step(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


def shift(observations: Tensor, random: Randomness) -> Tensor:
    size = observations.shape[-1]
    padded = F.pad(observations, (4, 4, 4, 4), mode="replicate")
    corners = random.integers(9, len(padded), 2).tolist()
    crops = [o[:, y : y + size, x : x + size] for o, (y, x) in zip(padded, corners, strict=True)]
    return torch.stack(crops)


def overlay(observations: Tensor, images: Images, random: Randomness) -> Tensor:
    batch, channels, _, size = observations.shape
    drawn = torch.as_tensor(images.draw(random.numpy, batch, size), device=observations.device)
    return 0.5 * observations + 0.5 * drawn.permute(0, 3, 1, 2).repeat(1, channels // 3, 1, 1)


def variance_term(z: Tensor) -> Tensor:
    return F.relu(1 - torch.sqrt(z.var(0) + 1e-4)).mean()


def covariance_term(z: Tensor) -> Tensor:
    covariance = torch.cov(z.T)
    return ((covariance**2).sum() - (covariance.diagonal() ** 2).sum()) / z.shape[1]


def evaluate(agent: Baseline, env: PixelEnv, episodes: int, seed: int) -> list[float]:
    """The returns of episodes played one after the other."""
    driver, returns = Driver(lambda: env, seed, agent.window), []
    for episode in range(1, episodes + 1):
        list(driver.play([episode], agent.act))
        returns.append(driver.streams[0].total)
    return returns
