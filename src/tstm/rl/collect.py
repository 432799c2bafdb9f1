"""Act in the training scene and turn what is seen into replay rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import torch

from tstm.core.seeds import GlobalGenerators, derive_seed
from tstm.envs.base import PixelEnv
from tstm.envs.driver import Driver, Stream
from tstm.policy.acting import PixelPolicy
from tstm.rl.feeds import Feed, Moment, Rows
from tstm.tensors.randomness import Randomness


class Round(NamedTuple):
    """Consecutive rows of one episode."""

    rows: Rows
    episode: int
    total: float | None
    """Its return, if it has ended."""


@dataclass
class Collector:
    """Every episode is a function of the seed, its number and the weights it was given.

    So nothing here needs saving: a run resumes from an episode's end with the number alone.
    """

    make_env: Callable[[], PixelEnv]
    policy: PixelPolicy
    feed: Feed
    seed: int
    episodes: int = 0
    """Episodes begun."""
    steps: int = 0
    """Steps taken."""
    hold: int = 1
    rollout: int | None = None
    """Pause at each multiple of this many steps, where an on-policy learner must update."""
    _driver: Driver = field(init=False, repr=False)

    def __post_init__(self) -> None:
        seed = derive_seed(self.seed, "training episodes")
        self._driver = Driver(self.make_env, seed, self.policy.window)

    def on_cpu(self) -> Self:
        """A copy for a worker."""
        policy = self.policy.cpu_copy()
        return replace(self, policy=policy, feed=replace(self.feed, perception=policy.perception))

    @torch.no_grad()
    def collect(
        self, steps: int, random_steps: int, weights: dict[str, np.ndarray] | None = None
    ) -> Round:
        """Up to `steps` steps of one episode, the first `random_steps` with random actions."""
        if weights is not None:
            self.policy.actor.load_state_dict({n: torch.from_numpy(w) for n, w in weights.items()})
        if self.rollout:
            steps = min(steps, self.rollout - self.steps % self.rollout)
        seen = [] if self._driver.running else [self._begin()]
        (stream,) = self._driver.streams
        with GlobalGenerators(derive_seed(self.seed, "exploring", self.steps)):
            while steps and not stream.ended:
                action, kept = self._choose(stream, at_random=random_steps > 0)
                self._driver.step([action])
                seen.append(self._see(stream, kept))
                steps, random_steps, self.steps = steps - 1, random_steps - 1, self.steps + 1
        moments, *outcomes = map(list, zip(*seen, strict=True))
        rows = dict(
            zip(("age", "action", "reward", "terminated"), map(np.array, outcomes), strict=True)
        )
        rows["reward"] = rows["reward"].astype(np.float32)
        rows |= self.feed.write(moments, self._random)
        return Round(rows, self.episodes, stream.total if stream.ended else None)

    def close(self) -> None:
        self._driver.close()

    def _begin(self) -> tuple:
        self.episodes += 1
        (stream,) = self._driver.begin([self.episodes])
        self._random = Randomness(derive_seed(self._driver.seed, self.episodes), self.policy.device)
        self._held = np.zeros_like(stream.env.action_low)
        self.policy.forget()
        return self._see(stream, self._held)

    def _choose(self, stream: Stream, at_random: bool) -> tuple[np.ndarray, np.ndarray]:
        """The action to take, and the form of it that the replay keeps."""
        if not at_random:
            action, kept = self.policy.actor.explore(self._views, self._random)
            return action[0].cpu().numpy(), kept[0].cpu().numpy()
        if stream.age % self.hold == 0:
            self._held = self._random.numpy.uniform(-1, 1, self._held.shape).astype(np.float32)
        return self._held, self._held

    def _see(self, stream: Stream, action: np.ndarray) -> tuple:
        self._views, masks = self.policy.look(stream.window[None])
        moment = Moment(stream.frame, self._views[0], None if masks is None else masks[0])
        return moment, stream.age, action, stream.reward, stream.terminated
