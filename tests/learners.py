"""A recipe's learner with a replay of random steps, as training would have set them up."""

import copy
from functools import partial

import torch
import toy
from tiny import OnePicture

from tstm.envs.tasks import find_task
from tstm.recipes.resolve import resolve_recipe
from tstm.rl.collect import Collector
from tstm.rl.replay import Replay
from tstm.run.job import EnvFacts
from tstm.run.policy_file import build_learner
from tstm.segment.network import Seen
from tstm.segment.store import build_segmenter
from tstm.tensors.randomness import CPU


class Filled:
    def __init__(self, name, settings, task, episodes=1, at_once=100, knows_toy=False):
        recipe = resolve_recipe(toy.TASK, name, settings)
        parts = (1, 2) if recipe.segmenter.parts and not knows_toy else ()
        student = build_segmenter(
            recipe.segmenter.student, recipe.window, recipe.env.size, 0, parts
        )
        student.eval().requires_grad_(False)
        if knows_toy:
            student.features = lambda windows: [windows.transpose(0, 1).flatten(0, 1)]
            student.finish = orange
        else:
            student.head.bias.zero_()
        facts = EnvFacts([-1, -1], [1, 1], 1, 10, True, least_reward_scale=0)
        self.learner, self.setup = build_learner(recipe, facts, student, OnePicture((0, 90, 200)))
        make_env = partial(find_task(task).make, "train", recipe.env)
        collector = Collector(make_env, self.learner.policy, self.setup.feed, 0)
        self.replay = Replay(self.setup.feed, 2, 200, CPU)
        while episodes:
            ((rows, _, total, *_),) = collector.collect(at_once, at_once)
            self.replay.add(rows)
            episodes -= total is not None

    def next_rows(self, count):
        """Those that the learner's next batch will start from, in a replay of one episode."""
        return copy.deepcopy(self.setup.random.numpy).integers(0, self.replay.count - 1, count)


def orange(encoded, frames, newest=None, mapped=None):
    pictures = encoded[0].unflatten(0, (frames, -1)).transpose(0, 1)[:, -(newest or frames) :]
    return Seen(torch.where((pictures[:, :, 0] > 200) & (pictures[:, :, 2] < 50), 9.0, -9.0))
