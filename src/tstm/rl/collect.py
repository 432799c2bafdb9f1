"""Act in the training scene and turn what is seen into replay rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from tstm.augment.basic import to_channels_first
from tstm.augment.settings import SwapSettings
from tstm.core.seeds import GlobalGenerators, derive_seed
from tstm.core.types import Frames, Images, slide_window, start_window
from tstm.envs.base import PixelEnv
from tstm.policy.acting import Perception, PixelPolicy
from tstm.rl.pairs import augment_frames
from tstm.rl.replay import Layout, Rows
from tstm.tensors.randomness import Randomness

SECOND_VIEW_FRAMES = 25
"""Consecutive frames whose second views share one background."""


def row_layout(perception: Perception, actions: int, second_view: str | None) -> Layout:
    layout: Layout = {
        "age": ((), np.dtype(np.int32)),
        "action": ((actions,), np.dtype(np.float32)),
        "reward": ((), np.dtype(np.float32)),
        "terminated": ((), np.dtype(bool)),
    }
    settings, size = perception.settings, perception.size
    if settings.once:
        view = perception.view.shape, _stored(torch.zeros(1), perception).dtype
        return layout | {"frames": view} | ({"second": view} if second_view else {})
    layout["frames"] = (3, size, size), np.dtype(np.uint8)
    if perception.segmenter is not None and settings.softness == 0:
        layout["masks"] = (perception.stack, -(-(size**2) // 8)), np.dtype(np.uint8)
    return layout


def _stored(views: Tensor, perception: Perception) -> np.ndarray:
    dtype = perception.view.stored_as
    return (views if dtype.is_floating_point else views.round()).to(dtype).cpu().numpy()


@dataclass
class Collector:
    """Every episode is a function of the seed, its number and the weights it was given.

    So nothing here needs saving: a run resumes from an episode's end with the number alone.
    """

    make_env: Callable[[], PixelEnv]
    policy: PixelPolicy
    layout: Layout
    second_view: str | None
    images: Images
    swap: SwapSettings
    seed: int
    episodes: int
    """Episodes begun."""
    hold: int = 1
    rollout: int | None = None
    """Pause at each multiple of this many steps, where an on-policy learner must update."""
    steps: int = 0
    """Steps taken."""
    _env: PixelEnv | None = field(default=None, init=False)
    _ended: bool = field(default=True, init=False)
    _window: Frames = field(init=False, repr=False)
    _views: Tensor = field(init=False, repr=False)
    _held: np.ndarray = field(init=False, repr=False)
    _age: int = field(default=0, init=False)
    _return: float = field(default=0.0, init=False)

    @torch.no_grad()
    def collect(
        self, steps: int, random_steps: int, weights: dict[str, np.ndarray] | None = None
    ) -> tuple[Rows, float | None]:
        """Rows of up to `steps` steps, the first `random_steps` of them with random actions.

        Stops at the episode's end, and then also gives its return.
        """
        if weights is not None:
            self.policy.actor.load_state_dict({n: torch.from_numpy(w) for n, w in weights.items()})
        env = self._env = self._env or self.make_env()
        rows: list[dict] = []
        if self._ended:
            rows.append(self._begin(env))
        if self.rollout:
            steps = min(steps, self.rollout - self.steps % self.rollout)
        with GlobalGenerators(derive_seed(self.seed, "exploring", self.steps)):
            rows += self._steps(env, steps, random_steps)
        return self._stack(rows), self._return if self._ended else None

    def _steps(self, env: PixelEnv, steps: int, random_steps: int) -> Iterator[dict]:
        for step in range(steps):
            if step >= random_steps:
                action, kept = (
                    a[0].cpu().numpy() for a in self.policy.actor.explore(self._views, self._random)
                )
            else:
                if self._age % self.hold == 0:
                    self._held = self._random.numpy.uniform(-1, 1, self._held.shape)
                action = kept = self._held.astype(np.float32)
            frame, reward, terminated, truncated, _ = env.step(action)
            self._window, self.steps = slide_window(self._window, frame), self.steps + 1
            self._age, self._return = self._age + 1, self._return + float(reward)
            yield self._see() | {"action": kept, "reward": reward, "terminated": terminated}
            if terminated or truncated:
                self._ended = True
                break

    def close(self) -> None:
        if self._env is not None:
            self._env.close()
        self._env = None

    def _begin(self, env: PixelEnv) -> dict:
        self.episodes += 1
        seed = derive_seed(self.seed, "training episodes")
        frame, _ = env.reset(seed=seed, options={"episode": self.episodes})
        self._random = Randomness(derive_seed(seed, self.episodes), self.policy.device)
        self._window = start_window(frame, self.policy.window)
        self._age, self._return, self._ended = 0, 0.0, False
        self._held = np.zeros(self.layout["action"][0])
        self.policy.forget()
        return self._see() | {"action": self._held, "reward": 0.0, "terminated": False}

    def _see(self) -> dict:
        """Look at the current window, and return the newest frame's part of a row."""
        perception = self.policy.perception
        self._views, masks = self.policy.look(self._window[None])
        row = {"age": self._age, "raw": self._window[-1]}
        if perception.settings.once:
            row["frames"] = _stored(self._views[0, -1], perception)
            row["mask"] = None if masks is None else masks[0, -1]
        else:
            row["frames"] = self._window[-1].transpose(2, 0, 1)
            if masks is not None and "masks" in self.layout:
                row["masks"] = np.packbits(masks[0].flatten(1).bool().cpu().numpy(), axis=1)
        return row

    def _stack(self, rows: list[dict]) -> Rows:
        stacked = {
            name: np.array([row[name] for row in rows], dtype)
            for name, (_, dtype) in self.layout.items()
            if name != "second"
        }
        if "second" in self.layout:
            parts = np.array_split(np.arange(len(rows)), -(-len(rows) // SECOND_VIEW_FRAMES))
            stacked["second"] = np.concatenate([self._second([rows[i] for i in p]) for p in parts])
        return stacked

    def _second(self, rows: list[dict]) -> np.ndarray:
        """Consecutive frames on one new background, masked by the student."""
        assert self.second_view is not None
        perception, count = self.policy.perception, len(rows)
        rows = rows + rows[-1:] * (-count % perception.window)
        raw = torch.from_numpy(np.stack([row["raw"] for row in rows])).to(self.policy.device)
        masks = (
            None if perception.segmenter is None else torch.stack([r["mask"] for r in rows])[None]
        )
        frames = augment_frames(
            self.second_view,
            to_channels_first(raw[None]),
            masks,
            self.images,
            self.swap,
            self._random,
        )
        # Windows that do not overlap cost a k-th as much. Their first frames are segmented with
        # less history than in acting, which only makes the augmentation a little stronger.
        windows = frames[0].unflatten(0, (-1, perception.window))
        views = perception.view(windows, perception.masks(windows, perception.window))
        return _stored(views.flatten(0, 1)[:count], perception)
