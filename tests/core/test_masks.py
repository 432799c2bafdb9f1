import cv2
import numpy as np
import pytest
from footage import disc

from tstm.core.errors import UserError
from tstm.core.masks import foreground, part_numbers

FIRST, SECOND = disc(0), disc(4)
BOTH = FIRST | SECOND
SOFT = cv2.GaussianBlur(BOTH.astype(np.float32), (0, 0), 1)


def numbered(background, first, second, dtype):
    return np.where(FIRST, first, np.where(SECOND, second, background)).astype(dtype)


@pytest.mark.parametrize(
    "values",
    [
        (0, 1, 1, bool),
        (0, 1, 1, np.uint8),
        (0, 255, 255, np.uint8),
        (0, 1, 200, np.uint8),
        (0, 65535, 65535, np.uint16),
        (0, 1, 2, np.float32),
        (-1, 0, 0, np.int8),
        (-1, 0, 1, np.int32),
        (-1, 0, 2**24 + 3, np.int64),
        (-1, 0, 1, np.float32),
        (-1, 0, 1, np.uint32),
        (-1, 0, 0, np.uint64),
        (-1, 1, 1, np.float64),
        (0.2, 0.6, 0.99, np.float16),
        (-4.5, 0.3, 7, np.float32),
        (-10, 10, 10, np.float32),
        (-np.inf, 2, np.inf, np.float32),
    ],
)
def test_each_convention_gives_both_objects(values):
    found = foreground(numbered(*values))
    assert found.dtype == bool and (found == BOTH).all()
    assert (foreground([numbered(*values)] * 2) == BOTH).all()


@pytest.mark.parametrize(
    "values",
    [SOFT, 1.1 * SOFT - 0.05, 255 * SOFT, np.uint8(255 * SOFT), np.uint16(65535 * SOFT)],
)
def test_soft_edges_are_cut_halfway(values):
    assert (foreground(values) == (SOFT > 0.5)).all()


@pytest.mark.parametrize("black", [0, 16])
@pytest.mark.parametrize("scale", [1, 256])
def test_noise_around_the_white_of_video_is_no_object(black, scale):
    noisy = np.where(BOTH, 235, black) + np.random.default_rng(0).integers(-4, 5, BOTH.shape)
    assert (part_numbers(scale * noisy.clip(0)) == BOTH).all()


@pytest.mark.parametrize("level", [0, -1, 0.1, -3.5, np.uint32(2**32 - 1)])
def test_background_alone_is_empty(level):
    assert not foreground(np.full((8, 8), level)).any()


def test_many_object_numbers_are_no_soft_edge():
    ids = np.arange(96).reshape(8, 12).repeat(8, 0).repeat(8, 1)
    assert (foreground(ids) == (ids > 0)).all()


def test_a_floor_numbered_zero_is_background():
    ids = numbered(0, 1, 2, np.int32)
    ids[:20] = -1
    assert (foreground(ids) == BOTH).all()


@pytest.mark.parametrize(("values", "cause"), [([[0, np.nan]], "NaN"), ([["a"]], "numbers")])
def test_values_without_a_meaning_are_refused(values, cause):
    with pytest.raises(UserError, match=cause):
        foreground(values)


@pytest.mark.parametrize(
    ("values", "numbers"),
    [
        ([[0, 1, 2, 2]], [[0, 1, 2, 2]]),
        ([[False, True]], [[0, 1]]),
        ([[0.1, 0.7, 0.9]], [[0, 1, 1]]),
        ([[0, 0, 255]], [[0, 0, 255]]),
        ([[-1, -1, 0, 3]], [[0, 0, 251, 3]]),
        ([[-1, -1, 1, 1 + (1 << 24), 1 + (2 << 24)]], [[0, 0, 1, 17, 33]]),
        ([[0, 200, 252, 254]], [[0, 200, 252, 254]]),
    ],
)
def test_whole_numbers_tell_parts_apart(values, numbers):
    assert part_numbers(values).tolist() == numbers


def test_pybullets_bodies_and_links_stay_apart_and_other_values_that_merge_are_named(caplog):
    values = [-1, *(body + (link << 24) for body in range(16) for link in range(15))]
    assert len(np.unique(part_numbers([values]))) == len(values)
    assert not caplog.text
    assert part_numbers([[0, 7, 1011]]).tolist() == [[0, 7, 7]]
    assert "7 and 1011 become one part" in caplog.text


def test_the_shades_of_a_soft_edge_are_one_part():
    rows, columns = np.mgrid[-20:20, -20:20]
    disc = np.clip(80 * (12 - np.hypot(rows, columns)), 0, 255).astype(np.uint8)
    assert np.array_equal(part_numbers(disc), disc > 127)
