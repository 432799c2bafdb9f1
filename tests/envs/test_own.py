import gc

import gymnasium as gym
import numpy as np
import pytest
from env_samples import Square, numbered_videos
from gymnasium.spaces import Box, Dict, Discrete

from tstm.core.errors import UserError
from tstm.envs.base import EnvSettings, start_seed
from tstm.envs.render.gl import ensure_gl
from tstm.envs.tasks import find_task, make_env

RGB = Box(0, 255, (32, 64, 3), np.uint8)
STATE = Box(-1, 1, (3,))


def adapt(*args, settings=None, **kwargs):
    chosen = {"size": 16, "episode_steps": 20} | (settings or {})
    return make_env(lambda: Square(*args, **kwargs), **chosen)


def square_at(step):
    mask = np.zeros((16, 16), bool)
    mask[2:6, 2 * step : 2 * step + 2] = True
    return np.where(mask[..., None], (255, 102, 0), (0, 51, 204)), mask


@pytest.mark.parametrize(
    ("space", "encode", "settings"),
    [
        (RGB, lambda x: x, {}),
        (Box(0, 255, (3, 32, 64), np.uint8), lambda x: x.transpose(2, 0, 1), {}),
        (Box(0, 1, (32, 64, 3)), lambda x: x / 255, {}),
        (Box(-1, 1, (3, 32, 64)), lambda x: x.transpose(2, 0, 1) / 127.5 - 1, {}),
        (Box(0, 65535, (32, 64, 3), np.uint16), lambda x: x * np.uint16(257), {}),
        (Box(0, 255, (32, 64, 4), np.uint8), lambda x: x[..., [0, 1, 2, 0]], {}),
        (RGB, lambda x: x[..., ::-1], {"channel_order": "bgr"}),
        (RGB, lambda x: x.swapaxes(0, 1).copy().swapaxes(0, 1), {}),
        (Dict(state=STATE, eye=RGB), lambda x: {"eye": x}, {}),
        (Dict(a=Dict(eye=RGB), b=RGB), lambda x: {"a": {"eye": x}}, {"image_key": "a.eye"}),
    ],
)
def test_any_layout_gives_the_same_frames_and_they_outlive_the_buffer(space, encode, settings):
    env = adapt(space, encode, settings=settings)
    seen = [(env.reset()[0], env.mask())] + [(env.step([0])[0], env.mask()) for _ in range(3)]
    for step, (frame, mask) in enumerate(seen):
        assert (frame.dtype, mask.dtype) == (np.uint8, bool)
        np.testing.assert_array_equal(frame, square_at(step)[0])
        np.testing.assert_array_equal(mask, square_at(step)[1])


@pytest.mark.parametrize("shape", [(32, 64), (32, 64, 1), (1, 32, 64)])
def test_grey_fills_all_three_channels(shape):
    env = adapt(Box(0, 255, shape, np.uint8), lambda x: x[..., 1].reshape(shape))
    np.testing.assert_array_equal(env.reset()[0], square_at(0)[0][..., [1, 1, 1]])


def test_a_flip_holds_for_frames_and_masks():
    env = adapt(settings={"flip": True})
    np.testing.assert_array_equal(env.reset()[0], square_at(0)[0][::-1])
    np.testing.assert_array_equal(env.mask(), square_at(0)[1][::-1])


def test_actions_cover_each_range_and_never_leave_it():
    inner = Square(actions=Box(np.float32([0.1, -5]), np.float32([0.7, 1])))
    env = make_env(lambda: inner, episode_steps=9)
    env.reset()
    for action in ([-1, 1], [1, -1], [0, 0], [9, -np.inf]):
        env.step(action)
    np.testing.assert_allclose(inner.received, [[0.1, 1], [0.7, -5], [0.4, -2], [0.7, -5]], 1e-6)
    assert all(inner.action_space.contains(action) for action in inner.received)
    for action in ([0], [np.nan, 0]):
        with pytest.raises(UserError, match="2 numbers"):
            env.step(action)


@pytest.mark.parametrize(("limit", "ending"), [(20, (1.0, True, False)), (2, (3.0, False, True))])
def test_repeats_sum_rewards_and_stop_where_the_episode_ends(limit, ending):
    env = adapt(settings={"action_repeat": 3, "episode_steps": limit})
    env.reset()
    steps = [env.step([0])[1:4] for _ in range(min(limit, 3))]
    assert (steps[0], steps[-1]) == ((3.0, False, False), ending)
    with pytest.raises(gym.error.ResetNeeded):
        env.step([0])


