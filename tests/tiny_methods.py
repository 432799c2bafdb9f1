"""Any method at a size that updates in milliseconds, with a replay of the toy task."""

from typing import NamedTuple

import numpy as np
import torch
import toy

from tstm.core.trees import flatten
from tstm.envs.tasks import find_task
from tstm.labels.source import Recorder
from tstm.media.leaves import DeadLeaves
from tstm.recipes.resolve import applies_to, resolve_recipe
from tstm.rl.collect import Collector
from tstm.rl.learner import Learner, Setup
from tstm.rl.replay import Replay
from tstm.run.job import EnvFacts
from tstm.run.policy_file import build_learner
from tstm.segment.store import build_segmenter

SEGMENTER = {"channels": (4, 4, 4), "epochs": 1, "epoch_batches": 2, "batch": 2}
PPO = {"rollout": 12, "epochs": 2, "batch": 6}
SIZES = {
    "steps": 40,
    "labels": {"episodes": 3, "episode_steps": 4},
    "segmenter": {"teacher": SEGMENTER, "student": SEGMENTER, "validation_windows": 2},
    "networks": {"features": 8, "hidden": 16},
    "sac": {"batch": 4, "updates_per_step": 0.25},
    "loop": {"random_steps": 10, "envs": 2},
    "evaluation": {"episodes": 1, "every": None},
}
OWN = {
    "tstm": {"projector": 8},
    "soda": {"batch": 4, "margin": 2},
    "sgqn": {"decoder": (2, 2, 2)},
    "madi": {"channels": 2},
    "madi_gt": {"channels": 2},
    "ppo": PPO,
    "tstm_ppo": PPO | {"projector": 8},
}


def tiny(method, recipe, changes=None):
    """Settings that shrink `recipe` and leave its kind of update as it is."""
    if recipe in ("paper", "code"):
        view = {"env.size": 48 if method == "soda" else 44}
    else:
        view = {"env.size": 56 if method == "soda" else 52, "view.shrink": 2}
        view |= {"refine": {"episodes": 1, "teacher_epochs": 1, "student_epochs": 1}}
    own = {method: OWN[method]} if method in OWN else {}
    sizes = flatten(SIZES | view | own)
    return {n: value for n, value in sizes.items() if applies_to(method, n)} | (changes or {})


class Rig(NamedTuple):
    learner: Learner
    setup: Setup
    replay: Replay


def rig(method, changes=None, recipe="paper", device="cpu"):
    """A new learner, and 25 steps of its own exploring. A segmenter is untrained."""
    settings = resolve_recipe(toy.TASK, recipe, tiny(method, recipe, changes) | {"method": method})
    needs, images = settings.needs, DeadLeaves()
    env = find_task(toy.TASK).make("train", settings.env)
    segmenter = clips = None
    if needs.segmenter:
        segmenter = build_segmenter(settings.segmenter.student, settings.window, settings.env.size)
        segmenter.eval().requires_grad_(False)
        frame = torch.tensor(env.reset(seed=0)[0]).movedim(-1, 0).float()
        logits = segmenter(frame.expand(1, settings.window, -1, -1, -1))
        decode, level = segmenter.decode, (logits.amin() + logits.amax()) / 2
        segmenter.decode = lambda *maps: decode(*maps) - level  # so that it keeps part of a frame
    if needs.labels:
        clips = Recorder("", lambda: env, 0, 1, 1).record("", 2, 3, true_masks=True)
    facts = EnvFacts([-1, -1], [1, 1], 1, toy.STEPS, True)
    learner, setup = build_learner(settings, facts, segmenter, images, torch.device(device), clips)
    replay = Replay(setup.feed, 2, 100, setup.device)
    collector = Collector(lambda: env, learner.policy, setup.feed, 0)
    for steps in (10, 10, 5):
        replay.add(collector.collect(steps, 0 if needs.rollout else steps)[0].rows)
    return Rig(learner, setup, replay)


class Flat:
    """Pictures of one grey level, which use up no random numbers."""

    def __init__(self, level):
        self.level = level

    def draw(self, rng, count, side):
        return np.full((count, side, side, 3), self.level, np.uint8)


def with_images(built, images):
    object.__setattr__(built.setup.feed, "images", images)
    return built


def weights(module):
    return torch.cat([weight.detach().flatten() for weight in module.parameters()])


def spy(owner, name):
    """Record the arguments and the result of each call of a method."""
    calls, original = [], getattr(owner, name)

    def recording(*arguments):
        calls.append((*arguments, original(*arguments)))
        return calls[-1][-1]

    setattr(owner, name, recording)
    return calls
