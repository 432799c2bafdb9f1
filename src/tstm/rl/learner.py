"""What a method is, and what it is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from tstm.core.errors import UserError
from tstm.core.settings import Settings
from tstm.core.types import Clip, Images
from tstm.policy.acting import Perception, PixelPolicy
from tstm.policy.networks import build_trunk
from tstm.policy.settings import NetworkSettings
from tstm.policy.trunk import Trunk, per_camera
from tstm.rl.feeds import Feed
from tstm.rl.needs import Needs
from tstm.rl.replay import Replay
from tstm.rl.settings import SacSettings
from tstm.tensors.randomness import Randomness

Metrics = dict[str, Tensor]
"""Detached scalars. They stay tensors until they are logged, so that a GPU never waits."""


def as_metrics(result: object) -> Metrics:
    """What an update returned. A user's method may also give plain numbers, or nothing."""
    if result is None:
        return {}
    if not isinstance(result, Mapping):
        raise UserError(f"A method's update must return a dict of numbers by name, not {result!r}.")
    metrics = {}
    for name, value in result.items():
        if isinstance(value, Real):
            metrics[name] = torch.tensor(float(value))
        elif isinstance(value, Tensor) and value.numel() == 1:
            metrics[name] = value.detach().float()
        else:
            raise UserError(f"The metric '{name}' of the method's update must be a single number.")
    return metrics


@dataclass
class Setup:
    actions: int
    action_repeat: int
    steps: int
    """Agent steps in the whole run. They become fewer when it is going to end early."""
    networks: NetworkSettings
    sac: SacSettings
    feed: Feed
    random: Randomness
    clips: list[Clip] = field(default_factory=list)
    least_reward_scale: float | None = None
    """None: the action repeat."""

    def reward_scale(self, replay: Replay) -> float:
        """What `normalise_reward` divides by."""
        least = self.action_repeat if self.least_reward_scale is None else self.least_reward_scale
        return max(least, replay.largest_reward) or 1

    @property
    def discount(self) -> float:
        assert self.sac.discount is not None  # `build_learner` has applied the rule
        return self.sac.discount

    @property
    def n_step(self) -> int:
        assert self.sac.n_step is not None  # likewise
        return self.sac.n_step

    def trunk(self, make: Callable[[tuple[int, ...]], Trunk] | None = None) -> Trunk:
        """With new weights. `make` builds another kind from the shape of one camera's views."""
        seen = self.perception
        make = make or (lambda shape: build_trunk(self.networks, shape, seen.masked, seen.places))
        return per_camera(lambda: make((seen.stack, *seen.shape[1:])), seen.cameras)

    @property
    def perception(self) -> Perception:
        return self.feed.perception

    @property
    def images(self) -> Images:
        return self.feed.images

    @property
    def device(self) -> torch.device:
        return self.random.device


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: Any, /) -> Any: ...


class Learner(Protocol):
    """A method. The loop calls `update` until `updates_due` of them have been made."""

    Settings: ClassVar[type[Settings]]
    policy: PixelPolicy
    parts: dict[str, Stateful]
    """Everything that a snapshot must hold, by name."""

    def __init__(self, settings: Any, setup: Setup) -> None: ...

    @staticmethod
    def needs(settings: Any) -> Needs: ...

    def updates_due(self, steps: int) -> int:
        """How many updates should have been made once `steps` agent steps are stored."""

    def update(self, replay: Replay) -> Metrics: ...
