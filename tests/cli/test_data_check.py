import argparse
import json

import pytest
from footage import cut, disc, picture, pictures, save_image, save_sequence, save_video

from tstm.cli import data
from tstm.core.errors import UserError


@pytest.fixture
def check(capsys):
    def run(path):
        """The JSON object and the text."""
        parser = argparse.ArgumentParser()
        data.configure(parser)
        data.run(parser.parse_args(["check", str(path), "--json"]))
        found = json.loads(capsys.readouterr().out)
        data.run(parser.parse_args(["check", str(path)]))
        return found, capsys.readouterr().out

    return run


def test_video_is_counted_at_its_upright_size(tmp_path, check):
    found, text = check(save_video(tmp_path / "a.mp4", pictures(12), turn=(-90, False)))
    assert found == {"kind": "video", "frames": 12, "width": 64, "height": 96, "fps": 10}
    assert "12 frames, 64x96" in text


def test_only_usable_images_count(tmp_path, check):
    single = save_image(tmp_path / "a.jpg", picture())
    save_image(tmp_path / "deep" / "a.PNG", picture(0, 80, 40))
    cut(save_image(tmp_path / "cut.jpg", picture()), 0.8)
    (tmp_path / "._a.jpg").touch()
    found, text = check(tmp_path)
    assert (found["kind"], found["images"], found["skipped"]) == ("images", 2, ["cut.jpg"])
    assert "2 images: 96x64, 80x40" in text
    assert check(single)[0]["images"] == 1


def test_folder_of_videos(tmp_path, check):
    save_video(tmp_path / "UPPER.MP4", pictures(6))
    found, text = check(tmp_path)
    assert found["kind"] == "videos" and found["videos"]["UPPER.MP4"]["frames"] == 6
    assert "UPPER.MP4: 6 frames" in text


def test_mask_set(tmp_path, check):
    save_sequence(tmp_path, "one", 3)
    (tmp_path / "Annotations" / "one" / "00001.png").unlink()
    found, text = check(tmp_path)
    assert found["kind"] == "masks" and found["sequences"]["one"]["foreground_pixels"][1] is None
    assert "one: 3 frames, 2 labelled, 64x48" in text


def test_masks_saved_as_jpeg_keep_their_size(tmp_path, check, caplog):
    save_image(tmp_path / "JPEGImages/one/0.jpg", picture())
    save_image(tmp_path / "Annotations/one/0.jpg", disc(0), "RGB")
    assert check(tmp_path)[0]["sequences"]["one"]["foreground_pixels"] == [disc(0).sum()]
    assert not caplog.messages


def test_refusals(tmp_path, check):
    with pytest.raises(UserError, match="does not exist"):
        check(tmp_path / "gone")
    with pytest.raises(UserError, match=r"No images.*\.jpg"):
        check(tmp_path)
    (tmp_path / "a.jpg").touch()
    with pytest.raises(UserError, match="No file"):
        check(tmp_path)
