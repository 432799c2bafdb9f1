"""Environments in a forked process, as `AsyncVectorEnv` makes on Linux.

A process that forked from one with OpenGL cannot draw, nor start OpenGL anew. So its environments
each live in a fresh interpreter, and it passes the calls on.
"""

import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle
import gymnasium as gym

from tstm.core.errors import UserError
from tstm.core.types import Frames, Parts, States
from tstm.core.workers import Worker
from tstm.envs.base import PixelEnv
from tstm.envs.render.gl import lost_in_fork


def where_it_draws(build: Callable[[], PixelEnv]) -> PixelEnv:
    """`build()`, in this process unless a fork has cost it OpenGL."""
    if not lost_in_fork():
        return build()
    try:
        recipe = cloudpickle.dumps(build)
    except Exception:  # an object's own __reduce__ may raise anything
        return build()  # it may need no OpenGL; a camera would refuse
    worker = Worker(_Host())
    try:
        if _ask(worker, "load", recipe):
            return _Elsewhere(worker)
    except BaseException:
        worker.close()
        raise
    worker.close()
    return build()


class _Host:
    """The worker's side."""

    def answer(self, request: str, *arguments: Any) -> tuple[Exception | None, Any]:
        try:
            return None, getattr(self, request)(*arguments)
        except (UserError, gym.error.Error) as error:  # callers tell these apart by type
            return error, None

    def load(self, recipe: bytes) -> bool:
        try:
            build = pickle.loads(recipe)
        except (ImportError, AttributeError):  # code that only the parent knows
            return False
        self.env = build()
        return True

    def read(self, name: str) -> list[Any]:
        return [getattr(self.env, name)] if hasattr(self.env, name) else []

    def call(self, name: str, options: dict[str, Any]) -> Any:
        return getattr(self.env, name)(**options)


def _ask(worker: Worker, request: str, *arguments: Any) -> Any:
    worker.start("answer", request, *arguments)
    error, value = worker.result()
    if error:
        raise error
    return value


class _Elsewhere(PixelEnv):
    """Stands for the environment that `worker` holds."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._closed = worker, False
        for name in ("observation_space", "action_space", "metadata", "has_masks", "state_size"):
            setattr(self, name, self.__getattr__(name))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not (found := _ask(self._worker, "read", name)):
            raise AttributeError(name)
        return found[0]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frames, dict[str, Any]]:
        gym.Env.reset(self, seed=None if seed is None else int(seed))
        return self._call("reset", seed=seed, options=options)

    def step(self, action: Any) -> tuple[Frames, float, bool, bool, dict[str, Any]]:
        return self._call("step", action=action)

    def render(self) -> Any:
        return self._call("render")

    def parts(self) -> Parts:
        return self._call("parts")

    def state(self) -> States:
        return self._call("state")

    def time_a_step(self) -> float:
        return self._call("time_a_step")

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            with self._worker:
                self._call("close")

    def _call(self, name: str, **options: Any) -> Any:
        return _ask(self._worker, "call", name, options)
