"""The one loop over environments: numbered episodes, stepped together, each with its window."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from tstm.core.types import Frames, States, slide_window, start_window
from tstm.envs.base import PixelEnv, success_so_far


@dataclass(eq=False)
class Stream:
    """One episode, as far as it has been played."""

    env: PixelEnv
    window: Frames
    """The last frames, oldest first."""
    state: States | None = None
    age: int = 0
    """Agent steps since the reset. The next two belong to the last of them."""
    reward: float = 0.0
    terminated: bool = False
    total: float = 0.0
    ended: bool = False
    success: bool | None = None
    """Whether any step so far has succeeded. None if the task has not said."""

    @property
    def frame(self) -> Frames:
        return self.window[-1]


def observed(streams: Sequence[Stream]) -> list[np.ndarray]:
    """The arguments of a policy's `act`: the windows, then the states if the task has any."""
    return [np.stack([stream.window for stream in streams]), *states_of(streams)]


def states_of(streams: Sequence[Stream]) -> list[States]:
    """One array [B, S], or none in a task without a state."""
    states = [stream.state for stream in streams if stream.state is not None]
    return [np.stack(states)] if states else []


def success_share(successes: Sequence[bool | None]) -> float | None:
    """Of episodes. Some tasks report only success, so a silent one fails, unless all are silent."""
    if all(success is None for success in successes):
        return None
    return sum(map(bool, successes)) / len(successes)


@dataclass
class Driver:
    """Makes environments as it needs them, and keeps them open until it is closed."""

    make_env: Callable[[], PixelEnv]
    seed: int
    window: int = 1
    streams: list[Stream] = field(default_factory=list, init=False)
    _envs: list[PixelEnv] = field(default_factory=list, init=False)

    def begin(self, episodes: Sequence[int]) -> list[Stream]:
        self._envs += [self.make_env() for _ in range(len(episodes) - len(self._envs))]
        self.streams = []
        for env, number in zip(self._envs, episodes, strict=False):
            frame, info = env.reset(seed=self.seed, options={"episode": number})
            self.streams.append(Stream(env, start_window(frame, self.window), info.get("state")))
        return self.streams

    @property
    def running(self) -> list[Stream]:
        return [stream for stream in self.streams if not stream.ended]

    def step(self, actions: Iterable[ArrayLike]) -> None:
        """One action for each running stream."""
        for stream, action in zip(self.running, actions, strict=True):
            frame, stream.reward, stream.terminated, truncated, info = stream.env.step(action)
            stream.success = success_so_far(stream.success, info)
            stream.window, stream.state = slide_window(stream.window, frame), info.get("state")
            stream.age, stream.total = stream.age + 1, stream.total + stream.reward
            stream.ended = stream.terminated or truncated

    def play(
        self,
        episodes: Sequence[int],
        act: Callable[..., Iterable[ArrayLike]],
        steps: int | None = None,
    ) -> Iterator[list[Stream]]:
        """Give the running streams before each step, to their ends or for at most `steps` steps.

        `act` maps what they have `observed` to their actions.
        """
        self.begin(episodes)
        while (running := self.running) and running[0].age != steps:
            yield running
            self.step(act(*observed(running)))

    def close(self) -> None:
        self.streams = []
        while self._envs:
            self._envs.pop().close()
