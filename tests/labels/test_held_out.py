import numpy as np

from tstm.core.types import Clip
from tstm.labels.held_out import score


class Bright:
    window, size = 1, 8

    def segment(self, windows):
        return windows[:, -1, ..., 0] > 0


def frame(lit, *widths, void=False):
    """`lit` columns are found, and the objects are labelled side by side."""
    frames, parts = np.zeros((1, 8, 8, 3), np.uint8), np.zeros((1, 8, 8), np.uint8)
    frames[:, :, :lit] = 255
    parts[..., : sum(widths)] = np.repeat(np.arange(1, len(widths) + 1), widths)
    return Clip(frames, parts > 0, np.full(parts.shape, void), parts=parts)


def test_frames_with_nothing_to_find_do_not_raise_the_iou():
    idle = [frame(0), frame(4, 4, void=True)]
    scores = score(Bright(), idle, False)
    assert scores == {"coverage": 0.25, "iou": None, "objects": {}, "frames": 0}
    scores = score(Bright(), [*idle, frame(2, 4), frame(3)], False)
    assert scores == {"coverage": 9 / 32, "iou": 0.25, "objects": {}, "frames": 2}


def test_an_object_that_the_segmenter_does_not_know_is_scored():
    scores = score(Bright(), [frame(4, 3, 1)], True)
    assert scores == {"coverage": 0.5, "iou": 1.0, "objects": {"1": 0.75, "2": 0.0}, "frames": 1}
