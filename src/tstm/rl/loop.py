"""The one training loop: act, store, update, and take a snapshot at an episode's end."""

import dataclasses
import math
import time
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tstm.core import console
from tstm.core.console import progress
from tstm.core.errors import UserError
from tstm.core.metrics import MetricsLog, read_metrics
from tstm.core.runs import SNAPSHOT
from tstm.core.seeds import GlobalGenerators, derive_seed
from tstm.core.workers import Worker
from tstm.rl.collect import Collector, Stretch
from tstm.rl.gpu_modes import accelerated_update
from tstm.rl.guard import NONE, Sizes, with_newest
from tstm.rl.learner import Learner, Setup, Stateful, as_metrics
from tstm.rl.plateau import has_learned, last_step
from tstm.rl.replay import Replay
from tstm.rl.settings import EvaluationSettings, LoopSettings
from tstm.tensors.checkpoint import fitting, load_checkpoint, load_optimiser, save_checkpoint
from tstm.tensors.device import cpu_threads

KEPT_REPLAY = 200e6
"""Bytes of its replay that a finished run keeps."""


class Rounds(NamedTuple):
    start: Callable[[int, int], Callable[[], list[Stretch]]]
    """Starts collecting (steps, random steps) and returns the function that waits for the rows."""
    close_env: Callable[[], object]
    """Between episodes. The next round opens another."""


class Interim(NamedTuple):
    """Evaluation during training."""

    settings: EvaluationSettings
    scores: Callable[[], dict[str, float]]


@dataclasses.dataclass
class Counters:
    steps: int = 0
    episodes: int = 0
    updates: int = 0
    metric_rows: int = 0
    flat_at: int = 0
    """The step at which it was found to have learned."""
    flat_of: int = 0
    """The most steps that the run could take then."""


