"""Score a policy in a task's scenes, on several cores, with the same returns on any number."""

import queue
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from tstm.core import resources
from tstm.core.console import log, progress
from tstm.core.seeds import GlobalGenerators, derive_seed
from tstm.core.types import (
    Actions,
    Frames,
    Parts,
    Policy,
    Segmenter,
    States,
    cameras_apart,
    mask_iou,
    slide_window,
    start_window,
)
from tstm.core.workers import WORKER_MEMORY, Worker
from tstm.envs.base import EnvSettings, PixelEnv, SceneUnavailable
from tstm.envs.driver import Driver, success_share
from tstm.envs.tasks import Task
from tstm.policy.acting import PixelPolicy
from tstm.tensors.device import cpu_threads

GROUP = 3
"""Episodes that step together and share a batch of actions. It is fixed, since the rounding of
an action depends on the size of its batch."""
IOU_EVERY = 5
"""Agent steps between comparisons with the true mask."""


@dataclass(frozen=True)
class Episode:
    total: float
    success: bool | None
    ious: list[float]
    notes: list[str]


@dataclass
class Player:
    """Plays numbered episodes with the deterministic action, in environments of its own."""

    task: Task
    settings: EnvSettings
    data: Path | None
    seed: int
    policy: Policy
    segmenter: Segmenter | None = None
    true_masks: bool = False
    """A diagnostic: the simulator's masks replace the segmenter's."""
    _drivers: dict[str, Driver] = field(default_factory=dict, init=False)
    """That of the scene which it played last."""

    def on(self, device: torch.device) -> Self:
        """An exported policy stays on the CPU."""
        if isinstance(self.policy, PixelPolicy):
            self.policy.to(device)
        return self

    def fits_workers(self) -> bool:
        """On a GPU, one process is fast enough, and each further one would take its memory."""
        on_cpu = not isinstance(self.policy, PixelPolicy) or self.policy.device.type == "cpu"
        task, settings = self.task, self.settings
        return on_cpu and task.conduct(settings).side_by_side and task.fits_a_worker(settings)

    def play(self, scene: str, numbers: Sequence[int]) -> list[Episode]:
        together = self.task.conduct(self.settings).side_by_side
        groups = [numbers] if together else [[number] for number in numbers]
        with GlobalGenerators(derive_seed(self.seed, numbers[0])):
            return [episode for group in groups for episode in self._together(scene, group)]

    def _together(self, scene: str, numbers: Sequence[int]) -> list[Episode]:
        if scene not in self._drivers:
            self.close()
            make = partial(self.task.make, scene, self.settings, data=self.data)
            self._drivers[scene] = Driver(make, self.seed, self.policy.window)
        driver, ious = self._drivers[scene], defaultdict(list)
        truths: dict[PixelEnv, Parts] = {}

        def act(windows: Frames, *state: States) -> Actions:
            if not self.true_masks:
                return self.policy.act(windows, *state)
            for env in (stream.env for stream in driver.running):
                parts = env.parts()
                before = truths[env] if env in truths else start_window(parts, len(windows[0]))
                truths[env] = slide_window(before, parts)
            given = np.stack([truths[stream.env] for stream in driver.running])
            return self._act_with(given, windows, *state)

        if isinstance(self.policy, PixelPolicy):
            self.policy.forget()
        for running in driver.play(numbers, act):
            if self.segmenter and running[0].env.has_masks and running[0].age % IOU_EVERY == 0:
                windows, cameras = np.stack([s.window for s in running]), running[0].env.cameras
                masks = self.segmenter.segment(cameras_apart(windows, cameras))
                for stream, found in zip(running, np.split(masks, len(running)), strict=True):
                    ious[stream.env].append(float(mask_iou(found, stream.env.mask()).mean()))
        return [Episode(s.total, s.success, ious[s.env], s.env.notes) for s in driver.streams]

    def close(self) -> None:
        while self._drivers:
            self._drivers.popitem()[1].close()

    @torch.no_grad()
    def _act_with(self, parts: Parts, windows: Frames, *state: States) -> np.ndarray:
        assert isinstance(self.policy, PixelPolicy)
        given = torch.from_numpy(parts[:, -self.policy.perception.stack :])
        views, _ = self.policy.look(windows, given.to(self.policy.device))
        return self.policy.actor(views, *self.policy.tensors(*state)).cpu().numpy()


def score_scenes(
    player: Player, scenes: Sequence[str], episodes: int, workers: int, skip: bool = False
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each scene's scores, as soon as they are known. It starts no more workers than fit.

    With `skip`, a scene that proves unavailable while it is played is left out.
    """
    left = list(scenes)
    while left:
        try:
            for scores in _in_order(player, list(left), episodes, workers):
                yield left.pop(0), scores
        except SceneUnavailable as error:
            if not skip:
                raise
            log.warning("Skipping %s. %s", left.pop(0), error)


def _in_order(
    player: Player, scenes: list[str], episodes: int, workers: int
) -> Iterator[dict[str, Any]]:
    numbers = range(1, episodes + 1)
    jobs = [(scene, numbers[i : i + GROUP]) for scene in scenes for i in range(0, episodes, GROUP)]
    workers = min(workers, len(jobs), int(resources.available_memory() // WORKER_MEMORY))
    with (
        progress("evaluation", len(scenes) * episodes, "episodes") as bar,
        closing(_play_all(player, jobs, workers)) as results,
    ):
        played: list[Episode] = []
        for group in results:
            played += group
            bar.update(len(group))
            if len(played) == episodes:
                yield _scores(played)
                played = []


def _play_all(
    player: Player, jobs: list[tuple[str, range]], workers: int
) -> Generator[list[Episode], None, None]:
    if workers <= 1 or not player.fits_workers():
        with closing(player), cpu_threads(1):
            yield from (player.play(*job) for job in jobs)
        return
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()

    def play(job: tuple[str, range]) -> list[Episode]:
        worker = idle.get()
        try:
            return worker.call("play", *job)
        finally:
            idle.put(worker)

    with ExitStack() as stack:
        waiters = ThreadPoolExecutor(workers)
        stack.callback(waiters.shutdown, cancel_futures=True)  # runs after the workers have ended
        for _ in range(workers):
            idle.put(stack.enter_context(Worker(player)))
        yield from waiters.map(play, jobs)


def _scores(episodes: list[Episode]) -> dict[str, Any]:
    returns = [episode.total for episode in episodes]
    ious = [iou for episode in episodes for iou in episode.ious]
    return {
        "mean": float(np.mean(returns)),
        "std": float(np.std(returns)),
        "returns": returns,
        "success": success_share([episode.success for episode in episodes]),
        "mask_iou": float(np.mean(ious)) if ious else None,
        "notes": list(episodes[0].notes),
    }
