import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tstm.core.types import Clip
from tstm.segment.parts import choose_parts, cover, part_loss, poses, without_strays


def numbered(seed, height=32, width=40):
    """Two frames with a box each of the numbers 3, 7 and 9, away from the border."""
    rng, parts = np.random.default_rng(seed), np.zeros((2, height, width), np.uint8)
    for frame in parts:
        for number in (9, 7, 3):
            top, left = rng.integers(2, 16, 2)
            frame[top : top + rng.integers(1, 14), left : left + rng.integers(1, 20)] = number
    return torch.from_numpy(parts)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_a_pose_is_the_centroid_spread_and_size_of_the_pixels(seed):
    parts = numbered(seed)
    found = poses(cover((parts > 0).float(), parts, (3, 7)).log())
    for frame, pair in zip(parts.numpy(), found.numpy(), strict=True):
        for number, (y, x, yy, xx, xy, size) in zip((3, 7), pair, strict=True):
            points = np.argwhere(frame == number) - [15.5, 19.5]
            assert size == pytest.approx((len(points) + 1) ** 0.5, abs=1e-3)
            if len(points):
                assert [y, x] == pytest.approx(points.mean(0), abs=1e-3)
                root = np.array([[yy, xy], [xy, xx]])
                blur = root @ root - np.cov(points.T, bias=True)  # what cells of 4 pixels add
                assert 1.8 < blur[0, 0] < 4 and 1.8 < blur[1, 1] < 4 and abs(blur[0, 1]) < 0.01


def test_the_part_0_is_the_whole_mask():
    parts = numbered(0)
    labels = (parts > 0).float()
    whole = cover(labels, parts, (3, 7, 9)).sum(1, keepdim=True)
    torch.testing.assert_close(cover(labels, parts, (0,)), whole)
    torch.testing.assert_close(cover(labels, None, (0,)), whole)


def test_the_loss_is_least_on_the_truth_and_a_small_part_counts_as_much_as_a_large_one():
    true = torch.zeros(2, 8, 8)
    true[0, 2, 2], true[1, 5, 2] = 0.1, 1.0
    assert part_loss(true.clamp(min=1e-12).log(), true).item() == pytest.approx(0, abs=1e-3)
    losses = []
    for part in (0, 1):
        moved = true.clone()
        moved[part] = moved[part].roll(2, 1)
        losses.append(part_loss((moved / true.sum((1, 2), keepdim=True) + 1e-6).log(), true).item())
    assert losses[0] > 5 and losses[0] == pytest.approx(losses[1], rel=0.01)


def test_parts_are_the_numbers_that_are_often_seen():
    parts = np.zeros((20, 4, 4), np.uint8)
    parts[:, 0], parts[:10, 1], parts[:5, 2], parts[0, 3] = 200, 4, 9, 1
    frames = np.zeros((20, 4, 4, 3), np.uint8)
    clips = [Clip(frames, parts > 0, parts=parts)]
    assert [choose_parts(clips, most) for most in (0, 1, 2, 8)] == [(), (0,), (4, 200), (4, 9, 200)]
    assert choose_parts([*clips, Clip(frames, parts > 0)], 8) == (0,)


def test_parts_beyond_the_limit_are_named(caplog):
    parts = np.arange(1, 6, dtype="u1").reshape(1, 1, 5)
    clips = [Clip(np.zeros((1, 1, 5, 3), "u1"), parts > 0, parts=parts)]
    assert choose_parts(clips, 5) == (1, 2, 3, 4, 5) and not caplog.text
    assert choose_parts(clips, 3) == (1, 2, 3) and "get no pose: 4, 5." in caplog.text


def test_a_far_speck_is_left_out_of_a_pose_and_a_limb_or_a_twin_is_not():
    masks = torch.zeros(4, 84, 84)
    masks[:, 40:46, 20:30] = masks[:, 20:40, 24:26] = 1  # a cart, with a thin pole
    masks[1, 70:73, 70:73] = masks[2, 40:46, 60:70] = masks[2, 20:40, 64:66] = 1
    masks[3] = 0
    maps = cover(masks, None, (0,)).log()
    plain, kept = poses(maps), poses(without_strays(maps))
    assert (plain[1] - plain[0]).abs().max() > 4
    torch.testing.assert_close(kept, plain[[0, 0, 2, 3]], atol=0.3, rtol=0)
