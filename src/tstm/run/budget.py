"""Compare what a run will need with what the machine has, before its first step."""

from dataclasses import dataclass
from math import prod

import torch

from tstm.core import resources
from tstm.core.errors import UserError
from tstm.core.resources import format_bytes
from tstm.core.workers import WORKER_MEMORY
from tstm.rl.feeds import make_feed
from tstm.rl.loop import KEPT_REPLAY
from tstm.rl.replay import row_bytes, row_layout
from tstm.run.job import Job, TaskJob
from tstm.run.policy_file import build_learner, build_perception
from tstm.run.rl_stage import loop_of, replay_rows
from tstm.segment.fit import CPU_PASS
from tstm.segment.network import SegmenterNetwork
from tstm.segment.store import build_segmenter

BYTES_PER_WEIGHT = 24
"""The weight, its gradient, two moments, and their copies while a snapshot is written."""
BYTES_PER_ACTIVATION = {"paper": 50, "compact": 8, "unet": 8}
"""For each pixel of a window and channel of the first level."""


@dataclass(frozen=True)
class Budget:
    """Estimates, in bytes."""

    replay: float
    labels: float
    update: float
    round: float
    """What is held of each step until its round has ended."""
    networks: float
    workers: float
    replay_on_disk: bool = False

    @property
    def resident_replay(self) -> float:
        return 0 if self.replay_on_disk else self.replay

    @property
    def memory(self) -> float:
        # Labels are held about four times over while they are saved, and RL needs none of them.
        rl = self.resident_replay + self.update + self.round
        return max(rl, 4 * self.labels) + self.networks + self.workers

    @property
    def kept(self) -> float:
        """On disk, once the run has finished."""
        return min(self.replay, KEPT_REPLAY) + 2 * self.labels + 2 * self.networks + 20e6

    @property
    def disk(self) -> float:
        copies = 1 + self.replay_on_disk  # the snapshots', and the one that is sampled
        return copies * self.replay + self.kept


def check_segmenter_fits(job: Job) -> None:
    """Its training holds the activations of a few windows for each thread, whatever the batch."""
    recipe, models = job.recipe, job.recipe.segmenter.trained
    windows = min(max(model.batch for model in models), CPU_PASS * job.threads)
    a_pixel = max(BYTES_PER_ACTIVATION[model.architecture] * model.channels[0] for model in models)
    needed = windows * recipe.window * recipe.env.size**2 * a_pixel
    if job.device.type == "cpu" and needed > (available := resources.available_memory()):
        raise UserError(
            f"Training the segmenter needs about {format_bytes(needed)} of memory, and "
            f"{format_bytes(available)} is available. Lower --env.size, --window or --threads."
        )


def estimate(job: TaskJob, with_rl: bool = True) -> Budget:
    recipe, needs, size = job.recipe, job.recipe.needs, job.recipe.env.size
    segmenter, parts = None, range(min(recipe.segmenter.parts, 1))  # one part has the largest view
    if needs.segmenter:
        segmenter = build_segmenter(recipe.segmenter.student, recipe.window, size, parts=parts)
    perception = build_perception(recipe, job.facts, segmenter)
    feed, rows = make_feed(perception, needs.second_view, job.images), replay_rows(job)
    loop = loop_of(job)
    if with_rl and loop.envs == 1 and not job.run.record_file.exists():
        feed.check(loop.round)
    layout = row_layout(feed, len(job.facts.action_low))
    frames = 0
    if needs.segmenter or needs.labels:
        for source in (recipe.labels, recipe.refine) if recipe.refine.at else (recipe.labels,):
            steps = min(source.episode_steps or job.facts.episode_steps, job.facts.episode_steps)
            frames += source.episodes * steps
    large = recipe.networks.trunk == "paper"
    on_cpu = job.device.type == "cpu"
    pixels = recipe.env.camera_count * size**2
    episode = job.facts.episode_steps
    a_round = min(loop.envs * episode if loop.envs > 1 else min(loop.round, episode), recipe.steps)
    a_step = (3 + 4 * perception.stack * perception.masked) * pixels + 4 * prod(perception.shape)
    return Budget(
        replay=with_rl * rows * row_bytes(layout),
        labels=frames * pixels * 4,
        update=with_rl * on_cpu * recipe.sac.batch * pixels * (1500 if large else 100),
        round=with_rl * a_round * a_step,
        networks=10e6 + (BYTES_PER_WEIGHT * _count_weights(job, segmenter) if with_rl else 0),
        workers=WORKER_MEMORY * (job.threads > 1),
        replay_on_disk=recipe.replay.on_disk,
    )


def _count_weights(job: TaskJob, segmenter: SegmenterNetwork | None) -> int:
    """Build the learner without storage. Settings that it refuses are so refused before stage 1."""
    try:
        with torch.device("meta") as meta:
            learner, _ = build_learner(job.recipe, job.facts, segmenter, job.images, meta)
    except (RuntimeError, TypeError):  # a user's method may need real tensors
        return 0
    modules = [part for part in learner.parts.values() if isinstance(part, torch.nn.Module)]
    return sum(weight.numel() for weight in torch.nn.ModuleList(modules).parameters())


def check_budget(job: TaskJob, with_rl: bool = True) -> None:
    budget = estimate(job, with_rl)
    stored = [
        (budget.replay, "the replay", "--replay.capacity"),
        (budget.labels, "the labels", "--labels.episodes"),
        (budget.networks, "the networks", "--networks.hidden"),
    ]
    if budget.memory > (available := resources.available_memory()):
        replay = budget.resident_replay, "the replay", "--replay.capacity, or set --replay.on-disk"
        played = budget.round, "a round of steps", "--loop.envs or --loop.round"
        fix = _largest([replay, *stored[1:], played, (budget.update, "an update", "--sac.batch")])
        raise UserError(
            f"This run needs about {format_bytes(budget.memory)} of memory, and "
            f"{format_bytes(available)} is available. {fix}."
        )
    written = sum(path.stat().st_size for path in job.run.path.rglob("*.safetensors"))
    if budget.disk - written > (free := resources.free_disk(job.run.path)):
        raise UserError(
            f"This run needs about {format_bytes(budget.disk - written)} more on the disk of "
            f"{job.run.path}, and {format_bytes(free)} is free. {_largest(stored)}, "
            "or choose another --out."
        )
    if job.recipe.needs.segmenter:
        check_segmenter_fits(job)


def _largest(parts: list[tuple[float, str, str]]) -> str:
    size, name, flag = max(parts)
    return f"The largest part is {name}, with {format_bytes(size)}: lower {flag}"
