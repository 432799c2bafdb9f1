"""Reads the named entries of a user's observations as one vector."""

import math
import re
from collections.abc import Sequence
from functools import reduce
from operator import getitem
from typing import Any

import gymnasium as gym
import numpy as np

from tstm.core.errors import UserError
from tstm.core.names import choose
from tstm.core.types import States
from tstm.envs.own.images import KeyPath, entry_name, images_in, leaves

_RANGE = re.compile(r"(?:(.*)\.)?(\d*):(\d*)")


class StateFormat:
    """Entries follow each other in the order of `names`, each flattened."""

    def __init__(self, space: gym.Space, names: Sequence[str]) -> None:
        images, self._entries = images_in(space), list[tuple[KeyPath, int, slice]]()
        vectors = {
            entry_name(path): (path, math.prod(leaf.shape))
            for path, leaf in leaves(space)
            if leaf.shape is not None and entry_name(path) not in images
        }
        for given in names:
            ranged = None if given in vectors else _RANGE.fullmatch(given)
            name, first, last = ranged.groups("") if ranged else (given, "", "")
            if not vectors or bool(name) == ("" in vectors):
                example = next((n or f"0:{size}" for n, (_, size) in vectors.items()), None)
                fix = f"Try --env.state {example}." if example else "Add one to a Dict observation."
                raise UserError(f"The observation, {space}, has no state '{given}'. {fix}")
            path, size = vectors[choose(name, vectors, "state entry")]
            kept = slice(int(first or 0), int(last or size))
            if not kept.start < kept.stop <= size:
                raise UserError(f"--env.state {given} is not within that entry's 0:{size}.")
            self._entries.append((path, size, kept))
        self.paths = [path for path, *_ in self._entries]

    def read(self, observation: Any) -> States:
        """A new array, so the environment is free to reuse its own."""
        parts = [np.zeros(0, np.float32)]
        for path, size, kept in self._entries:
            try:
                values = np.asarray(reduce(getitem, path, observation), np.float32).reshape(size)
            except (LookupError, TypeError, ValueError, RuntimeError) as error:
                raise UserError(
                    f"The state '{entry_name(path)}' cannot be read ({type(error).__name__}: "
                    f"{error}). Have it be {size} numbers at every step, as its space says."
                ) from error
            if not np.isfinite(values[kept]).all():
                raise UserError(f"The state '{entry_name(path)}' is {values}. It must be finite.")
            parts.append(values[kept])
        return np.concatenate(parts)
