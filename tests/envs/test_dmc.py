import numpy as np
import pytest
import torch
from env_samples import numbered_videos

from tstm.core.types import mask_iou
from tstm.envs.base import EnvSettings, start_seed
from tstm.envs.render.gl import ensure_gl
from tstm.envs.tasks import find_task, make_env

CHEAP = EnvSettings(cheap_render=True)


def stock(domain, task, seed):
    """The suite's own environment, at the start of our episode 1."""
    ensure_gl()
    suite = pytest.importorskip("dm_control.suite")
    env = suite.load(domain, task, task_kwargs={"random": start_seed(seed, 1)})
    env.reset()
    return env


def error(ours, theirs):
    return np.abs(ours.astype(int) - theirs)


@pytest.mark.parametrize(
    ("domain", "name", "repeat", "steps", "parts"),
    [
        (
            "walker",
            "walk",
            4,
            250,
            "torso right_thigh right_leg right_foot left_thigh left_leg left_foot",
        ),
        (
            "ball_in_cup",
            "catch",
            4,
            250,
            "ball string cup " + " ".join(f"cup_part_{i}" for i in range(5)),
        ),
        (
            "finger",
            "spin",
            2,
            500,
            "proximal proximal_decoration distal fingertip cap1 cap2 spinner_decoration",
        ),
        ("cartpole", "swingup", 8, 125, "cart pole_1"),
    ],
)
def test_rewards_pixels_and_masks_are_the_suites_own(domain, name, repeat, steps, parts):
    task, theirs = find_task(f"{domain}_{name}"), stock(domain, name, seed=3)
    ours, cheap = task.make("train", CHEAP), task.make("train", CHEAP, training=True)
    assert (ours.action_repeat, ours.episode_steps) == (repeat, steps)
    ours.reset(seed=3)
    cheap.reset(seed=3)
    for action in np.random.default_rng(0).uniform(-1.5, 1.5, (2, *ours.action_space.shape)):
        expected = sum(theirs.step(action.clip(-1, 1)).reward for _ in range(repeat))
        frame, reward, *_ = ours.step(action)
        cheap_frame, cheap_reward, *_ = cheap.step(action)
        assert reward == cheap_reward == pytest.approx(expected)
        # All three renderers take turns, and evaluation ignores cheap_render.
        assert error(frame, theirs.physics.render(84, 84, 0)).mean() < 0.01

    ids = theirs.physics.render(84, 84, 0, segmentation=True).reshape(-1, 2).tolist()
    named = [i >= 0 and theirs.physics.model.id2name(i, kind) in parts.split() for i, kind in ids]
    assert (ours.mask().ravel() == named).all()
    assert mask_iou(cheap.mask(), ours.mask()) > 0.88
    assert 0 < error(cheap_frame, frame).mean() < 8


def test_cheap_frames_keep_the_shade_that_a_body_casts_on_itself():
    full, cheap = make_env("cheetah_run"), make_env("cheetah_run", cheap_render=True)
    frame, coarse = full.reset(seed=0)[0], cheap.reset(seed=0)[0]
    body = full.mask() & cheap.mask()
    too_light = (coarse.astype(int) - frame).max(-1)[body] > 25
    assert too_light.mean() < 0.03


def rebuilt(edits):
    """Cartpole compiled afresh from edited shared assets, as the benchmark does it."""
    start = stock("cartpole", "swingup", seed=5).physics.data.qpos.copy()
    from dm_control.suite import cartpole

    model, assets = cartpole.get_model_and_assets()
    assets = dict(assets)
    for old, new in edits.items():
        (name,) = (name for name in assets if old.encode() in assets[name])
        assets[name] = assets[name].replace(old.encode(), new.encode())
    physics = cartpole.Physics.from_xml_string(model, assets)
    with physics.reset_context():
        physics.data.qpos[:] = start
    return physics.render(84, 84, 0)


def test_repainting_gives_the_pixels_of_a_rebuilt_model(tmp_path):
    keys = ("skybox_rgb", "grid_rgb1", "grid_rgb2", "self_rgb")
    random = np.random.default_rng(0)
    listed = [{key: random.uniform(size=3) for key in keys} for _ in range(100)]
    torch.save(listed, tmp_path / "color_hard.pt")
    env = make_env("cartpole_swingup", "color_hard", data=tmp_path)
    env.reset(seed=9)
    drawn = listed[np.random.RandomState(5).randint(100)]
    sky, grid1, grid2, body = (" ".join(map(str, drawn[key])) for key in keys)
    expected = rebuilt(
        {
            'rgb1=".4 .6 .8"': f'rgb1="{sky}"',
            'rgb1=".1 .2 .3" rgb2=".2 .3 .4"': f'rgb1="{grid1}" rgb2="{grid2}"',
            '"self" rgba=".7 .5 .3': f'"self" rgba="{body}',
        }
    )
    assert error(env.reset(seed=5)[0], expected).mean() < 0.01
    assert "regenerated" not in "".join(env.notes)


@pytest.mark.parametrize(("scene", "keyed"), [("video_easy", 0.65), ("video_hard", 0.98)])
def test_videos_fill_the_published_share_of_the_frame(tmp_path, scene, keyed):
    env = make_env("cartpole_swingup", scene, data=numbered_videos(tmp_path, (0, 2)))
    env.reset(seed=0)
    frame = env.step([0])[0]
    video = (frame == (200, 2, 10)).all(-1)
    assert video.mean() == pytest.approx(keyed, abs=0.02)
    assert video[env.mask()].mean() < 0.1
    assert "partial set" in env.notes[0]


@pytest.mark.parametrize(("name", "scene"), [("finger_spin", "color_easy"), ("reach", "test1")])
def test_an_episode_depends_on_its_seed_and_number_alone(tmp_path, name, scene):
    def play(**reset):
        first, _ = env.reset(**reset)
        frame, reward, *_ = env.step([0.5, -0.5])
        return first.tobytes(), frame.tobytes(), reward

    env = make_env(name, scene, data=tmp_path, size=32)
    second = play(seed=7, options={"episode": 2})
    assert play(seed=8, options={"episode": 2}) != second
    assert play(seed=7) != second
    assert play() == second


def test_the_time_limit_truncates_after_1000_control_steps():
    env = make_env("cartpole_balance", size=16, action_repeat=300, cheap_render=True)
    env.reset(seed=0)
    assert [env.step([0])[2:4] for _ in range(4)] == [(False, False)] * 3 + [(False, True)]
    assert env.episode_steps == 4


@pytest.mark.parametrize("name", ["quadruped_walk", "dog_fetch"])
def test_the_camera_shows_the_agent(name):
    pytest.importorskip("dm_control")
    with find_task(name).make("train", CHEAP) as env:
        env.reset(seed=0)
        assert env.mask().mean() > 0.03
