import numpy as np
import pytest

from tstm.core.types import mask_iou
from tstm.envs.tasks import find_task, make_env


@pytest.fixture(scope="module")
def cheap():
    return make_env("reach", cheap_render=True)


def test_the_straight_line_controller_scores_about_32(cheap):
    returns = []
    for episode in range(1, 13):
        cheap.reset(seed=0, options={"episode": episode})
        steps = [cheap.step(find_task("reach").controller(cheap)) for _ in range(50)]
        assert [step[2:4] for step in steps] == [(False, False)] * 49 + [(False, True)]
        assert (steps[0][4], steps[-1][4]) == ({"is_success": False}, {"is_success": True})
        returns.append(sum(step[1] for step in steps))
    assert np.mean(returns) == pytest.approx(32.3, abs=3.2)  # two standard errors


def test_the_workspace_stops_the_hand_but_the_action_still_costs(cheap):
    cheap.reset(seed=0)
    for _ in range(15):
        cheap.step([0, 1])
    resting, pushing = cheap.step([0, 0])[1], cheap.step([0, 7])[1]
    assert pushing == pytest.approx(resting - 0.5, abs=0.005)


def test_the_training_scene_has_the_published_colours_and_cheap_frames_stay_close(cheap):
    full = make_env("reach")
    frame, _ = full.reset(seed=1)
    published = {(2, 80): (173, 173, 173), (20, 10): (213, 192, 151), (39, 10): (46, 69, 69)}
    for pixel, colour in published.items():
        assert frame[pixel] == pytest.approx(colour, abs=2)
    mask, goal = full.mask(), (frame[..., 0] > 200) & (frame[..., 1] < 60)
    assert 0.07 < mask.mean() < 0.13
    assert goal.sum() > 30
    assert mask[goal].all()
    assert mask[55:].sum() < 90  # the goal, and no table

    cheap.reset(seed=1)
    for action in np.random.default_rng(0).uniform(-0.5, 1, (4, 2)):
        (frame, reward, *_), (coarse, same, *_) = full.step(action), cheap.step(action)
        assert reward == same
    assert np.abs(frame.astype(int) - coarse).mean() < 3
    assert mask_iou(cheap.mask(), full.mask()) > 0.95


@pytest.mark.parametrize(
    ("scene", "mean", "spread"),
    [
        ("test1", (180, 149, 113), (12, 16, 19)),
        ("test2", (57, 57, 57), (5, 5, 5)),
        ("test4", (204, 160, 105), (3, 5, 7)),
        ("test5", (224, 188, 59), (4, 13, 27)),
    ],
)
def test_look_alike_tables_render_like_the_originals(cheap, scene, mean, spread):
    env = make_env("reach", scene)
    frame, _ = env.reset(seed=1)
    table = frame[68:, 42:]  # this episode's goal lies on the left
    assert not env.mask()[68:, 42:].any()
    assert table.mean((0, 1)) == pytest.approx(mean, abs=6)
    assert table.std((0, 1)) == pytest.approx(spread, rel=0.3, abs=1)
    assert "look-alike" in env.notes[0]
    cheap.reset(seed=1)
    assert env.step([1, 0])[1] == cheap.step([1, 0])[1]


@pytest.mark.parametrize(
    ("settings", "changed"),
    [
        ({}, False),
        ({"episode_steps": 50, "action_repeat": 1}, False),
        ({"episode_steps": 80}, False),  # the task's own limit comes first
        ({"episode_steps": 49}, True),
        ({"action_repeat": 2}, True),
    ],
)
def test_episodes_count_as_changed_only_if_they_differ_from_the_benchmarks(settings, changed):
    with make_env("reach", **settings) as env:
        assert env.unwrapped.changed_episodes == changed
