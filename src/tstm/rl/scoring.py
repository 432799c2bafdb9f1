"""Score a policy in a task's scenes, on several cores, with the same returns on any number."""

import queue
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from tstm.core import resources
from tstm.core.console import log, progress
from tstm.core.seeds import GlobalGenerators, derive_seed
from tstm.core.types import Policy, Segmenter, mask_iou, slide_window, start_window
from tstm.core.workers import WORKER_MEMORY, Worker
from tstm.envs.base import EnvSettings, PixelEnv, SceneUnavailable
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
    _scene: str = field(default="", init=False)
    _envs: list[PixelEnv] = field(default_factory=list, init=False)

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
        envs = self._environments(scene, len(numbers))
        starts = [
            env.reset(seed=self.seed, options={"episode": n})[0]
            for env, n in zip(envs, numbers, strict=True)
        ]
        windows = [start_window(frame, self.policy.window) for frame in starts]
        truths = [start_window(env.mask(), self.policy.window) for env in envs if self.true_masks]
        totals = [0.0 for _ in envs]
        ious: list[list[float]] = [[] for _ in envs]
        if isinstance(self.policy, PixelPolicy):
            self.policy.forget()
        running, step = list(range(len(envs))), 0
        while running:
            batch = np.stack([windows[i] for i in running])
            if self.segmenter is not None and envs[0].has_masks and step % IOU_EVERY == 0:
                for i, found in zip(running, self.segmenter.segment(batch), strict=True):
                    ious[i].append(float(mask_iou(found, envs[i].mask())))
            if self.true_masks:
                actions = self._act_with(batch, np.stack([truths[i] for i in running]))
            else:
                actions = self.policy.act(batch)
            for i, action in zip(list(running), actions, strict=True):
                frame, reward, terminated, truncated, _ = envs[i].step(action)
                totals[i] += float(reward)
                windows[i] = slide_window(windows[i], frame)
                if self.true_masks:
                    truths[i] = slide_window(truths[i], envs[i].mask())
                if terminated or truncated:
                    running.remove(i)
            step += 1
        return [Episode(*result, envs[0].notes) for result in zip(totals, ious, strict=True)]

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()

    def _environments(self, scene: str, count: int) -> list[PixelEnv]:
        if scene != self._scene:
            self.close()
            self._scene = scene
        while len(self._envs) < count:
            self._envs.append(self.task.make(scene, self.settings, data=self.data))
        return self._envs[:count]

    @torch.no_grad()
    def _act_with(self, windows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        assert isinstance(self.policy, PixelPolicy)
        given = torch.from_numpy(masks[:, -self.policy.perception.stack :]).float()
        views, _ = self.policy.look(windows, given.to(self.policy.device))
        return self.policy.actor(views).cpu().numpy()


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
        "mask_iou": float(np.mean(ious)) if ious else None,
        "notes": list(episodes[0].notes),
    }
