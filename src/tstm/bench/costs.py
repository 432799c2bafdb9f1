"""What has no baseline to stand beside: the replay, and each method's speed."""

import math
import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import torch

from tstm.bench.options import Options
from tstm.bench.timing import Time, median, timed
from tstm.bench.twins import Subject
from tstm.envs.driver import Driver
from tstm.envs.tasks import Task
from tstm.recipes.resolve import all_settings, applies_to
from tstm.report.published import published_figure
from tstm.rl.feeds import Rows
from tstm.rl.gpu_modes import accelerated_update
from tstm.rl.replay import row_bytes, row_layout

SAMPLES = 5
"""Batches in one timing of the replay."""
STEPS = 10
"""Agent steps in one timing of acting."""
H1_TRAINING_STEPS = 500_000
H1_EVALUATION_STEPS = 1_125_000
"""The hours of Table H1 are these steps over its speeds: 50 times 3 scenes of 30 episodes."""
H1_COLUMNS = {
    "training_fps": "training_speed",
    "training_hours": "training_time",
    "inference_fps": "inference_speed",
    "inference_hours": "inference_time",
}


def replay_figures(subject: Subject, rows: Rows, frames: int, repeats: int) -> dict[str, Any]:
    """Bytes a frame, and the time to sample at one size, at ten times that, and from disk."""
    _, setup = subject.learner()
    layout, copies = row_layout(setup.feed, setup.actions), math.ceil(frames / len(rows["age"]))
    with tempfile.TemporaryDirectory() as folder:
        replays = {
            "small": subject.replay(setup, rows, copies),
            "large": subject.replay(setup, rows, 10 * copies),
            "disk": subject.replay(setup, rows, copies, Path(folder)),
        }
        samples: dict[str, list[Time]] = {name: [] for name in replays}
        for _ in range(1 + 3 * repeats):
            for name, replay in replays.items():
                sample = partial(replay.sample, setup.sac.batch, setup.random)
                samples[name].append(timed(sample, setup.device, SAMPLES))
    sizes = {f"{part}_bytes": row_bytes({name: layout[name]}) for part, name in _PICTURES.items()}
    result: dict[str, Any] = sizes | {"step_bytes": row_bytes(layout) - sum(sizes.values())}
    for name, replay in replays.items():
        wall, cpu = median(samples[name][1:])
        result[name] = {"frames": replay.size, "seconds": wall, "cpu_seconds": cpu}
    return result


_PICTURES = {"frame": "frames", "mask": "masks"}


def method_figures(
    task: Task, method: str, options: Options, device: torch.device
) -> dict[str, Any]:
    """Table H1's columns for one method under the recipe `code`, from the time of its steps.

    An on-policy update costs in proportion to its rollout, so a short one is timed.
    """
    rollouts = [n for n in all_settings() if n.startswith(f"{method}.") and n.endswith(".rollout")]
    shorter = dict.fromkeys(rollouts, 2 * options.batch)
    own = {name: value for name, value in options.settings.items() if applies_to(method, name)}
    subject = Subject.of(task, "code", own | shorter | {"method": method})
    learner, setup = subject.learner(device)
    policy, rollout = learner.policy, subject.recipe.needs.rollout
    rows = subject.experience(2 * STEPS)
    replay = subject.replay(setup, rows, 1 + (rollout or 0) // (2 * STEPS))
    update = partial(accelerated_update(learner, setup), replay)

    with (
        closing(subject.collector(policy, setup)) as collector,
        closing(
            Driver(partial(task.make, "train", subject.recipe.env), 0, policy.window)
        ) as driver,
    ):
        playing_on = (streams for n in count(1) for streams in driver.play([n], policy.act))
        work: list[tuple[Callable[[], object], int]] = [
            (update, 1 if rollout else 2),
            (partial(collector.collect, 1, 0), STEPS),
            (partial(next, playing_on), STEPS),
        ]
        updating, collecting, playing = (
            median([timed(step, device, times) for _ in range(1 + options.repeats)][1:])
            for step, times in work
        )

    share = learner.updates_due(H1_TRAINING_STEPS) / H1_TRAINING_STEPS
    clocks = zip(updating, collecting, playing, strict=True)
    wall, cpu = (_columns(share * learn + collect, act) for learn, collect, act in clocks)
    found = {name: published_figure(task.name, h1, method) for name, h1 in H1_COLUMNS.items()}
    published = {name: figure.mean for name, figure in found.items() if figure}
    return wall | {"by_cpu_time": cpu, "published": published or None}


def _columns(training_step: float, evaluation_step: float) -> dict[str, Any]:
    return {
        "training_fps": 1 / training_step,
        "training_hours": H1_TRAINING_STEPS * training_step / 3600,
        "inference_fps": 1 / evaluation_step,
        "inference_hours": H1_EVALUATION_STEPS * evaluation_step / 3600,
    }
