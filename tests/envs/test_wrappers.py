import gymnasium as gym
import numpy as np
import pytest
from env_samples import Square
from gymnasium.utils.env_checker import check_env

from tstm.core.errors import UserError
from tstm.envs.tasks import make_env
from tstm.envs.wrappers import MaskObservation


class RedSegmenter:
    window, size = 3, 16

    def segment(self, windows):
        self.seen = windows
        return windows[:, -1, ..., 0] > 127


def test_frames_keep_their_size_and_windows_never_span_episodes():
    def columns():
        return [int(frame[3, :, 0].argmax()) for frame in segmenter.seen[0]]

    segmenter, inner = RedSegmenter(), Square()
    env = MaskObservation(inner, segmenter)
    env.reset()
    frame, *_ = env.step([0])
    assert columns() == [0, 0, 2]
    assert (frame[~inner.mask] == 0).all()
    assert (frame[inner.mask] == (255, 102, 0)).all(-1).mean() > 0.9
    env.step([0])
    assert columns() == [0, 2, 4]
    env.reset()
    assert columns() == [0, 0, 0]


def test_other_observations_are_refused():
    with pytest.raises(UserError, match=r"uint8 \[H, W, 3\].*make_env"):
        MaskObservation(gym.make("Pendulum-v1"), RedSegmenter())


@pytest.mark.filterwarnings("ignore:.*(not having a spec|different from the unwrapped)")
@pytest.mark.parametrize(
    "make",
    [
        lambda: make_env("reach", masks=True, cheap_render=True),
        lambda: make_env("cartpole_swingup", size=32),
        lambda: make_env("InvertedPendulum-v5", masks=True),
        lambda: MaskObservation(make_env("Pendulum-v1"), RedSegmenter()),
    ],
)
def test_gymnasiums_checker_accepts_it(make):
    env = make()
    check_env(env)
    assert env.reset()[0] in env.observation_space
    env.close()


def test_make_env_puts_each_frames_mask_in_the_info():
    env = make_env(Square, masks=True, size=16, episode_steps=9)
    for frame, *_, info in (env.reset(), env.step([0])):
        np.testing.assert_array_equal(info["mask"], frame[..., 0] == 255)


def test_stable_baselines_trains_through_the_wrapper():
    from stable_baselines3 import SAC

    env = MaskObservation(make_env(Square, size=40, episode_steps=5), RedSegmenter())
    small = {"net_arch": [8], "features_extractor_kwargs": {"features_dim": 8}}
    learner = SAC(
        "CnnPolicy",
        env,
        buffer_size=20,
        learning_starts=8,
        batch_size=4,
        policy_kwargs=small,
        seed=0,
    )
    before = learner.actor.mu.bias.detach().clone()
    learner.learn(12)
    assert (learner.actor.mu.bias != before).all()
    stored = learner.replay_buffer.observations[:12]
    assert 0 < stored.any(2).mean() < 0.06  # the square alone
