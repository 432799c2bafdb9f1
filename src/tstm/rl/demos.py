"""Demonstrations as a replay of their own, which is never overwritten."""

from collections.abc import Sequence

import numpy as np

from tstm.core.types import slide_window, start_window
from tstm.envs.demos import Demonstration
from tstm.policy.acting import PixelPolicy
from tstm.rl.feeds import Feed, Moment
from tstm.rl.replay import Replay
from tstm.tensors.randomness import Randomness


def demo_replay(
    demos: Sequence[Demonstration], policy: PixelPolicy, feed: Feed, random: Randomness
) -> Replay:
    """The rows that a collector would have written, had this policy taken those actions."""
    size = sum(len(demo.frames) for demo in demos)
    replay = Replay(feed, demos[0].actions.shape[1], size, random.device)
    for number, demo in enumerate(demos):
        window, moments = start_window(demo.frames[0], policy.window), []
        for frame in demo.frames:
            window = slide_window(window, frame)
            views, masks = policy.look(window[None])
            moments.append(Moment(frame, views[0], None if masks is None else masks[0]))
        ages = np.arange(len(moments))
        rows = {
            "age": ages,
            "action": np.pad(demo.actions, ((1, 0), (0, 0))),
            "reward": np.pad(demo.rewards, (1, 0)),
            "terminated": (ages == ages[-1]) & demo.terminated,
        }
        rows |= {} if demo.states is None else {"state": demo.states}
        replay.add(rows | feed.write(moments, random, number))
    policy.forget()
    return replay
