"""In long episodes, refinement also labels what happens late."""

import gymnasium as gym
import numpy as np
import pytest
import tiny
import toy

import tstm
from tstm.labels.store import load_clips


class Clock(gym.Wrapper):
    """Its first pixel shows the step. With `ends`, it terminates there."""

    def __init__(self, limit, ends=None):
        super().__init__(gym.wrappers.TimeLimit(toy.Toy(), limit))
        self.ends = ends

    def reset(self, **options):
        self.age = 0
        frame, info = self.env.reset(**options)
        return self.stamped(frame), info

    def step(self, action):
        self.age += 1
        frame, reward, _, truncated, info = self.env.step(action)
        return self.stamped(frame), reward, self.age == self.ends, truncated, info

    def stamped(self, frame):
        frame[0, 0, :2] = divmod(self.age, 256)
        return frame


@pytest.mark.parametrize(
    ("limit", "ends", "latest"), [(500, None, (5, 5)), (600, None, (300, 599)), (600, 20, (19, 19))]
)
def test_clips_are_whole_and_spread_over_a_long_episode(tmp_path, limit, ends, latest):
    settings = tiny.SETTINGS | {"env.size": toy.SIZE, "env.episode_steps": limit}
    settings |= {"refine.episodes": 6, "refine.episode_steps": 6}
    options = {"settings": settings, "out": tmp_path, "threads": 1, "evaluate": False}
    tstm.train(lambda: Clock(limit, ends), recipe="smoke", **options)
    clips = load_clips(tmp_path / "refine_labels/clips.safetensors")[-6:]
    ages = np.array([clip.frames[:, 0, 0, :2] @ (256, 1) for clip in clips])
    assert ages.shape == (6, 6) and (np.diff(ages) == 1).all()
    assert latest[0] <= ages.max() <= latest[1]
    assert all((clip.frames[clip.masks] == toy.COLOUR).mean() > 0.9 for clip in clips)
