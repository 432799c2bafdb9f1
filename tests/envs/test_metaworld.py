"""Meta-World against the package itself. Without it, all but the first test are skipped."""

import json
import os
from contextlib import closing

import cv2
import numpy as np
import pytest
import tiny
from env_samples import numbered_videos

from tstm.cli.main import main
from tstm.core.types import mask_iou
from tstm.envs.base import start_seed
from tstm.envs.render.gl import ensure_gl
from tstm.envs.suites.metaworld import SUITE
from tstm.envs.tasks import find_task, make_env

EIGHT = "reach button_press door_open drawer_open window_open plate_slide push pick_place"
AWKWARD = "bin_picking pick_out_of_hole sweep basketball"
NAMES = [task.removeprefix("metaworld_") for task in SUITE.tasks]
SOME = NAMES if os.environ.get("TSTM_TEST_WIDE") else AWKWARD.split()
ARM, HAND, GOAL = 1, 2, 3


def made(name, scene="train", **settings):
    return closing(make_env(f"metaworld_{name}", scene, **settings))


def stock_tasks():
    ensure_gl()
    return pytest.importorskip("metaworld.env_dict").ALL_V3_ENVIRONMENTS


def test_names_scenes_and_published_figures_need_no_package():
    assert len(set(SUITE.tasks)) == 50
    assert find_task("metaworld-door-open").scenes == ("train", "video_hard", "clutter")
    (figures,) = (rival.scores for rival in SUITE.rivals if rival.name == "MWM at 250k frames")
    assert set(figures) == set(SUITE.tasks)
    six = [figures[f"metaworld_{name}"]["train"] for name in EIGHT.split()[:6]]
    assert np.mean(six) == pytest.approx(94, abs=0.5)


def test_the_table_lists_the_whole_suite():
    assert {name.replace("_", "-") + "-v3" for name in NAMES} == set(stock_tasks())


@pytest.mark.parametrize("name", SOME)
def test_a_task_steps_as_the_packages_own_whatever_came_before(name):
    stock = stock_tasks()[name.replace("_", "-") + "-v3"]()
    stock.seeded_rand_vec, stock._set_task_called, stock._freeze_rand_vec = True, True, False
    stock.np_random = np.random.default_rng(start_seed(7, 2))
    actions = np.random.default_rng(0).uniform(-1, 1, (6, 4))
    with made(name, "clutter", size=16) as env:
        env.reset(seed=7)
        for action in actions:
            env.step(-action)
        env.reset()
        np.testing.assert_array_equal(env.state(), stock.reset()[0][:4].astype(np.float32))
        for action in actions:
            first, second = stock.step(action), stock.step(action)
            assert env.step(action)[1] == pytest.approx(first[1] + second[1], rel=1e-9)
            np.testing.assert_array_equal(env.state(), second[0][:4].astype(np.float32))
        assert env.state().dtype == env.expert_action().dtype == np.float32


@pytest.mark.parametrize("name", SOME)
def test_a_mask_keeps_arm_and_objects_upright_and_no_table(name):
    with made(name, cheap_render=True) as env:
        frames, parts = zip(*[(env.reset(seed=s)[0], env.parts()) for s in range(3)], strict=True)
    assert len({frame.tobytes() for frame in frames}) == 3
    assert max((each > GOAL).sum() for each in parts) >= 4
    for each in parts:
        assert 0.02 < (each > 0).mean() < 0.45
        assert np.nonzero(each == ARM)[0].mean() < np.nonzero(each == HAND)[0].mean()
        assert not each[-1, :20].any()


@pytest.mark.parametrize("name", ["reach", "push", "pick_place"])
def test_the_goal_is_drawn_where_it_is_from_the_first_frame(name):
    with made(name, cheap_render=True) as env:
        eye, seen = env._data.camera("tstm"), 0
        for seed in range(8):
            env.reset(seed=seed)
            x, y, z = (env._env._target_pos - eye.xpos) @ eye.xmat.reshape(3, 3)
            expected = 41.5 + np.array([y, -x]) / z * 42 / np.tan(np.radians(21))
            if len(pixels := np.argwhere(env.parts() == GOAL)) >= 5:
                seen += 1
                assert np.abs(pixels.mean(0) - expected).max() < 1
    assert seen >= 7


