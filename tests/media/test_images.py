import struct
import zlib

import numpy as np
import pytest
from footage import cut, disc, is_upright, picture, save_image
from PIL import Image

from tstm.core.errors import UserError
from tstm.media.images import find_images, image_size, read_image, read_images, write_image


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.JPEG", "RGB"), ("a.jpg", "CMYK"), ("a.png", "RGBA"), ("a.png", "P"), ("a.webp", "RGB")],
)
def test_colour_modes_become_rgb(tmp_path, name, mode):
    frame = read_image(save_image(tmp_path / name, picture(), mode))
    assert frame.shape == (64, 96, 3) and frame.dtype == np.uint8 and is_upright(frame)


@pytest.mark.parametrize(
    ("name", "white", "dtype"),
    [("a.png", 255, np.uint8), ("a.png", 65535, np.uint16), ("a.tif", 1, np.float32)],
)
def test_grey_is_scaled_not_clipped(tmp_path, name, white, dtype):
    levels = np.arange(256).reshape(16, 16)
    Image.fromarray((levels * white / 255).astype(dtype)).save(tmp_path / name)
    assert (read_image(tmp_path / name) == np.dstack([levels] * 3)).all()


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize(("orientation", "quarters"), [(3, 2), (6, 1), (8, 3)])
def test_exif_orientation_is_applied(tmp_path, name, orientation, quarters):
    exif = Image.Exif()
    exif[274] = orientation
    path = save_image(tmp_path / name, np.rot90(picture(), quarters), exif=exif)
    assert read_image(path).shape == (64, 96, 3) and is_upright(read_image(path))
    assert image_size(path) == (96, 64)


def test_large_jpeg_can_be_read_reduced(tmp_path):
    path = save_image(tmp_path / "a.jpg", picture(0, 960, 640))
    assert read_image(path, at_least=100).shape == (160, 240, 3)


def test_folders_are_searched_in_natural_order_past_clutter(tmp_path):
    wanted = ["a/b/c/x.png", "frame1.jpg", "Frame2.JPG", "frame10.jpg", "s2/x.jpg", "s10/x.jpg"]
    for name in [*wanted, "._a.jpg", ".git/x.png", "__MACOSX/x.jpg", "Thumbs.db", "notes.txt"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / name for name in wanted]


def test_folder_without_images_is_refused_with_the_formats(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(UserError, match=r"No images found.*\.jpg.*\.png"):
        find_images(tmp_path)


def test_damaged_image_gives_one_warning(tmp_path, caplog):
    good = save_image(tmp_path / "a.jpg", picture())
    cut(save_image(tmp_path / "cut.jpg", picture()), 0.8)
    assert [path for path, _ in read_images(find_images(tmp_path))] == [good]
    assert len(caplog.messages) == 1 and "cut.jpg" in caplog.text


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tif", "webp", "avif"])
def test_any_damage_is_a_picture_or_a_refusal(tmp_path, suffix):
    path = save_image(tmp_path / f"a.{suffix}", picture(0, 24, 16))
    original, rng, refused = np.frombuffer(path.read_bytes(), np.uint8), np.random.default_rng(0), 0
    for trial in range(60):
        content = original[: rng.integers(1, len(original)) if trial % 2 else None].copy()
        content[rng.integers(len(content), size=3)] = rng.integers(256, size=3)
        path.write_bytes(content.tobytes())
        try:
            assert read_image(path).shape[2] == 3
        except UserError as error:
            refused += path.name in str(error)
    assert refused >= 10


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_huge_image_is_refused_from_its_header(tmp_path, side):
    path = save_image(tmp_path / "a.png", picture())
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(UserError, match=r"too large.*128 million"):
        read_image(path)


def test_pictures_and_masks_survive_writing(tmp_path):
    write_image(tmp_path / "new" / "a.png", picture())
    write_image(tmp_path / "m.png", disc(0))
    assert (read_image(tmp_path / "new" / "a.png") == picture()).all()
    assert (read_image(tmp_path / "m.png")[..., 0] == disc(0) * 255).all()
