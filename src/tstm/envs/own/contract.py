"""Every call into a user's environment: held to Gymnasium's contract, and seeded all through."""

import logging
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from tstm.core.errors import UserError
from tstm.core.seeds import GlobalGenerators, derive_seed
from tstm.core.user_code import guarded

RESET = (
    "As in Gymnasium, reset(self, *, seed=None, options=None) must return (observation, info), "
    "and info must be a dict."
)
STEP = (
    "As in Gymnasium, step(self, action) must return (observation, reward, terminated, truncated, "
    "info): a number, two booleans and a dict follow the observation."
)
_GENERATORS = np.random.Generator, np.random.RandomState, random.Random
_LEAVES = str, int, float, np.ndarray, np.generic, type, FunctionType, ModuleType, logging.Logger
_MOST_OBJECTS = 2000


class Checked:
    """The environment that `make` returns. It draws from global generators of its own."""

    def __init__(self, make: Callable[[], Any], name: str) -> None:
        self.name, self._generators = name, GlobalGenerators(0)
        with self._generators, guarded(f"Making {name}"):
            env = make()
        if not isinstance(env, gym.Env):
            raise UserError(
                f"{name} returned a {type(env).__name__}, not a gymnasium.Env. Return a single "
                "environment, with gymnasium.Env as its base."
            )
        for space in ("observation_space", "action_space"):
            if not isinstance(getattr(env, space, None), gym.Space):
                raise UserError(f"{name} has no {space}. Set it to one of gymnasium.spaces.")
        self.env = env

    def reset(self, seed: int) -> tuple[Any, Mapping[str, Any]]:
        """Many environments ignore the seed, so it also goes to each generator that they hold."""
        self._generators = GlobalGenerators(seed % 2**32)
        with self._calling("reset", RESET):
            _reseed(self.env, seed)
            result = self.env.reset(seed=seed)
        observation, info = self._unpacked(result, "reset", 2, RESET)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
        with self._calling("step", STEP):
            result = self.env.step(action)
        observation, *numbers, info = self._unpacked(result, "step", 5, STEP)
        try:
            reward, terminated, truncated = (float(np.asarray(n).item()) for n in numbers)
        except (TypeError, ValueError, RuntimeError):
            found = ", ".join(f"{number!r:.40}" for number in numbers)
            raise UserError(f"The step of {self.name} gave {found}. {STEP}") from None
        if not np.isfinite(reward):
            raise UserError(f"{self.name} gave the reward {reward}. Rewards must be finite.")
        return observation, reward, bool(terminated), bool(truncated), info

    def render(self) -> Any:
        with self._calling("render", "With rgb_array, render(self) must return uint8 [H, W, 3]."):
            return self.env.render()

    def close(self) -> None:
        with self._calling("close", ""):
            self.env.close()

    @contextmanager
    def _calling(self, method: str, contract: str) -> Iterator[None]:
        with self._generators, guarded(f"The {method} of {self.name}", contract):
            yield

    def _unpacked(self, result: Any, method: str, count: int, contract: str) -> Any:
        if not isinstance(result, tuple | list):
            found = f"a {type(result).__name__}"
        elif len(result) != count:
            found = f"{len(result)} values"
        elif not isinstance(result[-1], Mapping):
            found = f"a {type(result[-1]).__name__} as its info"
        else:
            return result
        raise UserError(f"The {method} of {self.name} returned {found}. {contract}")


def _reseed(env: gym.Env, seed: int) -> None:
    inner: Any = env.unwrapped
    for owner in (inner, getattr(inner, "action_space", None)):
        getattr(owner, "np_random", None)  # Gymnasium makes it on first use, from entropy
    for path, generator in _generators_in(env):
        own = derive_seed(seed, path)
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own).state
        else:
            getattr(generator, "manual_seed", generator.seed)(own)
    if callable(getattr(inner, "seed", None)):  # the old Gym's way, which may reach into C
        with suppress(TypeError, NotImplementedError):
            inner.seed(seed % 2**31)


def _generators_in(env: gym.Env) -> Iterator[tuple[str, Any]]:
    """Those among its attributes, nearest first, and those that its classes share."""
    torch = sys.modules.get("torch")
    kinds = (*_GENERATORS, torch.Generator) if torch else _GENERATORS
    waiting: deque[tuple[str, Any]] = deque([("", env)])
    seen = {id(env)}
    while waiting:
        path, value = waiting.popleft()
        if isinstance(value, kinds):
            yield path, value
            continue
        for name, part in _inside(value):
            wanted = isinstance(part, kinds) or len(seen) < _MOST_OBJECTS
            if wanted and id(part) not in seen and not isinstance(part, _LEAVES):
                seen.add(id(part))
                waiting.append((f"{path}.{name}", part))


def _inside(value: Any) -> list[tuple[object, Any]]:
    if isinstance(value, dict | list | tuple):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        return list(islice(pairs, 100))
    parts: list[tuple[object, Any]] = list(getattr(value, "__dict__", {}).items())
    for kind in type(value).__mro__ if isinstance(value, gym.Env) else ():
        parts += [(name, part) for name, part in _shared(kind) if isinstance(part, _GENERATORS)]
    return parts


def _shared(kind: type) -> Iterator[tuple[str, Any]]:
    """A class's attributes, and the globals that its methods use."""
    for name, member in vars(kind).items():
        yield name, member
        for used in member.__code__.co_names if isinstance(member, FunctionType) else ():
            yield used, member.__globals__.get(used)
