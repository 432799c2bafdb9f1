"""Independent random streams from one seed."""

import hashlib
import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A 32-bit seed for one purpose, so that no stage's draws depend on another's."""
    digest = hashlib.sha256(repr((int(seed), *map(str, purpose))).encode()).digest()
    return int.from_bytes(digest[:4], "little")


class GlobalGenerators:
    """Inside `with`, the global generators of Python, numpy and torch follow `seed`.

    They are for users' code: tstm draws from none of them. Each entry goes on where the last one
    stopped, and leaving gives the caller's own states back.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._kept: dict[str, Any] = {}
        self._callers: dict[str, Any] = {}

    def __enter__(self) -> None:
        self._callers = {}
        for name, (get, put, seed) in _generators().items():
            self._callers[name] = get()
            put(self._kept[name]) if name in self._kept else seed(self._seed)

    def __exit__(self, *_: object) -> None:
        for name, (get, put, _seed) in _generators().items():
            if name in self._callers:
                self._kept[name] = get()
                put(self._callers[name])


def _generators() -> dict[str, tuple[Callable, Callable, Callable]]:
    """How to read, restore and seed each one that is loaded."""
    found: dict[str, tuple[Callable, Callable, Callable]] = {
        "python": (random.getstate, random.setstate, random.seed),
        "numpy": (np.random.get_state, np.random.set_state, np.random.seed),
    }
    if torch := sys.modules.get("torch"):
        for i, own in enumerate([torch.default_generator, *torch.cuda.default_generators]):
            found[f"torch {i}"] = own.get_state, own.set_state, own.manual_seed
    return found


def evaluation_seed(run_seed: int) -> int:
    """The benchmark's rule. Training draws its episodes from another stream altogether."""
    return run_seed + 42
