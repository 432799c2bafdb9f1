import cv2
import numpy as np
import pytest
import toy

from tstm.core.errors import UserError
from tstm.core.types import Clip
from tstm.labels.trial import refuse_unusable


def toy_clips(background="plain"):
    env, clips = toy.Toy(background), []
    for seed in range(4):
        env.reset(seed=seed)
        steps = [env.step(action) for action in env.np_random.uniform(-1, 1, (8, 2))]
        clips.append(Clip(np.stack([s[0] for s in steps]), np.stack([s[4]["mask"] for s in steps])))
    return clips


def arm(thickness=7):
    """The masks of a swinging arm that enters from the top left."""
    masks = np.zeros((8, 84, 84), np.uint8)
    for index, mask in enumerate(masks):
        joints = np.array([[12, 0], [22 + index, 34], [40 + 3 * index, 20]])
        cv2.polylines(mask, [joints], False, 1, thickness)
    return masks > 0


def scenery(seed):
    tiles = np.random.default_rng(seed).integers(0, 150, (12, 12, 3), np.uint8)
    return np.stack([cv2.resize(tiles, (84, 84))] * 8)


def shown(masks, colour=230):
    return np.where(masks[..., None], np.uint8(colour), scenery(0))


def refusal(*clips):
    try:
        refuse_unusable(clips, "the task", "Mend them.")
    except UserError as error:
        return str(error)
    return None


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (np.zeros_like, "all empty"),
        (np.ones_like, "nearly full"),
        (np.invert, "inverted"),
        (lambda masks: masks[:, ::-1], "upside down"),
        (lambda masks: masks[:, :, ::-1], "mirrored"),
        (lambda masks: masks.swapaxes(1, 2), "transposed"),
    ],
)
def test_faulty_masks_are_refused_with_the_cause(change, cause):
    for clips in (toy_clips(), [Clip(shown(arm()), arm())]):
        said = refusal(*(Clip(clip.frames, change(clip.masks)) for clip in clips))
        assert said.startswith("The masks of the task") and cause in said and "Mend them." in said


def test_a_large_agent_is_refused_only_when_inverted():
    masks = arm(thickness=22)
    assert masks.mean() > 0.15 and refusal(Clip(shown(masks), masks)) is None
    assert "inverted" in refusal(Clip(shown(masks), ~masks))
    close_up = np.pad(np.ones((8, 76, 70), bool), ((0, 0), (8, 0), (7, 7)))
    assert refusal(Clip(shown(close_up), close_up)) is None


@pytest.mark.parametrize("background", toy.BACKGROUNDS)
def test_true_masks_pass(background):
    assert [refusal(clip) for clip in toy_clips(background)] == [None] * 4


def test_an_invisible_agent_passes():
    assert {refusal(Clip(scenery(seed), arm())) for seed in range(20)} == {None}


def test_a_symmetric_agent_and_one_with_a_brighter_twin_pass():
    both = arm() | arm()[:, ::-1]
    assert refusal(Clip(shown(both), both)) is None
    frames = np.uint8(40 * arm() + 255 * arm()[:, ::-1])[..., None].repeat(3, -1)
    assert refusal(Clip(frames, arm())) is None


def test_void_counts_as_neither():
    frames, elsewhere = shown(arm()), ~arm(thickness=20)
    assert refusal(Clip(frames, arm() | elsewhere, elsewhere)) is None
    assert "all empty" in refusal(Clip(frames, arm(), arm()))
    assert "nearly full" in refusal(Clip(frames, arm(), ~arm()))


def test_an_agent_that_is_seldom_in_view_passes():
    masks = arm() & (np.arange(8) == 3)[:, None, None]
    assert refusal(Clip(shown(masks), masks), Clip(scenery(0), np.zeros_like(masks))) is None