class Training:
    """A learner, its replay and its counters, restored from `folder` if it holds a snapshot."""

    def __init__(
        self,
        folder: Path,
        learner: Learner,
        setup: Setup,
        replay: Replay,
        settings: LoopSettings,
        least_steps: int | None,
        episode_steps: int,
    ) -> None:
        self.folder, self.learner, self.setup = folder, learner, setup
        self.replay, self.settings, self.least_steps = replay, settings, least_steps
        self.counters, self.seconds, self.episode_steps = Counters(), 0.0, episode_steps
        self._update = accelerated_update(learner, setup)
        self._parts = learner.parts | {"random": setup.random}
        self._snapshot = folder / SNAPSHOT
        self._sums: dict[str, list[Tensor]] = defaultdict(list)
        self._episodes = array("d")
        """Each episode's last step, return and success, in turn."""
        self.mask_sizes = NONE
        if self._snapshot.exists():
            self._restore()

    def run(
        self,
        collector: Collector,
        until: int | None,
        threads: int,
        apart: bool,
        snapshot_seconds: float,
        interim: Interim,
    ) -> None:
        """Train to the run's last step. With `until`, only to the first episode's end at or after
        that step, or until it has learned.

        `apart`: a worker collects.
        """
        done, setup = self.counters, self.setup

        def arrived() -> bool:
            paused = until is not None and (done.steps >= until or done.flat_at > 0)
            return paused or done.steps >= setup.steps

        if arrived():
            return
        self._seed, saved_at = collector.seed, time.monotonic()
        started = saved_at - self.seconds
        with (
            MetricsLog(self.folder, "agent_step", keep=done.metric_rows) as log,
            progress("rl", setup.steps, "agent steps", done.steps) as bar,
            self._rounds(collector, threads, apart) as rounds,
        ):
            while not arrived():
                before = done.steps
                rows = self._play(rounds, bar.update)
                if interim.settings.is_due(before, done.steps, setup.steps):
                    rounds.close_env()  # some simulators allow one instance
                    rows[-1] |= interim.scores()
                self.seconds = time.monotonic() - started
                self._note_episodes(rows)
                for row in rows:
                    log.write(row | {"seconds": round(self.seconds, 2)})
                if returns := [row["return"] for row in rows if "return" in row]:
                    bar.set_postfix_str(f"return {fmean(returns):.4g}", refresh=False)
                self._end_early_if_learned()
                bar.total = setup.steps
                if arrived() or time.monotonic() - saved_at >= snapshot_seconds:
                    done.metric_rows = log.sync()
                    self._save()
                    saved_at = time.monotonic()

    def _play(self, rounds: Rounds, count: Callable[[int], object]) -> list[dict[str, Any]]:
        """Collect and update until the next whole episodes end. Give a row of metrics for each."""
        done, settings, total = self.counters, self.settings, self.setup.steps
        ended: list[dict[str, Any]] = []
        while not ended:
            steps = (
                total - done.steps if settings.envs > 1 else min(settings.round, total - done.steps)
            )
            finish_round = rounds.start(steps, max(settings.random_steps - done.steps, 0))
            if settings.overlap:
                self._catch_up()
            stretches = finish_round()
            added = [int((stretch.rows["age"] > 0).sum()) for stretch in stretches]
            last = done.steps + sum(added) == total
            for stretch, steps in zip(stretches, added, strict=True):
                self.replay.add(stretch.rows, stretch.episode)
                self.mask_sizes = with_newest(self.mask_sizes, stretch.sizes)
                done.steps += steps
                done.episodes += stretch.ended or last
                if stretch.total is not None or last:
                    row = {"agent_step": done.steps, "episode": done.episodes}
                    ended.append(row | stretch.outcome)
            if not settings.overlap or last:
                self._catch_up()
            count(sum(added))
        shared = {"updates": done.updates} | self._mean_metrics()
        return [row | shared for row in ended]

    def _note_episodes(self, rows: list[dict[str, Any]]) -> None:
        """Once the task has reported on success, a silent episode's row is marked as failed."""
        for row in (row for row in rows if "return" in row):
            if self._episodes and not math.isnan(self._episodes[-1]):
                row.setdefault("success", 0.0)
            self._episodes.extend((row["agent_step"], row["return"], row.get("success", np.nan)))

    def _end_early_if_learned(self) -> None:
        done, least = self.counters, self.least_steps
        if not least or done.flat_at or done.steps < least:
            return
        if last_step(done.steps) >= self.setup.steps:
            return
        episodes = np.array(self._episodes).reshape(-1, 3)
        ceiling = self.replay.largest_reward * self.episode_steps
        if has_learned(episodes, self.settings.random_steps, self.setup.steps, ceiling):
            done.flat_at, done.flat_of = done.steps, self.setup.steps
            self.setup.steps = last_step(done.steps)
            console.log.info("Little is left to learn: the run ends at step %d.", self.setup.steps)

    def finish(self) -> None:
        """Keep what a longer run needs to go on: the networks, and the newest rows."""
        self.replay.keep_newest(KEPT_REPLAY)
        self._save()

    @contextmanager
    def _rounds(self, collector: Collector, threads: int, apart: bool) -> Iterator[Rounds]:
        if not apart:

            def collect_here(steps: int, random_steps: int) -> Callable:
                collected = collector.collect(steps, random_steps)
                return lambda: collected

            with closing(collector), cpu_threads(1 if self.settings.overlap else threads):
                yield Rounds(collect_here, collector.close)
            return

        actor = collector.policy.actor
        # Networks small enough for overlapping rounds gain nothing from more threads, and with
        # one their rounding is the same on any number of cores.
        with Worker(collector.on_cpu()) as worker, cpu_threads(1):

            def collect_there(steps: int, random_steps: int) -> Callable:
                weights = {name: w.cpu().numpy() for name, w in actor.state_dict().items()}
                worker.start("collect", steps, random_steps, weights)
                return worker.result

            yield Rounds(collect_there, partial(worker.call, "close"))
            worker.call("close")  # a simulator may hold a port or a lock file

    def _catch_up(self) -> None:
        done = self.counters
        if done.steps < self.settings.random_steps:
            return
        with GlobalGenerators(derive_seed(self._seed, "updates", done.updates)):
            while done.updates < self.learner.updates_due(done.steps):
                for name, value in as_metrics(self._update(self.replay)).items():
                    self._sums[name].append(value)
                done.updates += 1

    def _mean_metrics(self) -> dict[str, float]:
        means = {name: torch.stack(values).mean().item() for name, values in self._sums.items()}
        self._sums.clear()
        for name, value in means.items():
            if not math.isfinite(value):
                raise UserError(
                    f"Training diverged: {name} is {value} at agent step {self.counters.steps}. "
                    "Check the environment's rewards, or lower the learning rate in a new run."
                )
        return means

    def _save(self) -> None:
        """New replay files first, then the snapshot that names them, then the tidying."""
        state = {
            "counters": dataclasses.asdict(self.counters),
            "parts": {name: part.state_dict() for name, part in self._parts.items()},
            "replay": self.replay.save(self.folder / "replay"),
            "mask_sizes": torch.from_numpy(self.mask_sizes),
        }
        save_checkpoint(self._snapshot, state)
        self.replay.prune(self.folder / "replay")

    def _restore(self) -> None:
        state = restore_parts(self.folder, self._parts)
        names = [field.name for field in dataclasses.fields(Counters)]
        self.counters = done = Counters(*(state["counters"].get(name, 0) for name in names))
        if self.least_steps is None or done.flat_of not in (0, self.setup.steps):
            done.flat_at = 0  # it has been given other steps since
        if done.flat_at:
            self.setup.steps = last_step(done.flat_at)
        self.replay.load(self.folder / "replay", state["replay"], _fix(self.folder))
        self.mask_sizes = mask_sizes_in(state)
        rows = read_metrics(self.folder)[: done.metric_rows]
        self._note_episodes(rows)
        for row in rows[-1:]:
            self.seconds = row["seconds"]


def restore_parts(folder: Path, parts: dict[str, Stateful]) -> dict[str, Any]:
    """Load these from the folder's snapshot, and return all that it holds."""
    state = load_checkpoint(folder / SNAPSHOT, _fix(folder))
    with fitting(folder / SNAPSHOT):
        for name, part in parts.items():
            if isinstance(part, torch.optim.Optimizer):
                load_optimiser(part, state["parts"][name])
            else:
                part.load_state_dict(state["parts"][name])
    return state


def mask_sizes_in(snapshot: dict[str, Any]) -> Sizes:
    return snapshot["mask_sizes"].numpy() if "mask_sizes" in snapshot else NONE


def _fix(folder: Path) -> str:
    return f"Restore it from a copy, or delete {folder} to restart RL alone."
