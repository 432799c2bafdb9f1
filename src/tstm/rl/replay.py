"""One replay buffer for every method: each frame is kept once, and windows are built by index."""

import math
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tstm.rl.feeds import Feed, Layout, Pairs, Rows
from tstm.tensors.checkpoint import load_checkpoint, save_checkpoint
from tstm.tensors.device import has_room, upload
from tstm.tensors.randomness import Randomness

PICTURES = ("frames", "second", "masks")
"""The large fields, which may live on disk or on the GPU."""


@dataclass(frozen=True)
class Batch:
    views: Tensor
    """[B, k, ...], oldest first, as the encoder reads them. Any second views follow."""
    next_views: Tensor
    """The same, n steps later or at the episode's end."""
    actions: Tensor
    """[B, n, A]; zero past the episode's end."""
    reward: Tensor
    """[B], the discounted sum."""
    discount: Tensor
    """[B], the factor on the value of `next_views`; zero after termination."""
    state: Tensor | None = None
    """[B, S], in a task that has one."""
    next_state: Tensor | None = None

    @property
    def action(self) -> Tensor:
        return self.actions[:, 0]

    def mixed(self, other: "Batch", theirs: np.ndarray) -> "Batch":
        """Rows of `other` where `theirs` is true, and its own elsewhere. Second views follow."""

        def merged(own: Tensor, added: Tensor) -> Tensor:
            marks = np.resize(theirs, len(own) + len(added))
            order = marks.argsort(kind="stable").argsort()
            return torch.cat([own, added])[upload(order, own.device)]

        pairs = zip(vars(self).items(), vars(other).values(), strict=True)
        both = {name: merged(own, added) for (name, own), added in pairs if own is not None}
        return Batch(**both)


def row_layout(feed: Feed, actions: int) -> Layout:
    """`age` counts steps since the reset; the next three belong to the step that led to the row."""
    layout: Layout = {
        "age": ((), np.dtype(np.int32)),
        "action": ((actions,), np.dtype(np.float32)),
        "reward": ((), np.dtype(np.float32)),
        "terminated": ((), np.dtype(bool)),
    }
    if width := feed.perception.state_size:
        layout["state"] = (width,), np.dtype(np.float32)
    return layout | feed.layout


def row_bytes(layout: Layout) -> int:
    return sum(int(np.prod(shape)) * dtype.itemsize for shape, dtype in layout.values())


