"""Shift, overlay and swap against their definitions."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tiny import OnePicture

from tstm.augment.basic import overlay, shift
from tstm.augment.settings import SwapSettings
from tstm.augment.swap import swap
from tstm.media.leaves import DeadLeaves
from tstm.tensors.randomness import Randomness

PICTURE = np.random.default_rng(0).integers(0, 256, (12, 12, 3))


def windows(batch, frames=5, side=12):
    shape = (batch, frames, 3, side, side)
    return torch.randint(256, shape, generator=torch.Generator().manual_seed(1)).float()


def test_a_shift_is_one_crop_of_the_padded_window_and_all_81_occur():
    window = windows(1, 2)
    padded = F.pad(window[0], (4, 4, 4, 4), mode="replicate")
    corners = itertools.product(range(9), repeat=2)
    crops = {padded[..., y : y + 12, x : x + 12].numpy().tobytes() for y, x in corners}
    shifted = shift(window.repeat(1000, 1, 1, 1, 1), 4, Randomness(0))
    assert {sample.numpy().tobytes() for sample in shifted} == crops


def test_an_overlay_is_half_and_half_unrounded():
    frames = windows(2)
    expected = 0.5 * frames + 0.5 * torch.tensor(PICTURE).permute(2, 0, 1)
    assert torch.equal(overlay(frames, OnePicture(PICTURE), Randomness(0)), expected)


def test_each_window_gets_a_picture_of_its_own_on_all_its_frames():
    added = overlay(torch.zeros(2, 3, 3, 32, 32), DeadLeaves(), Randomness(0))
    assert torch.equal(added[:, 0], added[:, 2])
    assert not torch.equal(added[0], added[1])


@pytest.mark.parametrize("k", [1, 2, 3, 5])
def test_flicker_rotates_the_pictures_channels(k):
    frames = windows(2, k)
    found = overlay(frames, OnePicture(PICTURE), Randomness(0), flicker=True)
    for t, c in itertools.product(range(k), range(3)):
        expected = 0.5 * frames[:, t, c] + 0.5 * torch.tensor(PICTURE[..., (k * c + t) % 3])
        assert torch.equal(found[:, t, c], expected)


def square_masks(batch):
    masks = torch.zeros(batch, 3, 32, 32, dtype=torch.bool)
    masks[..., 8:20, 10:22] = True
    return masks


def test_a_plain_swap_keeps_the_agent_and_replaces_all_else():
    calm = SwapSettings(jitter=0, strong_share=0, fringe=0, camouflage=0, keep=0)
    frames, masks = windows(4, 3, 32), square_masks(4)
    found = swap(frames, masks, OnePicture((10, 200, 30)), calm, Randomness(0))
    torch.testing.assert_close(found[..., 10:18, 12:20], frames[..., 10:18, 12:20])
    outside = found.movedim(2, -1)[~masks]
    torch.testing.assert_close(outside, torch.tensor([10.0, 200, 30]).expand_as(outside))


@pytest.mark.parametrize(
    "masks", [square_masks(8), square_masks(8) & False, square_masks(8) | True]
)
def test_a_swap_stays_in_range_follows_its_seed_and_leaves_its_input(masks):
    frames = windows(8, 3, 32)
    first, again, other = (
        swap(frames, masks, DeadLeaves(), SwapSettings(), Randomness(seed)) for seed in (0, 0, 1)
    )
    assert 0 <= first.min() < first.max() <= 255
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(frames, windows(8, 3, 32))
