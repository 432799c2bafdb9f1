import cv2
import numpy as np
import pytest

from tstm import make_env
from tstm.core.errors import UserError
from tstm.core.types import Clip, mask_iou
from tstm.labels.sources import flow, motion

ROWS, COLUMNS = np.indices((64, 64))
SOURCES = [(motion, motion.MotionSettings()), (flow, flow.FlowSettings(pairs=12))]


def episodes(seed, colour=(240, 170, 60), pan=0, table=False):
    """A block that moves with its shadow, and a red goal that moves only between episodes."""
    rng = np.random.default_rng(seed)
    texture = cv2.GaussianBlur(rng.uniform(0, 120, (64, 200)), (0, 0), 1.5)
    if pan:  # so bold that the camera's motion alone would make every colour vote
        texture = np.where(texture > 60, 140, 40)
    scene = np.dstack([texture * 0.6, texture, texture + 50]).astype(np.uint8)
    if table:
        scene[22:] = 236
    clips = []
    for episode in range(6):
        goal = np.hypot(ROWS - 54, COLUMNS - 8 - 9 * episode) < (0 if pan else 4)
        frames, masks = [], []
        top, left = 3 + 5 * episode, rng.integers(5, 25)
        for t in range(8):
            frame = scene[:, pan * t : pan * t + 64].copy()
            block = (top <= ROWS) & (top + 10 > ROWS) & (abs(COLUMNS - left - 3 * t) < 5)
            if not table:
                frame[np.roll(block, 8, axis=0)] -= 20
            frame[block], frame[goal] = colour, (255, 0, 0)
            frames.append(frame), masks.append(block | goal)
        clips.append(Clip(np.stack(frames), np.stack(masks)))
    return clips


def score(source, settings, clips):
    found = source.label([Clip(clip.frames) for clip in clips], settings)
    assert all(new.frames is old.frames for new, old in zip(found, clips, strict=True))
    return np.mean([mask_iou(new.masks, old.masks) for new, old in zip(found, clips, strict=True)])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("source", "settings"), SOURCES)
def test_agent_and_resting_goal_are_found_but_not_the_shadow(source, settings, seed):
    assert score(source, settings, episodes(seed)) > 0.95


@pytest.mark.parametrize(("source", "settings"), SOURCES)
def test_an_agent_of_the_scenes_own_hue_is_found(source, settings):
    assert score(source, settings, episodes(0, colour=(85, 140, 255))) > 0.95


@pytest.mark.parametrize(
    ("source", "task", "least"),
    [
        (motion, "walker_walk", 0.9),
        (motion, "cartpole_swingup", 0.87),
        (flow, "hopper_stand", 0.83),
    ],
)
def test_a_simulators_shadows_and_sliding_floor_are_background(source, task, least):
    rng, clips = np.random.default_rng(2), []
    with make_env(task, cheap_render=True) as env:
        for episode in range(1, 11):
            env.reset(seed=2, options={"episode": episode})
            actions = rng.uniform(-1, 1, (49, *env.action_space.shape))
            frames, masks = zip(*((env.step(a)[0], env.mask()) for a in actions), strict=True)
            clips.append(Clip(np.stack(frames), np.stack(masks)))
    settings = motion.MotionSettings() if source is motion else flow.FlowSettings(pairs=100)
    assert score(source, settings, clips) > least


def test_motion_finds_a_white_agent_over_a_white_table():
    clips = episodes(0, colour=(225, 225, 225), table=True)
    assert score(motion, motion.MotionSettings(), clips) > 0.95
    assert score(motion, motion.MotionSettings(faint_share=1), clips) < 0.5


def test_flow_discounts_a_panning_camera():
    clips = episodes(0, pan=3)[:3]
    assert score(flow, flow.FlowSettings(pairs=12), clips) > 0.9
    assert score(flow, flow.FlowSettings(plain=True), clips[:1]) < 0.2


@pytest.mark.parametrize(("source", "settings"), SOURCES)
def test_still_frames_give_empty_labels_whatever_masks_came_with_them(source, settings):
    frames = np.repeat(episodes(0)[0].frames[:1], 4, axis=0)
    frames[:, 0, 0] = 200  # a colour of one pixel
    (clip,) = source.label([Clip(frames, np.ones((4, 64, 64), bool), held_out=True)], settings)
    assert clip.masks.shape == (4, 64, 64) and not clip.masks.any() and clip.held_out


@pytest.mark.parametrize(("source", "settings"), SOURCES)
def test_too_little_is_refused(source, settings):
    for clips in ([], [Clip(np.zeros((1, 16, 16, 3), np.uint8))]):
        with pytest.raises(UserError, match="at least two frames"):
            source.label(clips, settings)
