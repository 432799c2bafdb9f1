"""Act in the training scene and turn what is seen into replay rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import torch

from tstm.core.seeds import GlobalGenerators, derive_seed
from tstm.envs.base import PixelEnv
from tstm.envs.driver import Driver, Stream, states_of
from tstm.policy.acting import PixelPolicy
from tstm.rl.feeds import Feed, Moment, Rows
from tstm.rl.guard import NONE, Sizes
from tstm.rl.noise import HeldNoise
from tstm.rl.settings import LoopSettings
from tstm.tensors.randomness import Randomness

SHORTEST = 25
"""Agent steps in one of `short_episodes`."""


class Stretch(NamedTuple):
    """Consecutive rows of one episode."""

    rows: Rows
    episode: int
    total: float | None
    """Its return, if it has ended and is a whole one."""
    ended: bool
    success: bool | None
    sizes: Sizes
    """Of each new mask, if there are any."""

    @property
    def outcome(self) -> dict[str, float]:
        """For the metrics of an episode that has ended."""
        if self.total is None:
            return {}
        success = {} if self.success is None else {"success": float(self.success)}
        return {"return": self.total} | success


@dataclass
class Collector:
    """Episodes are a function of the seed, their numbers and the weights that they were given.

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
    settings: LoopSettings = field(default_factory=LoopSettings)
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
    ) -> list[Stretch]:
        """Up to `steps` steps of `envs` episodes, the first `random_steps` with random actions."""
        if weights is not None:
            self.policy.actor.load_state_dict({n: torch.from_numpy(w) for n, w in weights.items()})
        if self.rollout:
            steps = min(steps, self.rollout - self.steps % self.rollout)
        driver = self._driver
        self._seen: dict[Stream, list[tuple]] = {stream: [] for stream in driver.running}
        if not driver.running:
            self._begin(min(self.settings.envs, steps))
        with GlobalGenerators(derive_seed(self.seed, "exploring", self.steps)):
            while steps and (running := driver.running):
                actions, kept = self._choose(running, at_random=random_steps > 0)
                for stream in running[steps:]:  # the run's last steps do not go round
                    driver.streams.remove(stream)
                running = running[:steps]
                driver.step(actions[:steps])
                for stream in running:
                    stream.ended |= stream.age == self._cut
                self._see(running, kept[:steps])
                taken = len(running)
                steps, random_steps = steps - taken, random_steps - taken
                self.steps += taken
        first = self.episodes - len(self._seen) + 1
        return [self._stretch(stream, first + i) for i, stream in enumerate(self._seen)]

    def close(self) -> None:
        self._driver.close()

    def _begin(self, count: int) -> None:
        first, self.episodes = self.episodes + 1, self.episodes + count
        streams = self._driver.begin(range(first, first + count))
        limit = streams[0].env.episode_steps
        short = min(self.settings.short_episodes, limit // SHORTEST)
        is_short = short > 1 and (first - 1) // self.settings.envs % (short + 1) > 0
        self._cut = limit // short if is_short else None
        self._random = Randomness(derive_seed(self._driver.seed, first), self.policy.device)
        self._noise = HeldNoise(self._random, self.settings.noise_hold)
        self._held = np.zeros((count, len(streams[0].env.action_low)), np.float32)
        self.policy.forget()
        self._seen = {stream: [] for stream in streams}
        self._see(streams, self._held)

    def _choose(self, running: list[Stream], at_random: bool) -> tuple[np.ndarray, np.ndarray]:
        """The actions to take, and the form of them that the replay keeps."""
        if not at_random:
            state = self.policy.tensors(*states_of(running))
            actions, kept = self.policy.actor.explore(self._views, self._noise, *state)
            return actions.cpu().numpy(), kept.cpu().numpy()
        if running[0].age % self.settings.hold == 0:
            self._held = self._random.numpy.uniform(-1, 1, self._held.shape).astype(np.float32)
        held = self._held[[self._driver.streams.index(stream) for stream in running]]
        return held, held

    def _see(self, streams: list[Stream], actions: np.ndarray) -> None:
        views, masks = self.policy.look(np.stack([stream.window for stream in streams]))
        for i, stream in enumerate(streams):
            moment = Moment(stream.frame.copy(), views[i], None if masks is None else masks[i])
            self._seen[stream].append(
                (moment, stream.age, actions[i], stream.reward, stream.terminated, stream.state)
            )
        going_on = [not stream.ended for stream in streams]
        self._views = views if all(going_on) else views[going_on]

    def _stretch(self, stream: Stream, episode: int) -> Stretch:
        moments, *outcomes, states = map(list, zip(*self._seen[stream], strict=True))
        rows = dict(
            zip(("age", "action", "reward", "terminated"), map(np.array, outcomes), strict=True)
        )
        rows["reward"] = rows["reward"].astype(np.float32)
        rows |= {} if stream.state is None else {"state": np.stack(states)}
        rows |= self.feed.write(moments, self._random, derive_seed(self.seed, "camera", episode))
        # Short episodes that end by themselves are the early failures or successes: no fair sample.
        total = stream.total if stream.ended and self._cut is None else None
        return Stretch(rows, episode, total, stream.ended, stream.success, self._sizes(moments))

    def _sizes(self, moments: list[Moment]) -> Sizes:
        seen = self.policy.perception
        masks = [seen.newest(m.masks) for m in moments if m.masks is not None]
        if not masks:
            return NONE
        shares = (torch.stack(masks) > 0.5).float().mean((2, 3))
        parts = seen.view.part_size(torch.cat([seen.newest(m.views) for m in moments]))
        return torch.stack([shares, parts.view_as(shares)], 2).cpu().numpy()
