"""DMC-GB2's modes against its definition, carried out plainly in dm_control's own renderer."""

import numpy as np
import pytest
import torch
from env_samples import numbered_videos, write_clip
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from tstm.core.errors import UserError
from tstm.envs.backgrounds import refuse_seen
from tstm.envs.base import start_seed
from tstm.envs.dmc.gb2 import GB2_SCENES, GEOMETRIC, gb2_turn
from tstm.envs.render.gl import ensure_gl
from tstm.envs.scene_data import compare_data, scene_files
from tstm.envs.tasks import choose_scenes, find_task, make_env

BOUNDS = {"walker": (10, -10, 10), "cheetah": (10, -10, 10), "cartpole": (8, -10, 10)}
BOUNDS |= {"finger": (6, -6, 12), "ball_in_cup": (6, -6, 12)}
SCREENS = {
    "walker": 'size="1.86 0.1 1.86" pos="0 1.96 -0.7" euler="-30 0 0"',
    "cheetah": 'size="1.86 0.1 1.86" pos="0 1.6 -0.7"',
    "cartpole": 'size="1.86 0.1 1.86" pos="0 0.5 1.0"',
    "finger": 'size="0.66 0.1 0.66" pos="0 0.5 0.05" euler="-27 0 0"',
}


def defined_turn(scene, domain, seed, episode):
    wide, low, high = np.array(BOUNDS[domain]) / (1.5 if "easy" in scene else 1)
    corners = np.array([(-wide, low), (wide, low), (wide, high), (-wide, high), (-wide, low)])
    edges = (np.linspace(*corners[i : i + 2], 25, endpoint=False) for i in range(4))
    shifts = [point for edge in edges for point in edge]
    limit = 90 if "easy" in scene else 180
    rolls = list(np.linspace(-limit, limit, 100, endpoint=False))
    for listed in (shifts, rolls):
        np.random.RandomState(seed).shuffle(listed)
    shift, roll = shifts[(episode - 1) % 100], rolls[(episode - 1) % 100]
    angles = [*(shift * ("shift" in scene)), roll * ("rotate" in scene)]
    return Rotation.from_euler("YXZ", angles, degrees=True).as_matrix()


@settings(derandomize=True, deadline=None)
@given(
    st.sampled_from(GEOMETRIC),
    st.sampled_from(list(BOUNDS)),
    st.integers(0, 2**32 - 1),
    st.integers(1, 250),
)
def test_each_episodes_turn_is_the_defined_one(scene, domain, seed, episode):
    expected = defined_turn(scene, domain, seed, episode)
    assert gb2_turn(scene, domain, seed, episode).turn == pytest.approx(expected, abs=1e-9)


def stock(domain, task, seed, episode, edit=None):
    ensure_gl()
    suite = pytest.importorskip("dm_control.suite")

    env = suite.load(domain, task, task_kwargs={"random": start_seed(seed, episode)})
    if edit:
        xml, assets = getattr(suite, domain).get_model_and_assets()
        env.physics.reload_from_xml_string(*edit(xml.decode(), dict(assets)))
    env.reset()
    return env


def stepped(ours, theirs, steps):
    action = np.full(ours.action_space.shape, 0.5)
    for _ in range(steps):
        frame, reward, *_ = ours.step(action)
        rewards = [theirs.step(action).reward for _ in range(ours.action_repeat)]
        assert reward == pytest.approx(sum(rewards))
    return frame.astype(int)


def test_frames_and_masks_are_those_of_a_turned_camera():
    scene = "gb2_rotate_shift_hard"
    ours, theirs = make_env("walker_walk", scene), stock("walker", "walk", 42, 3)
    ours.reset(seed=42, options={"episode": 3})
    frame, axes = stepped(ours, theirs, 2), theirs.physics.data.cam_xmat[0]
    axes[:] = (axes.reshape(3, 3) @ defined_turn(scene, "walker", 42, 3)).ravel()
    assert np.abs(frame - theirs.physics.render(84, 84, 0)).mean() < 0.05
    ids = theirs.physics.render(84, 84, 0, segmentation=True)[..., 0]
    assert ours.mask().any() and (ours.mask() != (ids > 0)).sum() <= 1
    assert "for 4 control step(s)" in ours.notes[0]


