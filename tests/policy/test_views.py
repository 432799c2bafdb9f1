"""Glimpses, against a sum written out pixel by pixel."""

import numpy as np
import pytest
import torch

from tstm.policy.settings import GlimpseSettings
from tstm.policy.views import CENTRE_UNIT, MASS_UNIT, OUTLINE_SOFTNESS, Glimpse, fitting_span

SIZE, SIDE, SPAN = 32, 4, 20


def scene(top, left):
    """Noise everywhere, and a mask of 6x4 pixels."""
    frame = np.random.default_rng(top).uniform(50, 255, (3, SIZE, SIZE)).astype(np.float32)
    mask = np.zeros((SIZE, SIZE), np.float32)
    mask[top : top + 6, left : left + 4] = 1
    return frame, mask


def glimpse(frame, mask, **settings):
    view = Glimpse(SIZE, GlimpseSettings(side=SIDE, span=SPAN, **settings))
    return view(torch.from_numpy(frame)[None, None], torch.from_numpy(mask)[None, None])[0, 0]


def plain_samples(planes, centre):
    spacing = SPAN / SIDE
    variance = (spacing / 2) ** 2
    rows, columns = np.indices((SIZE, SIZE))
    samples = np.zeros((len(planes), SIDE, SIDE))
    for i, j in np.ndindex(SIDE, SIDE):
        row, column = centre + spacing * (np.array([i, j]) - (SIDE - 1) / 2)
        weights = np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / (2 * variance))
        samples[:, i, j] = (planes * weights).sum((1, 2)) / (2 * np.pi * variance)
    return samples.ravel()


@pytest.mark.parametrize("follow", [True, False])
@pytest.mark.parametrize(("top", "left"), [(6, 20), (13, 14), (19, 9)])
def test_a_glimpse_samples_the_masked_frame_around_its_centre(top, left, follow):
    frame, mask = scene(top, left)
    middle = np.full(2, (SIZE - 1) / 2)
    centre = np.array([top + 2.5, left + 1.5]) if follow else middle
    expected = [*plain_samples(frame * mask / 128, centre), *(centre - middle) / CENTRE_UNIT]
    assert glimpse(frame, mask, follow=follow).tolist() == pytest.approx(expected, abs=1e-3)


def plain_outline(mask, centre):
    """Along the rows of samples. A row's reach is a soft maximum over its band of the mask."""
    spacing, softness = SPAN / SIDE, OUTLINE_SOFTNESS * SPAN
    variance = (spacing / 2) ** 2
    rows, columns = np.nonzero(mask)
    outline = []
    for row in centre[0] + spacing * (np.arange(SIDE) - (SIDE - 1) / 2):
        weights = np.exp(-((rows - row) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
        mass = weights.sum()
        for sign in (1, -1):
            pull = (weights * np.exp(sign * (columns - centre[1]) / softness)).sum()
            reach = softness * np.log((pull + 1e-3) / (mass + 1e-3))
            outline.append(reach * mass / (mass + 1) / CENTRE_UNIT)
        outline.append(mass / MASS_UNIT)
    return outline


@pytest.mark.parametrize("follow", [True, False])
@pytest.mark.parametrize(("top", "left"), [(6, 20), (13, 14), (19, 9)])
def test_an_outline_lies_between_the_samples_and_the_centre(top, left, follow):
    frame, mask = scene(top, left)
    centre = np.array([top + 2.5, left + 1.5]) if follow else np.full(2, (SIZE - 1) / 2)
    *samples, row, column = glimpse(frame, mask, follow=follow).tolist()
    outline = plain_outline(mask, centre) + plain_outline(mask.T, centre[::-1])
    seen = glimpse(frame, mask, follow=follow, outline=True)
    assert seen.tolist() == pytest.approx([*samples, *outline, row, column], abs=1e-3)


@pytest.mark.parametrize("fill", [0, 1])
def test_an_empty_or_a_full_mask_has_a_small_outline(fill):
    frame, mask = scene(10, 10)
    outline = glimpse(frame, np.full_like(mask, fill), outline=True)[3 * SIDE**2 : -2]
    assert len(outline) == 6 * SIDE
    assert outline.abs().max() <= fill * SIZE / MASS_UNIT + 1e-3


def test_without_colour_a_glimpse_ignores_a_tint():
    frame, mask = scene(10, 10)
    grey = frame[:1].repeat(3, 0)
    tinted = grey * np.float32([0.9, 0.2, 0.5])[:, None, None]
    plain = glimpse(grey, mask, colour=False)
    assert plain[:-2].max() > 0.1
    assert glimpse(tinted, mask, colour=False).tolist() == pytest.approx(plain.tolist(), abs=1e-3)


def test_focus_keeps_the_centre_on_the_body_when_a_thin_limb_sticks_out():
    frame, mask = scene(13, 8)
    mask[15, 12:20] = 1
    body = (9.5 - (SIZE - 1) / 2) / CENTRE_UNIT
    plain, focused = (glimpse(frame, mask, focus=focus)[-1] - body for focus in (0, 2))
    assert plain == pytest.approx(6 * 8 / 32 / CENTRE_UNIT, abs=1e-3)
    assert 0 < focused < plain / 2


def test_a_fitted_span_holds_the_usual_mask_and_ignores_a_rare_stray_one():
    masks = np.zeros((50, 84, 84), bool)
    masks[1:, 30:51, 40:44] = True
    masks[1, 0, 0] = True
    assert fitting_span(masks) == 22
