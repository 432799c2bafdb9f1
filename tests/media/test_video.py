import av
import cv2
import numpy as np
import pytest
from footage import cut, disc, is_upright, picture, pictures, positions, save_video
from PIL import Image

from tstm.core.errors import UserError
from tstm.core.types import mask_iou
from tstm.media import limits
from tstm.media.video_reader import read_video, sample_video
from tstm.media.video_writer import WRITABLE_SUFFIXES, write_gif, write_video


@pytest.mark.parametrize(
    ("name", "count", "size", "options"),
    [
        ("plain.mp4", 12, (96, 64), {}),
        ("one.mp4", 1, (96, 64), {}),
        ("größe: 视频 %d.MP4", 3, (96, 64), {}),
        ("odd.mp4", 8, (97, 65), {"pixels": "yuv444p"}),
        ("ten_bit.mp4", 8, (96, 64), {"pixels": "yuv420p10le"}),
        ("gaps.mp4", 6, (96, 64), {"times": [0, 33, 66, 466, 500, 900]}),
        ("stream.webm", 11, (96, 64), {"codec": "libvpx-vp9", "live": "1"}),
        ("jpeg.avi", 9, (96, 64), {"codec": "mjpeg", "pixels": "yuvj420p"}),
        ("camera.mts", 9, (96, 64), {}),
    ],
)
def test_each_stored_frame_comes_once(tmp_path, caplog, name, count, size, options):
    frames = list(read_video(save_video(tmp_path / name, pictures(count, *size), **options)))
    assert positions(frames) == list(range(count))
    assert all(f.shape == (*size[::-1], 3) and f.dtype == np.uint8 for f in frames)
    assert all(map(is_upright, frames))
    assert not caplog.messages


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_turned_and_mirrored_videos_come_upright(tmp_path, quarters, mirrored):
    stored = [np.rot90(f[:, ::-1] if mirrored else f, -quarters) for f in pictures(3)]
    path = save_video(tmp_path / "phone.mov", stored, turn=(90 * quarters, mirrored))
    frames = list(read_video(path))
    assert frames[0].shape == (64, 96, 3) and is_upright(frames[0])
    assert positions(frames) == [0, 1, 2]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.mts"])
@pytest.mark.parametrize(("width", "aspect"), [(48, "2"), (72, "4/3"), (128, "3/4")])
def test_pixels_that_are_not_square_come_as_they_play(tmp_path, caplog, name, width, aspect):
    path = save_video(tmp_path / name, [cv2.resize(picture(), (width, 64))], aspect=aspect)
    (frame,) = read_video(path)
    assert mask_iou(frame[..., 1] > 140, disc(0)) > 0.85 and not caplog.messages
    assert sample_video(path, 1, 32)[0].shape == (32, 48, 3)


def test_pixels_are_made_square_before_the_video_is_turned(tmp_path):
    stored = cv2.resize(np.rot90(picture(), -1), (32, 96))
    (frame,) = read_video(save_video(tmp_path / "a.mov", [stored], turn=(90, False), aspect="2"))
    assert is_upright(frame) and mask_iou(frame[..., 1] > 140, disc(0)) > 0.85


def test_grey_video_has_three_equal_channels(tmp_path):
    grey = np.full((60, 80, 3), 190, np.uint8)
    (frame,) = read_video(save_video(tmp_path / "grey.mkv", [grey], "ffv1", "gray"))
    assert (frame == frame[..., :1]).all() and frame[0, 0, 0] == pytest.approx(190, abs=1)


def test_looping_gif_is_read_once(tmp_path):
    first, *rest = map(Image.fromarray, pictures(7))
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, loop=0, duration=100)
    assert positions(read_video(tmp_path / "a.gif")) == list(range(7))


def test_overstated_count_adds_no_frames(tmp_path):
    path = save_video(tmp_path / "a.avi", pictures(9), "mjpeg", "yuvj420p")
    content = bytearray(path.read_bytes())
    content[content.index(b"strh") + 40] = 40
    path.write_bytes(content)
    with av.open(str(path)) as container:
        assert container.streams.video[0].frames == 40
    assert positions(read_video(path)) == list(range(9))


