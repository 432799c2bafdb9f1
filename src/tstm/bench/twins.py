"""The product's learner and the plain baseline, with the same weights and the same experience."""

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from tstm.augment.basic import to_channels_first
from tstm.bench.baseline import Baseline, Transitions
from tstm.core.types import Clip
from tstm.envs.tasks import Task
from tstm.labels.source import Recorder
from tstm.media.leaves import DeadLeaves
from tstm.methods.tstm import Tstm
from tstm.policy.acting import PixelPolicy
from tstm.recipes.resolve import resolve_recipe
from tstm.recipes.tree import Recipe
from tstm.rl.collect import Collector
from tstm.rl.feeds import Rows
from tstm.rl.learner import Learner, Setup
from tstm.rl.replay import Replay
from tstm.run.job import EnvFacts
from tstm.run.policy_file import build_learner
from tstm.segment.network import SegmenterNetwork
from tstm.segment.store import build_segmenter
from tstm.tensors.randomness import CPU

CLIP_STEPS = 10


@dataclass(frozen=True)
class Subject:
    """A recipe on a task, with all that its learner needs in place of a trained stage 1."""

    task: Task
    name: str
    recipe: Recipe
    facts: EnvFacts
    student: SegmenterNetwork | None
    clips: list[Clip]

    @classmethod
    def of(cls, task: Task, name: str, settings: dict[str, Any]) -> Self:
        recipe = resolve_recipe(task.name, name, settings)
        env = task.make("train", recipe.env, training=True)
        recorder = Recorder(task.name, lambda: env, 0, recipe.window, hold=1)
        facts, clips = (
            EnvFacts.of(env),
            recorder.record("", 1, CLIP_STEPS, true_masks=recipe.needs.labels),
        )
        student = _stand_in_student(recipe, clips[0]) if recipe.needs.segmenter else None
        return cls(task, name, recipe, facts, student, clips)

    def learner(self, device: torch.device = CPU) -> tuple[Learner, Setup]:
        return build_learner(
            self.recipe, self.facts, self.student, DeadLeaves(), device, self.clips
        )

    def baseline(self, learner: Learner) -> Baseline:
        assert isinstance(learner, Tstm)
        actions = len(self.facts.action_low)
        baseline = Baseline(self.name, actions, self.recipe.window, self.recipe.env.size)
        with torch.no_grad():
            for name, (plain, tuned) in counterparts(baseline, learner).items():
                plain.copy_(in_plain_order(name, tuned))
        return baseline.to(learner.setup.device)

    def collector(self, policy: PixelPolicy, setup: Setup) -> Collector:
        make_env = partial(self.task.make, "train", self.recipe.env, training=True)
        return Collector(make_env, policy, setup.feed, 0)

    def experience(self, steps: int) -> Rows:
        """The rows of this many steps of random actions."""
        parts, (learner, setup) = [], self.learner()
        with closing(self.collector(learner.policy, setup)) as collector:
            while steps:
                parts.append(collector.collect(steps, steps)[0].rows)
                steps -= int((parts[-1]["age"] > 0).sum())
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def replay(self, setup: Setup, rows: Rows, copies: int = 1, disk: Path | None = None) -> Replay:
        """A replay that these rows, repeated, fill."""
        replay = Replay(setup.feed, setup.actions, copies * len(rows["age"]), setup.device, disk)
        for _ in range(copies):
            replay.add(rows)
        return replay


@torch.no_grad()
def _stand_in_student(recipe: Recipe, clip: Clip) -> SegmenterNetwork:
    """An untrained student whose masks keep half of a frame. A trained one keeps less, which
    makes the product's first convolution faster and changes nothing else."""
    student = build_segmenter(recipe.segmenter.student, recipe.window, recipe.env.size)
    student.eval().requires_grad_(False)
    for weight in student.parameters():
        if weight.dim() == 4:
            weight.mul_(6**0.5)  # He's scale, at which the picture reaches the logits
    logits = student(to_channels_first(torch.from_numpy(clip.frames[None, : recipe.window])))
    student.get_parameter("head.bias").sub_(logits.median())
    return student


def stacked_transitions(rows: Rows, window: int) -> Transitions:
    """Every step of `rows`, in order, as a plain replay holds it."""
    steps, frames = [], []
    for row, frame in enumerate(rows["frames"]):
        if rows["age"][row] == 0:
            frames = window * [frame]
            continue
        before, frames = np.concatenate(frames), [*frames[1:], frame]
        outcome = rows["reward"][row], np.concatenate(frames), not rows["terminated"][row]
        steps.append((before, rows["action"][row], *outcome))
    return Transitions(*map(np.stack, zip(*steps, strict=True)))


def counterparts(baseline: Baseline, learner: Tstm) -> dict[str, tuple[Tensor, Tensor]]:
    """Each parameter of the baseline, by name, with the learner's."""
    sac, student = learner.sac, learner.setup.perception.segmenter
    assert student is not None
    layers = ["down1", "down2", "down3", "lstms", "up1", "up2", "head"]
    ours = {
        "student": nn.ModuleList(map(student.get_submodule, layers)),
        "actor": sac.actor,
        "critic": sac.critic,
        "target": sac.target_critic,
        "projector": learner.projector,
    }
    pairs: dict[str, tuple[Tensor, Tensor]] = {"log_alpha": (baseline.log_alpha, sac.log_alpha)}
    for part, module in ours.items():
        named = baseline.get_submodule(part).named_parameters(part)
        pairs |= {n: (a, b) for (n, a), b in zip(named, module.parameters(), strict=True)}
    return pairs


def in_plain_order(name: str, tensor: Tensor) -> Tensor:
    """A parameter of the learner, or its gradient, as the baseline lays it out."""
    if name.endswith("projection.0.weight"):  # the product flattens its maps with channels last
        return tensor.unflatten(1, (-1, 32)).transpose(1, 2).flatten(1)
    return tensor
