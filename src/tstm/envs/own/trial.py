"""A short trial of a user's environment: does it follow its seed, and can two live side by side?

It runs in a process of its own if it can, since a second instance may crash or wait for ever.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import cloudpickle
import numpy as np

from tstm.core.errors import UserError
from tstm.core.source_files import edited_since_read
from tstm.core.types import Frames
from tstm.core.workers import Worker, WorkerDied
from tstm.envs.base import EnvSettings
from tstm.envs.driver import Driver
from tstm.envs.own.contract import Checked
from tstm.envs.own.env import OwnEnv

STEPS = 12
PATIENCE = 15
"""Seconds for which another instance may hang, beyond five times what the first one took."""
_NOISE = 8
"""Levels of 255 by which a renderer may differ in drawing one state twice."""


@dataclass(frozen=True)
class Conduct:
    """What the trial found. The defaults are those of the benchmarks."""

    follows: Literal["seed", "order", "nothing"] = "seed"
    """What decides an episode. `order`: how many that instance has begun before it."""
    varied: bool = True
    side_by_side: bool = True
    reopens: bool = True
    """Another instance can be made once the first is closed."""
    travels: bool = True
    """It works in another process."""
    unread: tuple[str, ...] = ()
    """Entries of its observation beside the image."""

    def notes(self) -> list[str]:
        about = {
            "seed": "" if self.varied else "starts every episode alike, whatever the seed",
            "order": "ignores the seed of reset, so its episodes came in its own order",
            "nothing": "does not repeat an episode for a seed, so another evaluation will differ",
        }[self.follows]
        return [f"This environment {about}."] if about else []


def try_out(
    make: Callable[[], Checked], name: str, settings: EnvSettings
) -> tuple[Conduct, Checked | None]:
    """Refuses an environment that breaks its contract. If the trial leaves an instance that cannot
    be made again, that comes second."""
    trial = _Trial(make, settings.model_copy(update={"size": 84}))
    if conduct := _apart(trial, name):
        return conduct, None
    conduct = replace(trial.alone(), travels=False)
    shared = "untried"
    with suppress(UserError):
        shared = trial.beside() if conduct.follows == "seed" else shared
    if shared == "untried" or shared == "the same":  # closing it could end the only one
        return replace(conduct, side_by_side=False, reopens=False), trial.first
    trial.close()
    return replace(conduct, side_by_side=shared == "nothing"), None


def _apart(trial: "_Trial", name: str) -> Conduct | None:
    """None if the environment does not get through its first episodes in another process."""
    try:
        cloudpickle.dumps(trial)
    except Exception:  # an object's own __reduce__ may raise anything
        return None
    if edited_since_read():
        return None
    started, shared = time.monotonic(), "untried"
    with Worker(trial) as worker:
        try:
            conduct: Conduct = worker.call("alone")
        except WorkerDied as death:
            raise UserError(
                f"{name} ended its process with {death.cause} in its first steps. Find the cause "
                "by playing an episode of it with random actions."
            ) from None
        except (UserError, RuntimeError):  # it may rest on what this process has set up
            return None
        patience, first = PATIENCE + 5 * (time.monotonic() - started), worker.call("first_episode")
        with suppress(UserError):
            shared = (
                worker.call("beside", seconds=patience) if conduct.follows == "seed" else shared
            )
        with suppress(UserError):
            worker.call("close", seconds=patience)
        if shared in ("nothing", "a world"):
            return replace(conduct, side_by_side=shared == "nothing")
    conduct = replace(conduct, side_by_side=False, reopens=False)
    with Worker(trial) as worker, suppress(UserError):
        if shared != "the same":
            again = worker.call("reopened", seconds=2 * patience)
            in_order = conduct.follows == "nothing" and again is not None and _alike(again, first)
            follows = "order" if in_order else conduct.follows
            return replace(conduct, reopens=again is not None, follows=follows)
    return conduct


_Episode = list[tuple[Frames, float, bytes]]
"""Each step's frame, reward and observation."""


class _Trial:
    first: Checked

    def __init__(self, make: Callable[[], Checked], settings: EnvSettings) -> None:
        self._make, self._settings = make, settings
        self._open: list[OwnEnv] = []

    def alone(self) -> Conduct:
        self.first = self._make()
        try:
            env = self._adapted(self.first)
            self._episode, again, *others = (_play(env, number) for number in (1, 1, 2, 3))
            frames = np.stack([frame for frame, *_ in again + others[0]])
            if np.ptp(frames) < _NOISE or not np.ptp(frames, axis=(-3, -2)).any():
                raise UserError(
                    f"Every frame of {self.first.name} is one flat colour, or nearly. Check its "
                    "camera, and that its pixels fill the range of its observation space."
                )
        except BaseException:
            self.close()
            raise
        return Conduct(
            follows="seed" if _alike(self._episode, again) else "nothing",
            varied=not all(_alike(again, other, exactly=True) for other in others),
            unread=env.unread,
        )

    def first_episode(self) -> _Episode:
        return self._episode

    def beside(self) -> str:
        """What a second instance shares with the first: nothing, a world, or it is the same."""
        second = self._make()
        if second.env.unwrapped is self.first.env.unwrapped:
            return "the same"
        with suppress(UserError):
            env, other = self._open[0], self._adapted(second)
            undisturbed = _alike(_play(env, 1, other), self._episode)
            undisturbed = undisturbed and _alike(_play(other, 1), self._episode)
            self._open.pop().close()
            if undisturbed and _alike(_play(env, 1), self._episode):
                return "nothing"
        return "a world"

    def reopened(self) -> _Episode | None:
        """The first episode of an instance that follows another; None if it is that one again."""
        before = self._make()
        self._adapted(before)
        self.close()
        after = self._make()
        episode = _play(self._adapted(after), 1)
        self.close()
        return None if after.env.unwrapped is before.env.unwrapped else episode

    def close(self) -> None:
        while self._open:
            with suppress(UserError):  # one that shares a world may find it gone
                self._open.pop().close()

    def _adapted(self, env: Checked) -> OwnEnv:
        self._open.append(OwnEnv(env, "train", self._settings, None))
        return self._open[-1]


def _play(env: OwnEnv, number: int, beside: OwnEnv | None = None) -> _Episode:
    """Always the same actions. `beside` plays other episodes meanwhile, and faster."""
    actions = np.random.default_rng(0).uniform(-1, 1, (STEPS, 1, len(env.action_low)))
    driver, other = Driver(lambda: env, 0), Driver(lambda: beside or env, 1)
    episode: _Episode = []
    for (stream,) in driver.play([number], lambda *_: actions[len(episode) - 1], STEPS):
        episode.append((stream.frame, stream.reward, env.fingerprint))
        if env.has_masks:
            env.mask()
        for _ in range(3 if beside else 0):
            if not other.running:
                other.begin([1])
            other.step(-actions[stream.age])
    return [*episode, (stream.frame, stream.reward, env.fingerprint)]


def _alike(one: _Episode, other: _Episode, exactly: bool = False) -> bool:
    return len(one) == len(other) and all(
        np.abs(a[0].astype(int) - b[0]).max() <= (0 if exactly else _NOISE)
        and (a[1:] == b[1:] if exactly else np.isclose(a[1], b[1], atol=0))
        for a, b in zip(one, other, strict=True)
    )