@pytest.mark.parametrize("name", EIGHT.split())
def test_the_expert_succeeds_and_success_lasts_the_episode(name):
    controller = find_task(f"metaworld_{name}").controller
    with made(name, cheap_render=True, size=16) as env:
        assert env.episode_steps == 250
        assert env.reset(seed=0)[1]["is_success"] is False
        assert any(env.step(controller(env))[4]["is_success"] for _ in range(150))
        assert all(env.step([1, -1, 1, -1])[4]["is_success"] for _ in range(10))
        env.reset()
        assert not env.step(np.zeros(4))[4]["is_success"]


def test_video_replaces_all_that_a_mask_leaves_out(tmp_path):
    with made("push") as plain, made("push", "video_hard", data=numbered_videos(tmp_path)) as env:
        for each in (plain, env):
            each.reset(seed=1)
        clean, frame = (each.step([1, 0, 0, 0])[0].astype(int) for each in (plain, env))
        np.testing.assert_array_equal(env.parts(), plain.parts())
        mask = env.mask().astype(np.uint8)
    outside, inside = ~cv2.dilate(mask, None).astype(bool), cv2.erode(mask, None).astype(bool)
    assert (frame[outside] == (200, 2, 10)).all(1).mean() > 0.998
    assert (frame[inside] == clean[inside]).all(1).mean() > 0.9


@pytest.mark.parametrize("name", ["door_open", "pick_place"])
def test_clutter_is_five_things_in_view_that_no_mask_keeps(name):
    with made(name) as plain, made(name, "clutter") as env:
        geoms = np.flatnonzero(env._model.geom_bodyid == env._model.body("clutter").id)
        frames = []
        for seed in (0, 1, 2, 0):
            clean, frame = plain.reset(seed=seed)[0], env.reset(seed=seed)[0]
            frames.append(frame.tobytes())
            kept = env.parts()
            assert mask_iou(kept > 0, plain.mask()) > 0.9
            assert (kept == GOAL).sum() == (plain.parts() == GOAL).sum()
            for geom in geoms:
                env._model.geom_pos[geom, 2] = -2
                less = env._draw()
                assert ((less != frame).any(-1) & (kept == 0)).sum() >= 20
                frame = less
            np.testing.assert_array_equal(frame, clean)
    assert (len(geoms), len(set(frames)), frames[0]) == (5, 3, frames[3])


def test_a_moved_camera_moves_the_mask_and_other_lights_do_not():
    seen = {}
    for scene in ("train", "camera", "light"):
        with made("drawer_open", scene) as env:
            seen[scene] = env.reset(seed=2)[0], env.mask(), env.state()
    (frame, mask, state), camera, light = seen.values()
    assert 0.3 < mask_iou(camera[1], mask) < 0.97
    assert np.abs(light[0].astype(int) - frame).mean() > 2
    np.testing.assert_equal([light[1], light[2], camera[2]], [mask, state, state])


def test_sifted_and_cheap_frames_against_whole_meshes(monkeypatch):
    def pictures(**settings):
        with made("soccer", **settings) as env:
            env.reset(seed=3)
            return [(env.step([1, 1, -1, 1])[0], env.parts()) for _ in range(3)]

    sifted, cheap = pictures(), pictures(cheap_render=True)
    monkeypatch.setattr("tstm.envs.render.camera.renderer_name", lambda: "a GPU")
    np.testing.assert_equal(sifted, pictures())
    assert mask_iou(sifted[-1][1] > 0, cheap[-1][1] > 0) > 0.93
    assert 0 < np.abs(sifted[-1][0].astype(int) - cheap[-1][0]).mean() < 3


def test_a_run_trains_and_is_scored_beside_the_expert(tmp_path):
    stock_tasks()
    data = numbered_videos(tmp_path / "data")
    assert main(tiny.command(tmp_path / "run", "--data", data, task="metaworld_push")) == 0
    result = json.loads((tmp_path / "run/evaluation.json").read_text())
    assert list(result["scenes"]) == ["train", "video_hard", "clutter"]
    assert result["expert"] > 0
    assert json.loads((tmp_path / "run/run.json").read_text())["environment"]["state_size"] == 4
    assert {"mujoco", "metaworld"} <= set(result["scenes"]["clutter"]["versions"])
