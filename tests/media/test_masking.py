"""The shape at which a segmenter reads a frame."""

import gymnasium as gym
import numpy as np
import pytest

import tstm
from tstm.media.masking import fitted


def test_footage_keeps_its_trained_shape_and_other_frames_their_aspect_ratio():
    for *frames, size in np.random.default_rng(0).integers(200, [2000] * 4 + [400], (500, 5)):
        footage, other = np.reshape(frames, (2, 2))
        trained = tuple(16 * np.round(footage * min(1, size / footage.prod() ** 0.5) / 16))
        assert fitted(trained, *footage) == trained
        shape = np.array(fitted(trained, *other))
        assert not (shape % 16).any()
        assert ((shape - 8) / other).max() <= ((shape + 8) / other).min()
        assert (shape - 8).prod() <= np.prod(trained) <= (shape + 8).prod()


@pytest.mark.parametrize(("any_size", "shape"), [(True, (64, 32)), (False, (32, 64))])
def test_the_wrapper_stretches_only_for_a_segmenter_of_one_shape(any_size, shape):
    class Camera(gym.Env):
        observation_space = gym.spaces.Box(0, 255, (200, 100, 3), np.uint8)

        def reset(self, seed=None, options=None):
            return np.ones((200, 100, 3), np.uint8), {}

    class Everything:
        window, size, shape = 1, 45, (32, 64)

        def outline(self, windows):
            assert windows.shape[2:4] == shape
            return np.ones((1, *shape), np.uint8), np.ones((1, *shape), np.float32)

    Everything.any_size = any_size
    seen, _ = tstm.MaskObservation(Camera(), Everything()).reset()
    assert seen.shape == (200, 100, 3) and seen.all()
