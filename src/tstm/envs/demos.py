"""Demonstrations: whole episodes as a policy would have seen them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tstm.core.types import Actions, Frames, Parts, States
from tstm.envs.base import PixelEnv
from tstm.envs.driver import Driver

EXPERT = "expert"
_USUAL_COUNT = 20


@dataclass(frozen=True)
class Demonstration:
    """T steps. Frames, states and parts have one more row, for the reset."""

    frames: Frames
    actions: Actions
    """In [-1, 1]."""
    rewards: NDArray[np.float32]
    terminated: bool
    states: States | None = None
    parts: Parts | None = None


def source_and_count(demos: str) -> tuple[str, int | None]:
    """Of `NAME` or `NAME:N`. None: all that it has."""
    name, colon, count = demos.rpartition(":")
    if colon and count.isdecimal():
        return name, int(count)
    return demos, _USUAL_COUNT if demos == EXPERT else None


def demonstrate(
    env: PixelEnv,
    seed: int,
    episode: int,
    act: Callable[[int], ArrayLike],
    steps: int | None = None,
) -> Demonstration:
    """Play one episode. `act` maps the number of steps so far to the next action."""
    driver, seen, actions = Driver(lambda: env, seed), [], []
    (stream,) = driver.begin([episode])
    while True:
        parts = env.parts() if env.has_masks else None
        seen.append((stream.frame, stream.state, parts, stream.reward))
        if stream.ended or stream.age == steps:
            break
        actions.append(np.clip(act(stream.age), -1, 1))
        driver.step(actions[-1:])
    frames, states, masks, rewards = zip(*seen, strict=True)
    outcome = np.array(actions, np.float32), np.array(rewards[1:], np.float32), stream.terminated
    return Demonstration(np.stack(frames), *outcome, stacked(states), stacked(masks))


def stacked(rows: tuple[np.ndarray | None, ...]) -> np.ndarray | None:
    there = [row for row in rows if row is not None]
    return np.stack(there) if there else None