@pytest.mark.parametrize(("name", "muxer"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
@pytest.mark.parametrize("between_frames", [False, True])
def test_cut_video_is_never_a_silent_success(tmp_path, caplog, name, muxer, between_frames):
    path = save_video(tmp_path / name, pictures(20), "mjpeg", "yuvj420p", **muxer)
    with av.open(str(path)) as container:
        end = [packet.pos for packet in container.demux()][12]
    path.write_bytes(path.read_bytes()[: end + (0 if between_frames else 30)])
    assert positions(read_video(path)) == list(range(12))
    assert len(caplog.messages) == 1 and name in caplog.text and "incomplete" in caplog.text
    with pytest.raises(UserError, match="incomplete"):
        list(read_video(path, strict=True))


def test_files_without_video_are_refused(tmp_path):
    cut(save_video(tmp_path / "no_index.mp4", pictures(12)), 0.5)
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "notes.txt").write_text("Some notes.\n" * 500)
    with av.open(str(tmp_path / "sound.mp4"), "w") as container:
        stream = container.add_stream("aac", 8000)
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        container.mux(stream.encode(silence) + stream.encode())
    causes = {"no_index.mp4": "incomplete", "empty.mp4": "incomplete", "gone.mp4": "not exist"}
    for name, cause in (causes | {"sound.mp4": "no video stream", "notes.txt": "video"}).items():
        with pytest.raises(UserError, match=f"{name}.*{cause}"):
            list(read_video(tmp_path / name))


def test_size_limit(tmp_path, monkeypatch):
    limits.check_size(tmp_path, 8192, 4320)
    monkeypatch.setattr(limits, "MAX_PIXELS", 6000)
    with pytest.raises(UserError, match=r"too large \(96x64\)"):
        next(read_video(save_video(tmp_path / "a.mp4", pictures(1))))


@pytest.mark.parametrize("length", [50, 240])  # decoded whole, and by seeking
def test_samples_span_the_video(tmp_path, length):
    frames = [np.full((32, 48, 3), level, np.uint8) for level in range(length)]
    sample = sample_video(save_video(tmp_path / "a.mp4", frames), 6, 16)
    levels = [frame.mean() for frame in sample]
    assert 3 <= len(sample) <= 6 and sample[0].shape == (16, 24, 3)
    assert levels == sorted(set(levels)) and levels[0] < 5 and levels[-1] > 0.7 * length


@pytest.mark.parametrize("suffix", WRITABLE_SUFFIXES)
def test_written_video_is_padded_not_stretched(tmp_path, suffix):
    frames = pictures(8, 97, 65)
    assert write_video(tmp_path / f"ü{suffix}", iter(frames), 29.97) == 8
    found = np.array(list(read_video(tmp_path / f"ü{suffix}", strict=True)))
    assert found.shape[1:3] == ((65, 97) if suffix == ".gif" else (66, 98))
    assert np.abs(found[:, :65, :97].astype(int) - frames).mean() < 4
    assert positions(found) == list(range(8))


def test_gif_follows_changing_colours_and_loops(tmp_path):
    colours = np.random.default_rng(0).integers(256, size=(5, 3), dtype=np.uint8)
    frames = [np.where(picture(i)[..., 1:2] > 200, 255, colours[i]) for i in range(5)]
    write_gif(tmp_path / "a.gif", frames, 20)
    with Image.open(tmp_path / "a.gif") as gif:
        assert (gif.n_frames, gif.info["loop"], gif.info["duration"]) == (5, 0, 50)
        for index, frame in enumerate(frames):
            gif.seek(index)
            assert (np.array(gif.convert("RGB")) == frame).all()


def test_interrupted_write_keeps_the_old_file(tmp_path):
    def frames():
        yield from pictures(3)
        raise KeyboardInterrupt

    path = tmp_path / "a.mp4"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        write_video(path, frames(), 10)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"
