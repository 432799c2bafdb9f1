"""Compare what a run will need with what the machine has, before its first step."""

from dataclasses import dataclass

from tstm.core import resources
from tstm.core.errors import UserError
from tstm.core.resources import format_bytes
from tstm.rl.policy import Perception
from tstm.rl.replay import row_bytes
from tstm.segment.store import build_segmenter
from tstm.workflow.job import Job
from tstm.workflow.rl_stage import replay_plan

WORKER = 600e6
"""Memory of a worker process with torch and a simulator."""


@dataclass(frozen=True)
class Budget:
    """Estimates, in bytes."""

    replay: float
    labels: float
    update: float
    networks: float
    workers: float

    @property
    def memory(self) -> float:
        # Labels are held about four times over while they are saved, and RL needs none of them.
        return max(self.replay + self.update, 4 * self.labels) + self.networks + self.workers

    @property
    def disk(self) -> float:
        return self.replay + 2 * self.labels + 2 * self.networks + 20e6


def estimate(job: Job, with_rl: bool = True) -> Budget:
    recipe, needs, size = job.recipe, job.recipe.needs, job.recipe.env.size
    segmenter = (
        build_segmenter(recipe.segmenter.student, recipe.window, size) if needs.segmenter else None
    )
    perception = Perception(recipe.view, recipe.window, size, segmenter)
    layout, rows = replay_plan(job, perception)
    frames = 0
    if needs.segmenter or needs.labels:
        for source in (recipe.labels, recipe.refine) if recipe.refine.at else (recipe.labels,):
            steps = min(source.episode_steps or job.facts.episode_steps, job.facts.episode_steps)
            frames += source.episodes * steps
    large = recipe.networks.trunk == "paper"
    on_cpu = job.device.type == "cpu"
    return Budget(
        replay=with_rl * rows * row_bytes(layout),
        labels=frames * size**2 * 4,
        update=with_rl * on_cpu * recipe.sac.batch * size**2 * (1500 if large else 100),
        networks=400e6 if large else 10e6,
        workers=WORKER * (job.threads > 1),
    )


def check_budget(job: Job, with_rl: bool = True) -> None:
    budget = estimate(job, with_rl)
    if budget.replay > budget.labels:
        fix = f"The replay takes {format_bytes(budget.replay)}: lower --replay.capacity"
    else:
        fix = f"The labels take {format_bytes(budget.labels)}: lower --labels.episodes"
    if budget.memory > (available := resources.available_memory()):
        raise UserError(
            f"This run needs about {format_bytes(budget.memory)} of memory, and "
            f"{format_bytes(available)} is available. {fix}, or --sac.batch."
        )
    written = sum(path.stat().st_size for path in job.run.path.rglob("*.safetensors"))
    if budget.disk - written > (free := resources.free_disk(job.run.path)):
        raise UserError(
            f"This run needs about {format_bytes(budget.disk - written)} more on the disk of "
            f"{job.run.path}, and {format_bytes(free)} is free. {fix}, or choose another --out."
        )
