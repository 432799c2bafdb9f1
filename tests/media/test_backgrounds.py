import shutil

import cloudpickle
import numpy as np
import pytest
from footage import cut, picture, save_image, save_video

from tstm.core.errors import UserError
from tstm.media import backgrounds
from tstm.media.backgrounds import BackgroundFolder


def flat(level):
    return np.full((48, 64, 3), level, np.uint8)


def draw(folder, seed=0, count=60, side=16):
    return folder.draw(np.random.default_rng(seed), count, side)


@pytest.fixture
def mixed(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(200, 300, 3), dtype=np.uint8)
    save_image(tmp_path / "set" / "a.jpg", noise)
    save_image(tmp_path / "set" / "deep" / "b.png", picture())
    cut(save_image(tmp_path / "set" / "cut.jpg", noise), 0.5)
    save_video(tmp_path / "set" / "CLIP.MP4", [picture(i) for i in range(5)])
    return tmp_path / "set"


def test_draws_depend_on_the_generator_alone(mixed, monkeypatch):
    used = BackgroundFolder(mixed)
    other = draw(used, seed=1, side=24), draw(used, seed=1)
    expected = draw(used)
    assert expected.shape == (60, 16, 16, 3) and expected.dtype == np.uint8
    assert (expected != other[1]).any()
    assert (draw(BackgroundFolder(mixed)) == expected).all()
    assert (draw(cloudpickle.loads(cloudpickle.dumps(used))) == expected).all()
    monkeypatch.setattr(backgrounds, "_CACHE_BYTES", 0)
    assert (draw(BackgroundFolder(mixed)) == expected).all()


def test_damaged_file_gives_one_warning(mixed, caplog):
    folder = BackgroundFolder(mixed)
    draw(folder), draw(folder, seed=1)
    assert len(caplog.messages) == 1 and "cut.jpg" in caplog.text


def test_training_outlives_the_folder(tmp_path):
    folder = BackgroundFolder(save_image(tmp_path / "set" / "a.png", flat(77)).parent)
    shutil.rmtree(tmp_path / "set")
    assert (draw(folder) == 77).all()


def test_crops_have_the_stated_area_shape_and_flips(tmp_path):
    rows, columns = np.indices((256, 256), np.uint8)
    path = save_image(tmp_path / "ramp.png", np.dstack([columns, rows, rows]))
    drawn = draw(BackgroundFolder(path), count=600, side=84).astype(float)
    widths = (drawn[:, 0, -1, 0] - drawn[:, 0, 0, 0]) * 84 / 83
    heights = (drawn[:, -1, 0, 1] - drawn[:, 0, 0, 1]) * 84 / 83
    areas, aspects = np.abs(widths) * heights / 256**2, np.abs(widths) / heights
    assert 0.07 < areas.min() < 0.1 and 0.9 < areas.max() < 1.01
    assert 0.73 < aspects.min() < 0.78 and 1.29 < aspects.max() < 1.37
    assert (widths < 0).mean() == pytest.approx(0.5, abs=0.06)


def test_one_video_yields_each_of_its_frames_in_rgb(tmp_path):
    frames = [flat((level, 0, 0)) for level in range(40, 240, 40)]
    drawn = draw(BackgroundFolder(save_video(tmp_path / "a.mp4", frames)))
    assert set(np.rint(drawn[:, 8, 8, 0] / 40)) == {1, 2, 3, 4, 5} and drawn[..., 2].max() < 10


def test_description_follows_the_files_not_their_place(mixed):
    before = BackgroundFolder(mixed).describe()
    assert (before["images"], before["videos"], before["path"]) == (3, 1, str(mixed))
    moved = mixed.rename(mixed.with_name("moved"))
    assert BackgroundFolder(moved).describe()["fingerprint"] == before["fingerprint"]
    save_image(moved / "a.jpg", flat(0))
    assert BackgroundFolder(moved).describe()["fingerprint"] != before["fingerprint"]


def test_useless_folders_are_refused_at_once(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        BackgroundFolder(tmp_path / "gone")
    with pytest.raises(UserError, match=r"No images or videos.*\.jpg.*\.mp4"):
        BackgroundFolder(tmp_path)
    (tmp_path / "a.jpg").touch(), (tmp_path / "b.mp4").touch()
    with pytest.raises(UserError, match=r"No file.*a\.jpg"):
        BackgroundFolder(tmp_path)
