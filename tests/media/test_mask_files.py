import cv2
import numpy as np
import pytest
from footage import disc, picture, save_image
from PIL import Image

from tstm.core.errors import UserError
from tstm.core.types import mask_iou
from tstm.media.masks import read_mask, read_parts, write_parts

FIRST, SECOND = disc(0), disc(12)
BOTH = FIRST | SECOND
SOFT = cv2.GaussianBlur(BOTH.astype(np.float32), (0, 0), 0.8)
GREY = np.uint8(255 * SOFT)
LOSSY = [("a.jpg", 50), ("a.jpg", 75), ("a.jpg", 95), ("a.webp", 75), ("a.avif", 60)]


def painted(first, second):
    canvas = np.zeros((*BOTH.shape, 3), np.uint8)
    canvas[FIRST], canvas[SECOND] = first, second
    return canvas


def iou(path):
    found, void = read_mask(path)
    assert not void.any()
    return mask_iou(found, BOTH)


@pytest.mark.parametrize(
    ("values", "found", "void"),
    [
        ([0, 255], [0, 1], [0, 0]),
        ([0, 1], [0, 1], [0, 0]),
        ([0, 1, 3, 255], [0, 1, 1, 0], [0, 0, 0, 1]),
        ([0, 85, 170, 255], [0, 1, 1, 1], [0, 0, 0, 0]),
        (range(60), [0] + [1] * 59, [0] * 60),
    ],
)
def test_grey_masks(tmp_path, values, found, void):
    masks = read_mask(save_image(tmp_path / "m.png", np.uint8([values]).repeat(6, 1)))
    assert [mask[0, ::6].tolist() for mask in masks] == [found, void]


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize(("name", "quality"), LOSSY)
@pytest.mark.parametrize(
    ("colours", "mode", "least"),
    [
        ((255, 255), "L", 0.99),
        ((255, 255), "RGB", 0.99),
        ((70, 210), "L", 0.97),
        (((128, 0, 0), (0, 128, 0)), "RGB", 0.92),
        (((255, 0, 0), 255), "RGB", 0.95),
    ],
)
def test_lossy_masks_keep_their_outline(tmp_path, colours, mode, least, name, quality, saved_again):
    path = save_image(tmp_path / name, painted(*colours), mode, quality=quality)
    if saved_again:
        path = save_image(tmp_path / "again.png", np.array(Image.open(path)))
    assert iou(path) > least


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("grey.png", GREY),
        ("four_shades.png", np.uint8(np.rint(3 * SOFT) * 85)),
        ("colour.png", np.dstack([GREY // 2, 0 * GREY, GREY // 3])),
        ("smudged.png", np.maximum(GREY, cv2.GaussianBlur(np.uint8(disc(22)) * 110, (0, 0), 3))),
        ("black_with_alpha.png", np.dstack([0 * GREY, GREY])),
        ("cut_out.png", np.dstack([picture(), np.uint8(BOTH) * 255])),
        ("cut_out.webp", np.dstack([picture(), GREY])),
        ("opaque.png", np.dstack([painted((0, 0, 1), 255), np.full_like(GREY, 255)])),
        ("soft16.png", np.uint16(65535 * SOFT)),
        ("numbers16.png", np.uint16(FIRST + 1000 * SECOND)),
        ("from_zero.tif", np.int32(FIRST + 2 * SECOND - 1)),
        ("probabilities.tif", 0.1 + 0.8 * SOFT),
        ("logits.tif", 9 * SOFT - 4.5),
    ],
)
def test_soft_edges_alpha_and_wide_values(tmp_path, name, values):
    Image.fromarray(values).save(tmp_path / name)
    assert iou(tmp_path / name) > 0.97


@pytest.mark.parametrize("values", [GREY, np.uint8(BOTH) * 255])
def test_a_picture_packed_into_a_palette_is_read_by_its_colours(tmp_path, values):
    Image.fromarray(values).quantize(16).save(tmp_path / "a.png")
    assert iou(tmp_path / "a.png") > 0.95


def test_the_faint_noise_of_the_best_jpeg_is_no_object(tmp_path):
    noisy = np.array(Image.open(save_image(tmp_path / "a.jpg", BOTH, "L", quality=100)))
    assert noisy[~BOTH].any() and iou(save_image(tmp_path / "again.png", noisy)) == 1


def test_numbers_of_tiny_parts_are_no_noise(tmp_path):
    ids = np.random.default_rng(0).integers(1, 100, BOTH.shape, np.uint8) * BOTH
    assert iou(save_image(tmp_path / "a.png", ids)) == 1


@pytest.mark.parametrize("name", ["a.jpg", "a.webp", "a.avif"])
def test_object_numbers_in_a_lossy_file_are_refused(tmp_path, name):
    with pytest.raises(UserError, match=f"{name}.*lossy.*PNG"):
        read_mask(save_image(tmp_path / name, painted(1, 2), "L", quality=95))
    assert not read_mask(save_image(tmp_path / name, painted(0, 0)))[0].any()


def test_object_numbers_in_lossless_webp_are_read(tmp_path):
    assert iou(save_image(tmp_path / "a.webp", painted(1, 2), lossless=True)) == 1


def test_nan_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"a\.tif holds NaN"):
        read_mask(save_image(tmp_path / "a.tif", SOFT * np.nan))


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_parts_outlast_an_editor_that_drops_the_palette(tmp_path, mode):
    parts = np.arange(17, dtype=np.uint8).repeat(4)[None].repeat(8, 0)
    write_parts(path := tmp_path / "mask.png", parts)
    Image.open(path).convert(mode).save(path)
    assert np.array_equal(read_parts(path)[0], parts)