class BadMask(Square):
    def look(self):
        return super().look()[0], {"mask": np.ones(4)}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: adapt(actions=Discrete(2)), "Discrete.*continuous"),
        (lambda: adapt(actions=Box(-np.inf, np.inf, (1,))), "unbounded actions"),
        (lambda: make_env(Square), "no time limit. Set episode_steps"),
        (
            lambda: adapt(Dict(left=RGB, right=RGB)),
            "'left' uint8.*'right'.*--env.cameras left,right",
        ),
        (lambda: adapt(Dict(eye=RGB), settings={"image_key": "eyes"}), "Did you mean 'eye'"),
        (lambda: adapt(Box(0, 255, (9, 32, 64), np.uint8)), r"uint8 of shape \(9, 32, 64\)"),
        (lambda: adapt(Box(0, 255, (4, 32, 64), np.uint8)), "stacked grey frames, or RGBA"),
        (lambda: adapt(Box(-np.inf, np.inf, (32, 64, 3))), "black and white are unknown"),
        (lambda: adapt(STATE), 'render_mode="rgb_array"'),
        (lambda: adapt(RGB, lambda x: x[:9]), r"shape \(9, 64, 3\) in place of"),
        (lambda: make_env(BadMask, episode_steps=9), r"shape \(4,\).*\(32, 64\)"),
        (lambda: make_env("Pendulum-v1", masks=True), "no true masks"),
        (lambda: make_env(lambda: None), "not a gymnasium.Env"),
    ],
)
def test_what_cannot_be_read_is_refused_at_the_start(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_pendulums_white_background_is_keyed_out(tmp_path):
    plain = make_env("Pendulum-v1")
    keyed = make_env("Pendulum-v1", "video_hard", data=numbered_videos(tmp_path))
    assert (plain.has_masks, plain.episode_steps, plain.action_high) == (False, 200, [2])
    before, after = plain.reset(seed=0)[0], keyed.reset(seed=0)[0]
    rod, white = before.min(-1) < 200, before.min(-1) == 255
    assert rod.sum() > 50
    assert (after[rod] == before[rod]).all()
    assert (after[white] == (200, 2, 0)).all()


def test_a_busy_background_without_masks_has_no_video_scenes(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, RGB.shape, np.uint8)
    task = find_task(lambda: Square(RGB, lambda _: noise, masks=False))
    advice = task.missing("video_hard", numbered_videos(tmp_path), EnvSettings(episode_steps=9))
    assert "neither masks nor one plain background" in advice


def drawn_by_gymnasium(flip=False):
    ensure_gl()
    env = gym.make("InvertedPendulum-v5", render_mode="rgb_array", width=84, height=84)
    env.reset(seed=start_seed(0, 1))
    env = gym.wrappers.AddRenderObservation(env)
    return gym.wrappers.TransformObservation(env, lambda x: x[::-1] if flip else x, None)


def test_mujoco_envs_keep_gymnasiums_picture_and_gain_masks():
    envs = [make_env(task) for task in ("InvertedPendulum-v5", *[drawn_by_gymnasium] * 2)]
    for env in envs:
        env.reset(seed=4)
    for _ in range(2):  # in turns, which Gymnasium's renderers cannot do unaided
        ours, *theirs = (env.step([0.3])[0].astype(int) for env in envs)
    for frame, env in zip(theirs, envs[1:], strict=True):
        assert np.abs(ours - frame).mean() < 0.2
        cart_and_pole, rail = frame[..., 1] > 70, frame[..., 2] > frame[..., 1] + 20
        assert env.mask()[cart_and_pole].mean() > 0.95
        assert env.mask()[rail].mean() < 0.05
    assert envs[0].mask().sum() == pytest.approx(envs[1].mask().sum(), rel=0.05)


@pytest.mark.parametrize("closed", [True, False])
def test_dropping_one_mujoco_env_leaves_the_pictures_of_another_intact(closed):
    dropped, kept = make_env(drawn_by_gymnasium), make_env(drawn_by_gymnasium)
    if closed:
        dropped.close()
    before, _ = kept.reset(seed=0)
    del dropped
    gc.collect()
    np.testing.assert_array_equal(kept.reset(seed=0)[0], before)


def test_simulator_masks_are_withheld_if_they_do_not_fit_the_frames():
    assert not make_env(lambda: drawn_by_gymnasium(flip=True)).has_masks
    assert make_env(lambda: drawn_by_gymnasium(flip=True), flip=True).has_masks
