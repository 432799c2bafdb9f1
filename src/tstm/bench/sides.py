"""The baseline and the product, each to be run in a process of its own, so that neither meets the
other's memory or allocator."""

import gc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tstm.bench.timing import Time, own_peak_memory, timed
from tstm.bench.twins import Subject, stacked_transitions
from tstm.core.types import Policy, slide_window, start_window
from tstm.rl.feeds import Rows
from tstm.rl.gpu_modes import accelerated_update
from tstm.tensors.device import keep_freed_memory

ACTIONS = 50
"""In one timing."""


@dataclass
class Side:
    subject: Subject
    rows: Rows
    tuned: bool
    device: torch.device
    threads: int

    def prepare(self) -> None:
        torch.set_num_threads(self.threads)
        self._policy, self._update = self._build()
        gc.collect()  # the learner that gave the baseline its weights
        self._frames = self.rows["frames"].transpose(0, 2, 3, 1).copy()
        self._window = start_window(self._frames[0], self._policy.window)
        self._step = 0

    def update(self) -> Time:
        """The mean of two, since the actor and the target move in every second one."""
        return timed(self._update, self.device, 2)

    def action(self) -> Time:
        """The mean over consecutive windows, as in an episode."""
        return timed(self._act, self.device, ACTIONS)

    def memory(self) -> dict[str, int]:
        used = {"peak_memory": own_peak_memory()}
        if self.device.type == "cuda":
            used["peak_device_memory"] = torch.cuda.max_memory_allocated(self.device)
        return used

    def _act(self) -> None:
        self._step += 1
        self._window = slide_window(self._window, self._frames[self._step % len(self._frames)])
        self._policy.act(self._window[None])

    def _build(self) -> tuple[Policy, Callable[[], Any]]:
        learner, setup = self.subject.learner(self.device)
        if self.tuned:
            keep_freed_memory()  # as training does
            update, replay = (
                accelerated_update(learner, setup),
                self.subject.replay(setup, self.rows),
            )
            return learner.policy, lambda: update(replay)
        baseline, images, random = self.subject.baseline(learner), setup.images, setup.random
        stored, batch = stacked_transitions(self.rows, baseline.window), setup.sac.batch

        def update_plainly() -> None:
            numbers: np.ndarray = random.numpy.integers(len(stored.reward), size=batch)
            baseline.update(stored.take(numbers), images, random)

        return baseline, update_plainly
