import cv2
import numpy as np
import pytest
import torch

from tstm.augment.scenery import Scenery
from tstm.augment.settings import WarpSettings
from tstm.augment.warp import apply_homographies, draw_homographies, warp
from tstm.media.leaves import DeadLeaves
from tstm.tensors.randomness import CPU, Randomness

STRONG = WarpSettings(share=1, roll=40, zoom=1.6, stretch=1.3, tilt=0.3)


def marked(batch=6, frames=3):
    """Black windows with a white block, and that block's number."""
    parts = torch.zeros(batch, frames, 40, 64, dtype=torch.uint8)
    parts[..., 10:24, 30:50] = 7
    return 255.0 * (parts > 0)[:, :, None].expand(-1, -1, 3, -1, -1), parts


@pytest.mark.parametrize("seed", range(3))
def test_it_is_opencvs_perspective_warp(seed):
    rng = np.random.default_rng(seed)
    picture = cv2.resize(rng.uniform(0, 255, (5, 8, 3)).astype(np.float32), (64, 40))
    matrix = draw_homographies(1, 1, 32, STRONG, rng)
    windows = torch.tensor(picture).movedim(-1, 0)[None, None]
    seen, _ = apply_homographies(windows, [windows[:, :, 0]], matrix, (24, 32), torch.tensor(9.0))
    to_corner = np.array([[1, 0, 31.5], [0, 1, 19.5], [0, 0, 1]])
    to_centre = np.array([[1, 0, -15.5], [0, 1, -11.5], [0, 0, 1]])
    flags, whole = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, to_corner @ matrix[0, 0] @ to_centre
    expected = cv2.warpPerspective(picture, whole, (32, 24), flags=flags, borderValue=(9, 9, 9))
    assert np.abs(seen[0, 0].movedim(0, -1).numpy() - expected).mean() < 0.3


@pytest.mark.parametrize("crop", [None, 32])
def test_labels_move_with_their_frames(crop):
    windows, parts = marked(20)
    settings = STRONG.model_copy(update={"crop": crop, "drift": 0.1})
    seen, (moved,) = warp(windows, [parts], settings, Randomness(0, CPU))
    assert moved.shape[2:] == ((32, 32) if crop else (40, 64)) and set(moved.unique().tolist()) == {
        0,
        7,
    }
    assert seen[:, :, 0][moved > 0].min() > 60 and (moved[seen.amin(2) > 250] == 7).all()


def test_a_window_has_one_camera_unless_it_drifts():
    windows, parts = marked()
    for drift, same in ((0, True), (0.1, False)):
        settings = STRONG.model_copy(update={"drift": drift})
        seen, _ = warp(windows, [parts], settings, Randomness(0, CPU))
        assert torch.equal(seen[:, 0], seen[:, 2]) == same and not torch.equal(seen[0], seen[1])


def test_windows_outside_the_share_stay_as_they_are():
    windows, parts = marked(40)
    seen, (moved,) = warp(windows, [parts], WarpSettings(share=0.25), Randomness(0, CPU))
    kept = (moved == parts).flatten(1).all(1)
    assert 22 < kept.sum() < 38 and torch.allclose(seen[kept], windows[kept], atol=0.01)


def test_scenery_shows_nothing_of_the_objects():
    frames, hidden = np.full((2, 40, 64, 3), 90, np.uint8), marked()[1][0, :2].numpy() > 0
    frames[hidden] = 255
    pictures = Scenery(frames, hidden, DeadLeaves(), 1).draw(np.random.default_rng(0), 8, 48)
    assert pictures.shape == (8, 48, 48, 3) and np.ptp(pictures, axis=(1, 2)).max() < 20
