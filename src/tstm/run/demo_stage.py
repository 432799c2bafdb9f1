"""The stage that reads or plays a run's demonstrations, once, and keeps them."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from tstm.core import resources
from tstm.core.console import log, progress
from tstm.core.errors import UserError
from tstm.core.resources import format_bytes
from tstm.envs.base import PixelEnv
from tstm.envs.demos import EXPERT, Demonstration, demonstrate, source_and_count
from tstm.envs.minari_set import MinariSet
from tstm.run.stage import Summary
from tstm.tensors.checkpoint import load_checkpoint, save_checkpoint

if TYPE_CHECKING:
    from tstm.run.job import TaskJob

EPISODES = "episodes.safetensors"
BYTES_PER_PIXEL = 16
"""Colours and a part number, held about four times over while they are saved."""


class _Source(NamedTuple):
    episodes: int
    steps: int
    episode: Callable[[int], Demonstration]


def check_demos(job: "TaskJob") -> None:
    """Refuse those that do not fit, before anything is written."""
    if job.recipe.demos is None or job.run.stage_summary("demos") is not None:
        return
    with closing(job.make_env()) as env:
        source = _source(job, env)
        needed = source.steps * env.cameras * env.size**2 * BYTES_PER_PIXEL
        if needed > (available := resources.available_memory()):
            raise UserError(
                f"{source.episodes} demonstrations need about {format_bytes(needed)} of memory, "
                f"and {format_bytes(available)} is available. Take fewer, with --demos NAME:N."
            )
        source.episode(0)


def gather(job: "TaskJob", folder: Path) -> Summary:
    with closing(job.make_env()) as env:
        source, demos = _source(job, env), []
        with progress("demonstrations", source.episodes, "episodes") as bar:
            for number in range(source.episodes):
                demos.append(source.episode(number))
                bar.update()
    packed = [{n: torch.tensor(v) for n, v in vars(d).items() if v is not None} for d in demos]
    save_checkpoint(folder / EPISODES, {"episodes": packed})
    mean = float(np.mean([demo.rewards.sum() for demo in demos]))
    log.info("The %d demonstrations have a mean return of %.4g.", len(demos), mean)
    steps = sum(len(demo.actions) for demo in demos)
    return {"episodes": len(demos), "steps": steps, "return": mean}


def demos_of(job: "TaskJob") -> list[Demonstration]:
    if job.recipe.demos is None:
        return []
    folder = job.run.path / "demos"
    state = load_checkpoint(folder / EPISODES, f"Delete {folder} and run again to read them anew.")
    return [
        Demonstration(**{n: v.numpy() if v.dim() else v.item() for n, v in episode.items()})
        for episode in state["episodes"]
    ]


def _source(job: "TaskJob", env: PixelEnv) -> _Source:
    (name, count), expert = source_and_count(job.recipe.demos or ""), job.task.controller
    if name != EXPERT:
        found = MinariSet(name, count, env, job.name)
        return _Source(found.count, found.steps, found.episode)
    if expert is None:
        raise UserError(f"{job.name} has no expert. Give --demos a Minari data set.")
    assert count is not None

    def episode(number: int) -> Demonstration:
        return demonstrate(env, job.seed("demonstrations"), number + 1, lambda _: expert(env))

    return _Source(count, count * env.episode_steps, episode)