class Replay:
    """A ring of rows. Rows are numbered from the run's start, and row r lies in slot r % size.

    With `disk`, the pictures are mapped from files in that folder. A GPU with room holds a copy of
    them, so that only row numbers travel to it. Each episode takes one row more than it has steps,
    so the ring grows if it would otherwise wrap before it holds `steps` steps.
    """

    def __init__(
        self,
        feed: Feed,
        actions: int,
        size: int,
        device: torch.device,
        disk: Path | None = None,
        steps: int = 0,
    ) -> None:
        self.feed, self.stack, self.device = feed, feed.depth, device
        self._layout, self._disk, self._steps = row_layout(feed, actions), disk, steps
        self.fields: Rows = {}
        self._resize(size)
        self.count = self._first = self._episode = 0
        self.largest_reward, self.terminates = 0.0, False
        self._files: list[tuple[int, int]] = []
        self._demos: Replay | None = None
        self._demo_share = 0.0

    def mix_in(self, demos: "Replay", share: float) -> None:
        """From now on, this share of each sample comes from `demos`. No snapshot holds them."""
        self._demos, self._demo_share = demos, share
        self.largest_reward = max(self.largest_reward, demos.largest_reward)
        self.terminates |= demos.terminates

    def add(self, rows: Rows, episode: int = 0) -> None:
        """Consecutive rows. Windows are built by index, so episodes must come one by one."""
        if rows["age"][0] > 0 and episode != self._episode:
            raise ValueError(f"Rows of episode {episode} cannot follow those of {self._episode}.")
        self._episode = episode
        count = self.count + len(rows["age"])
        if self.count <= self.size < count:
            held = sum(np.count_nonzero(part["age"]) for part in (self.fields, rows))
            steps = held * (count / (count - self._first))  # with the rows that were forgotten
            if steps <= self._steps:
                self._resize(math.ceil(1.02 * count * self._steps / steps))
        self._put(self.count, rows)
        self.count = count
        self.largest_reward = max(self.largest_reward, float(np.abs(rows["reward"]).max()))
        self.terminates |= bool(rows["terminated"].any())

    def _resize(self, size: int) -> None:
        """Before the ring has wrapped, when each row still lies in the slot of its own number."""
        self.size = size
        for name, (shape, dtype) in self._layout.items():
            old, disk = self.fields.get(name), self._disk if name in PICTURES else None
            if old is not None and disk is None:
                old.resize((size, *shape), refcheck=False)  # in place: there may be no room for two
                continue
            self.fields[name] = _allocate((size, *shape), dtype, disk)
            if old is not None:
                self.fields[name][: len(old)] = old
        self._on_device: dict[str, Tensor] = {}
        if has_room(self.device, size * row_bytes(self._layout)):
            for name in self.fields.keys() & PICTURES:
                self._on_device[name] = torch.from_numpy(self.fields[name]).to(self.device)

    def sample(
        self,
        batch: int,
        random: Randomness,
        n_step: int = 1,
        discount: float = 1,
        pairs: Pairs | None = None,
    ) -> Batch:
        """Transitions drawn uniformly with replacement.

        Demonstrations are spread evenly, since methods augment the first rows of a batch.
        """
        theirs = np.diff(np.floor(np.arange(batch + 1) * self._demo_share)) > 0
        if self._demos is None or not theirs.any():
            return self._draw(batch, random, n_step, discount, pairs)

        def draw(replay: Replay, marks: np.ndarray) -> Batch:
            wanted = pairs and pairs._replace(count=int(marks[: pairs.count].sum()))
            return replay._draw(int(marks.sum()), random, n_step, discount, wanted)

        return draw(self, ~theirs).mixed(draw(self._demos, theirs), theirs)

    def _draw(
        self, batch: int, random: Randomness, n_step: int, discount: float, pairs: Pairs | None
    ) -> Batch:
        first = self.oldest
        rows = random.numpy.integers(first, self.count - 1, batch)
        while len(last := np.flatnonzero(self.read("age", rows + 1) == 0)):
            rows[last] = random.numpy.integers(first, self.count - 1, len(last))
        views = self.feed.pairs(self, rows, pairs, random) if pairs else None
        return self.transitions(rows, n_step, discount, views)

    def newest(self, steps: int) -> np.ndarray:
        """The rows from which the last `steps` transitions start, in order."""
        rows = np.arange(self.oldest, self.count - 1)
        return rows[self.read("age", rows + 1) > 0][-steps:]

    def transitions(
        self, rows: np.ndarray, n_step: int = 1, discount: float = 1, views: Tensor | None = None
    ) -> Batch:
        ahead = np.arange(1, n_step + 1)
        later = rows[:, None] + ahead
        same_episode = self.read("age", later) == self.read("age", rows)[:, None] + ahead
        same_episode &= later < self.count
        length = same_episode.sum(1)
        next_rows = rows + length
        reward = (self.read("reward", later) * same_episode) @ discount ** (ahead - 1.0)
        bootstrap = discount**length * ~self.read("terminated", next_rows)
        return Batch(
            views=self.feed.views(self, rows) if views is None else views,
            next_views=self.feed.views(self, next_rows),
            actions=self.tensor(self.read("action", later) * same_episode[..., None]),
            reward=self.tensor(reward.astype(np.float32)),
            discount=self.tensor(bootstrap.astype(np.float32)),
            state=self.state(rows),
            next_state=self.state(next_rows),
        )

    def state(self, rows: np.ndarray) -> Tensor | None:
        return self.fetch("state", rows) if "state" in self.fields else None

    def windows(self, rows: np.ndarray, field: str = "frames") -> Tensor:
        """Float [B, stack, ...] ending at `rows`. An episode's first frame fills earlier slots."""
        back = np.minimum(np.arange(self.stack - 1, -1, -1), self.read("age", rows)[:, None])
        return self.fetch(field, rows[:, None] - back).float()

    def fetch(self, field: str, rows: np.ndarray) -> Tensor:
        """`read`, as a tensor on the device."""
        if field in self._on_device:
            return self._on_device[field][self.tensor(rows % self.size)]
        return self.tensor(self.read(field, rows))

    def read(self, field: str, rows: np.ndarray) -> np.ndarray:
        return self.fields[field].take(rows % self.size, axis=0)

    def tensor(self, array: np.ndarray) -> Tensor:
        return upload(array, self.device)

    @property
    def oldest(self) -> int:
        """The first row whose whole window is still there."""
        return self._live and self._live + self.stack - 1

    @property
    def _live(self) -> int:
        return max(self.count - self.size, self._first)

    def keep_newest(self, most_bytes: float) -> None:
        """Forget the older rows. The next `save` writes the others anew."""
        rows = max(int(most_bytes // row_bytes(self._layout)), self.stack + 2)
        self._first, self._files = max(self._live, self.count - rows), []

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the rows added since the last save, and return what a snapshot must record."""
        self._files = [(start, stop) for start, stop in self._files if stop > self._live]
        start = max(self._files[-1][1] if self._files else 0, self._live)
        most = max(1, (64 << 20) // sum(field[0].nbytes for field in self.fields.values()))
        for first in range(start, self.count, most):
            rows = np.arange(first, min(first + most, self.count))
            fields = {name: torch.from_numpy(self.read(name, rows)) for name in self.fields}
            self._files.append((first, first + len(rows)))
            save_checkpoint(_file(folder, *self._files[-1]), fields)
        state = {"files": self._files, "count": self.count, "size": self.size}
        return state | {"largest_reward": self.largest_reward, "terminates": self.terminates}

    def prune(self, folder: Path) -> None:
        """Delete the files that the snapshot just written no longer names."""
        for path in set(folder.glob("*")) - {_file(folder, *span) for span in self._files}:
            path.unlink()

    def load(self, folder: Path, state: dict[str, Any], fix: str) -> None:
        if state.get("size", 0) > self.size:
            self._resize(state["size"])
        self._files = [(start, stop) for start, stop in state["files"]]
        for start, stop in self._files:
            fields = load_checkpoint(_file(folder, start, stop), fix)
            self._put(start, {name: tensor.numpy() for name, tensor in fields.items()})
        self.count, self.largest_reward = state["count"], state["largest_reward"]
        self._first, self.terminates = self._files[0][0], state.get("terminates", False)

    def _put(self, first: int, rows: Rows) -> None:
        slots = (first + np.arange(len(rows["age"]))) % self.size
        for name, field in self.fields.items():
            field[slots] = rows[name]
        for name, copy in self._on_device.items():
            copy[self.tensor(slots)] = self.tensor(self.fields[name][slots])


def _allocate(shape: tuple[int, ...], dtype: np.dtype, disk: Path | None) -> np.ndarray:
    if disk is None:
        return np.zeros(shape, dtype)
    disk.mkdir(parents=True, exist_ok=True)
    # The file has no name, so it goes with the process however that ends. Snapshots are apart.
    with tempfile.TemporaryFile(dir=disk) as file:
        if hasattr(os, "posix_fallocate"):  # a full disk is then an error now, not a crash later
            os.posix_fallocate(file.fileno(), 0, math.prod(shape) * dtype.itemsize)
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


def stored_files(folder: Path, state: dict[str, Any]) -> list[Path]:
    """Those that `Replay.load` will need."""
    return [_file(folder, start, stop) for start, stop in state["files"]]


def _file(folder: Path, start: int, stop: int) -> Path:
    return folder / f"{start:09d}-{stop:09d}.safetensors"
