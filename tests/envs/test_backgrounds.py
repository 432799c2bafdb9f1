import colorsys
import fractions

import numpy as np
import pytest
import torch
from env_samples import Square, numbered_videos, write_clip

from tstm.core.errors import UserError
from tstm.core.files import file_digest
from tstm.envs import videos
from tstm.envs.dmc.colours import colouring_of, load_colourings
from tstm.envs.tasks import make_env


def test_the_green_screen_is_the_hsv_rule():
    colours = np.random.default_rng(0).integers(0, 256, (20_000, 3), np.uint8)
    hsv = np.array([colorsys.rgb_to_hsv(*rgb) for rgb in colours / 255]) * (360, 255, 255)
    margins = np.column_stack([hsv - (100, 80, 70), 185 - hsv[:, 0]])
    no_tie = np.abs(margins).min(1) > 1e-6
    assert (videos.green_screen(colours) == (margins >= 0).all(1))[no_tie].all()


@pytest.mark.parametrize("cached_frames", [0, 2, 1000])
def test_clips_play_in_numeric_order_and_loop(tmp_path, monkeypatch, cached_frames):
    monkeypatch.setattr(videos, "_cache", {})
    monkeypatch.setattr(videos, "_CACHE_BYTES", cached_frames * 16 * 16 * 3)
    numbered_videos(tmp_path)
    (tmp_path / "video_hard" / "._video0.mp4").write_bytes(b"left by macOS")
    env = make_env(Square, "video_hard", data=tmp_path, size=16, episode_steps=9)
    for episode, number, steps in [(1, 2, 1), (2, 10, 6), (3, 0, 0), (4, 2, 6), (1, 2, 6)]:
        frames = [env.reset(seed=0, options={"episode": episode})[0]]
        frames += [env.step([0])[0] for _ in range(steps)]
        expected = [[200, number, 10 * (t % 3)] for t in range(steps + 1)]
        assert [frame[-1, -1].tolist() for frame in frames] == expected


def test_clips_shrink_bilinearly_without_antialiasing(tmp_path):
    picture = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    write_clip(tmp_path / "video_easy" / "mine.mp4", [picture])
    env = make_env(Square, "video_easy", data=tmp_path, size=20, episode_steps=9)
    planes = torch.from_numpy(picture).permute(2, 0, 1)[None].double()
    expected = torch.nn.functional.interpolate(planes, (20, 20), mode="bilinear")
    expected = (expected[0].permute(1, 2, 0) + 1e-6).floor().numpy()
    assert (env.reset()[0] == expected)[~env.mask()].mean() > 0.99
    assert "not the published set" in env.notes[0]


def test_a_complete_set_needs_no_note_and_a_broken_clip_is_named(tmp_path, monkeypatch):
    (tmp_path / "video_easy").mkdir()
    for number in range(10):
        (tmp_path / "video_easy" / f"video{number}.mp4").write_bytes(b"not a video")
    (note,) = videos.VideoBackground("video_easy", tmp_path, 84).notes
    assert "the published names, but other content" in note
    known = {f"video_easy/{path.name}": file_digest(path) for path in tmp_path.glob("*/*")}
    monkeypatch.setattr("tstm.envs.scene_data.published_digests", lambda: known)
    assert videos.VideoBackground("video_easy", tmp_path, 84).notes == []
    with pytest.raises(UserError, match=r"video1\.mp4"):
        make_env(Square, "video_easy", data=tmp_path, episode_steps=9).reset()


@pytest.mark.parametrize("zipped", [True, False])
def test_colour_files_are_read_in_both_of_torchs_formats(tmp_path, zipped):
    keys = ("skybox_rgb", "grid_rgb1", "grid_rgb2", "self_rgb")
    listed = [dict.fromkeys(keys, np.full(3, i / 100)) for i in range(100)]
    torch.save(listed, tmp_path / "color_easy.pt", _use_new_zipfile_serialization=zipped)
    colourings, notes = load_colourings("color_easy", tmp_path)
    draws = np.random.RandomState(42)
    for episode in range(1, 30):
        assert colouring_of(colourings, 42, episode)["self_rgb"][0] == draws.randint(100) / 100
    assert notes == ["The files of color_easy have the published names, but other content."]


def test_a_colour_file_that_holds_anything_else_is_refused(tmp_path):
    path = tmp_path / "color_easy.pt"
    torch.save([fractions.Fraction(1, 2)], path)
    with pytest.raises(UserError, match=r"asks for fractions\.Fraction"):
        load_colourings("color_easy", tmp_path)
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(UserError, match=r"color_easy\.pt is damaged"):
        load_colourings("color_easy", tmp_path)


@pytest.mark.parametrize(("scene", "sigma"), [("color_easy", 0.1), ("color_hard", 0.2)])
def test_without_the_file_colours_follow_the_published_recipe(tmp_path, scene, sigma):
    colourings, notes = load_colourings(scene, tmp_path)
    body = np.array([colouring["self_rgb"] for colouring in colourings])
    assert body.mean(0) == pytest.approx([0.7, 0.5, 0.3], abs=0.05)
    assert (body - body.mean(0)).std() == pytest.approx(sigma, rel=0.15)
    assert all(c["grid_rgb2"] == pytest.approx(c["grid_rgb1"] + 0.1) for c in colourings)
    assert "regenerated" in notes[0]