@pytest.mark.parametrize(
    ("domain", "task", "scene", "follows"),
    [
        ("walker", "walk", "gb2_video_hard", (0, -1.07)),
        ("cheetah", "run", "gb2_video_easy", (-0.05, 0.15)),
        ("cartpole", "swingup", "gb2_color_video_hard", None),
        ("finger", "spin", "gb2_video_hard", None),
    ],
)
def test_the_screen_shows_a_frame_every_two_control_steps(tmp_path, domain, task, scene, follows):
    random, level = np.random.default_rng(0), scene[-4:]
    clips = random.integers(0, 256, (3, 5, 8, 8, 3), np.uint8).repeat(4, 2).repeat(4, 3)
    for number, clip in enumerate(clips):
        write_clip(tmp_path / f"video_{level}/video{number}.mp4", list(clip))
    keys = ("skybox_rgb", "grid_rgb1", "grid_rgb2", "self_rgb")
    colours = [{key: random.uniform(size=3) for key in keys} for _ in range(100)]
    torch.save(colours, tmp_path / f"color_{level}.pt")
    first = np.random.RandomState(7).randint(100)

    def edit(xml, assets):
        sky, one, two, body = (" ".join(map(str, colours[(first + 1) % 100][k])) for k in keys)
        changes = {
            'rgb1=".4 .6 .8"': f'rgb1="{sky}"',
            'rgb1=".1 .2 .3" rgb2=".2 .3 .4"': f'rgb1="{one}" rgb2="{two}"',
            '"self" rgba=".7 .5 .3': f'"self" rgba="{body}',
        }
        for old, new in changes.items() if "color" in scene else ():
            assets = {name: t.replace(old.encode(), new.encode()) for name, t in assets.items()}
        more = (
            '<asset><texture name="v" type="skybox" builtin="flat" width="512" height="512"/>'
            '<material name="v" texture="v" specular="0" shininess="0"/></asset><worldbody>'
            f'<site name="v" type="box" material="v" {SCREENS[domain]}/>'
        )
        return xml.replace("<worldbody>", more), assets

    ours = make_env(f"{domain}_{task}", scene, data=tmp_path)
    theirs = stock(domain, task, 7, 2, edit)
    ours.reset(seed=7)
    ours.reset()
    frame, model, data = stepped(ours, theirs, 3), theirs.physics.model, theirs.physics.data
    picture = clips[(first + 2) % 3, 3 * ours.action_repeat // 2 % 5]
    model.tex_height[2] = model.tex_width[2] = 256
    pixels = np.asarray(Image.fromarray(picture).resize((256, 256))).ravel()
    model.tex_data[model.tex_adr[2] :][: pixels.size] = pixels
    model.material("grid").rgba[3] = scene != "gb2_video_hard"
    if follows:
        data.site("v").xpos[[0, 2]] = data.body("torso").subtree_com[[0, 2]] + follows
    assert np.abs(frame - theirs.physics.render(84, 84, 0)).mean() < 0.05
    assert 0 < ours.mask().mean() < 0.2


def test_the_modes_belong_to_six_tasks_and_to_no_default():
    task = find_task("cheetah_run")
    assert len(GB2_SCENES) == 12 and set(GB2_SCENES) <= set(task.all_scenes) - set(task.scenes)
    with pytest.raises(UserError, match="Unknown scene 'gb2_shift_easy'"):
        make_env("hopper_stand", "gb2_shift_easy")
    with pytest.raises(UserError, match="is for evaluation"):
        task.make("gb2_rotate_easy", training=True)


def test_a_mode_is_known_by_the_files_that_it_plays(tmp_path):
    scene = "gb2_color_video_hard"
    assert "video_hard has none" in find_task("finger_spin").missing(scene, tmp_path)
    videos = scene_files(scene, numbered_videos(tmp_path, (0,)))
    (tmp_path / "color_hard.pt").write_bytes(b"colours")
    both = scene_files(scene, tmp_path)
    assert list(both) == ["video0.mp4", "color_hard.pt"]
    assert compare_data(scene, both, {"conditions": {"data": videos}}) == "more"
    assert scene_files("gb2_rotate_hard", tmp_path) == {}
    with pytest.raises(UserError, match="would be no test"):
        refuse_seen(videos.values(), [scene], tmp_path, tmp_path)


def test_a_pattern_or_a_means_name_stands_for_its_scenes():
    assert choose_scenes(["GB2-*", "gb2_video_easy"], "walker_walk") == list(GB2_SCENES)
    assert choose_scenes(["train", "gb2_geometric"], "cheetah_run") == ["train", *GB2_SCENES[:6]]
    assert choose_scenes(["video_*"], "mine:Env-v0") == ["video_easy", "video_hard"]
    for name in ("gb2_*", "gb2_shift_easy"):
        with pytest.raises(UserError, match=r"task is walker_run\. These have it: .*cheetah_run"):
            choose_scenes([name], "walker_run")
