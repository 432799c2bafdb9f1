"""The product beside the baseline: one update, one action, one evaluation."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from tstm.bench import baseline
from tstm.bench.sides import Side
from tstm.bench.timing import matrix_peak, side_by_side, timed
from tstm.bench.twins import Subject
from tstm.core.workers import Worker
from tstm.rl.feeds import Rows
from tstm.rl.scoring import Player, score_scenes
from tstm.tensors.randomness import CPU

Sides = dict[str, Worker]
SEED = 42


@contextmanager
def both_sides(subject: Subject, rows: Rows, device: torch.device, threads: int) -> Iterator[Sides]:
    with ExitStack() as stack:
        sides = {
            name: stack.enter_context(Worker(Side(subject, rows, name == "tuned", device, threads)))
            for name in ("baseline", "tuned")
        }
        for worker in sides.values():
            worker.start("prepare")
        for worker in sides.values():
            worker.result()
        yield sides


def compare(sides: Sides, work: str, label: str, repeats: int) -> dict[str, Any]:
    """`work` is `update` or `action`. One timing of each side is thrown away as its warm-up."""
    plain, tuned = (partial(_ask, sides[name], work) for name in ("baseline", "tuned"))
    plain(), tuned()
    return side_by_side(label, plain, tuned, repeats)


def update_figures(
    sides: Sides, subject: Subject, rows: Rows, device: torch.device, repeats: int
) -> dict[str, Any]:
    result = compare(sides, "update", f"update ({subject.name})", repeats)
    for name, worker in sides.items():
        result[name] |= _ask(worker, "memory")
    flop, peak, tuned = update_flop(subject, rows), matrix_peak(device), result["tuned"]
    return result | {
        "gflop": flop / 1e9,
        "peak_gflops": 1e-9 / peak.wall,
        "share_of_peak": flop * peak.wall / tuned["seconds"],
        "cpu_share_of_peak": flop * peak.cpu / tuned["cpu_seconds"],
    }


def update_flop(subject: Subject, rows: Rows) -> float:
    """The operations in the product's matrix products and convolutions, by their definitions."""
    with torch.device("meta") as meta:
        learner, setup = copy.deepcopy(subject).learner(meta)
    replay = subject.replay(setup, rows)
    with FlopCounterMode(display=False) as counter:
        learner.update(replay)
        learner.update(replay)
    return counter.get_total_flops() / 2


def evaluation_figures(
    subject: Subject, episodes: int, threads: int, repeats: int
) -> dict[str, Any]:
    """Both play the same episodes on the CPU, from making the environment to the last return.

    The product also starts its workers and scores its masks in that time, as `tstm eval` does.
    """
    learner, _ = subject.learner()
    agent, policy, settings = subject.baseline(learner), learner.policy.eval(), subject.recipe.env
    returns: dict[str, list[float]] = {}

    def play_plainly(count: int = episodes) -> None:
        with closing(subject.task.make("train", settings)) as env:
            returns["baseline"] = baseline.evaluate(agent, env, count, SEED)

    def play(count: int = episodes) -> None:
        player = Player(subject.task, settings, None, SEED, policy, policy.perception.segmenter)
        returns["tuned"] = dict(score_scenes(player, ["train"], count, threads))["train"]["returns"]

    play_plainly(1), play(1)  # type: ignore[func-returns-value]
    clocks = (partial(timed, work, CPU) for work in (play_plainly, play))
    result = side_by_side("evaluations", next(clocks), next(clocks), repeats)
    for name, found in returns.items():
        result[name]["mean_return"] = float(np.mean(found))
    return result | {"episodes": episodes, "episode_steps": subject.facts.episode_steps}


def _ask(worker: Worker, method: str) -> Any:
    worker.start(method)
    return worker.result()
