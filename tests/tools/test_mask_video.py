import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from footage import cut, disc, picture, pictures, positions, save_image, save_video

from tstm.core.errors import UserError
from tstm.core.types import mask_iou
from tstm.media.images import find_images, read_image
from tstm.media.masks import read_mask
from tstm.media.video_reader import probe_video, read_video
from tstm.tools.mask_video import mask_video

STALLS = """
import sys
from tstm.tools.mask_video import mask_video

class Stalls:
    window, size, calls = 5, 84, 0

    def segment(self, windows):
        self.calls += 1
        if self.calls == 2:
            print("stalled", flush=True)
            input()
        return windows[:, -1, :, :, 1] > 140

mask_video(Stalls(), *sys.argv[1:])
"""


class Bright:
    """Finds the bright pixels of one frame of each window."""

    window, size = 5, 84

    def __init__(self, slot=-1, level=140, fails_after=None):
        self.slot, self.level, self.calls_left = slot, level, fails_after or 10**6

    def segment(self, windows):
        assert windows.shape[1:] == (5, 84, 84, 3) and windows.dtype == np.uint8
        if not self.calls_left:
            raise KeyboardInterrupt
        self.calls_left -= 1
        return windows[:, self.slot, :, :, 1] >= self.level


def masks_in(folder):
    return [read_mask(path)[0] for path in find_images(folder)]


@pytest.fixture
def video(tmp_path):
    return save_video(tmp_path / "in.mp4", pictures(20, 97, 65), pixels="yuv444p")


@pytest.mark.parametrize("exists", [False, True])
def test_one_mask_a_frame_at_the_input_size(tmp_path, video, caplog, exists):
    out = tmp_path / "new" / "größe 1.5"
    if exists:
        out.mkdir(parents=True)
    result = mask_video(Bright(), video, out)
    truth = np.array([disc(i, 97, 65) for i in range(20)])
    assert sorted(path.name for path in out.iterdir()) == [f"{i:06d}.png" for i in range(20)]
    assert mask_iou(np.array(masks_in(out)), truth).min() > 0.85
    assert (result["frames"], result["width"], result["height"]) == (20, 97, 65)
    assert result["coverage"] == pytest.approx(truth.mean(), rel=0.1) and not caplog.messages


def test_windows_start_filled_and_slide_across_batches(tmp_path, video):
    mask_video(Bright(slot=0), video, tmp_path / "out")
    assert positions(masks_in(tmp_path / "out")) == [0, 0, 0, 0, *range(16)]


def test_cut_out_video(tmp_path, video):
    mask_video(Bright(), video, tmp_path / "out.MP4")
    frames = list(read_video(tmp_path / "out.MP4"))
    assert positions(frames) == list(range(20)) and frames[0][:14].max() < 10
    assert probe_video(tmp_path / "out.MP4").fps == 10


def test_frame_folder_in_natural_order(tmp_path):
    for index in range(12):
        save_image(tmp_path / "in" / f"frame{index + 1}.jpg", picture(index))
    mask_video(Bright(), tmp_path / "in", tmp_path / "out")
    assert positions(masks_in(tmp_path / "out")) == list(range(12))


def test_a_damaged_frame_leaves_a_gap_in_the_numbers(tmp_path, caplog):
    for index in range(5):
        save_image(tmp_path / "in" / f"frame{index}.jpg", picture(index))
    (tmp_path / "in" / "frame2.jpg").write_bytes(b"not a picture")
    mask_video(Bright(), tmp_path / "in", tmp_path / "out")
    numbers = [int(path.stem) for path in find_images(tmp_path / "out")]
    assert numbers == positions(masks_in(tmp_path / "out")) == [0, 1, 3, 4]
    assert "frame2.jpg" in caplog.text


def test_frames_of_two_sizes_give_masks_but_no_video(tmp_path):
    save_image(tmp_path / "in" / "a.png", picture())
    save_image(tmp_path / "in" / "b.png", picture(0, 80, 40))
    with pytest.raises(UserError, match=r"b\.png is 80x40.*96x64"):
        mask_video(Bright(), tmp_path / "in", tmp_path / "out.mp4")
    mask_video(Bright(), tmp_path / "in", tmp_path / "out")
    assert [mask.shape for mask in masks_in(tmp_path / "out")] == [(64, 96), (40, 80)]


@pytest.mark.parametrize(("level", "state"), [(0, "nearly full"), (256, "nearly empty")])
def test_useless_masks_give_a_warning(tmp_path, video, caplog, level, state):
    mask_video(Bright(level=level), video, tmp_path / "out")
    assert len(caplog.messages) == 1 and state in caplog.text


@pytest.mark.parametrize(
    ("source", "out", "cause"),
    [
        ("in.mp4", "in.mp4", "is the input"),
        ("in.mp4", "cut.mp4", "already exists"),
        ("in.mp4", "frames", "already holds files"),
        ("in.mp4", "mask.png", "a folder for PNG masks"),
        ("frames", "frames/masks", "inside the input"),
        ("cut.mp4", "new/out", "damaged"),
        ("cut.mp4", "new/out.mp4", "damaged"),
        ("frames", "new/out", "No image"),
        ("gone", "out", "does not exist"),
    ],
)
def test_refusals_change_nothing(tmp_path, video, source, out, cause):
    cut(save_video(tmp_path / "cut.mp4", pictures(5)), 0.5)
    cut(save_image(tmp_path / "frames" / "000000.png", picture()), 0.5)
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    with pytest.raises(UserError, match=cause):
        mask_video(Bright(), tmp_path / source, tmp_path / out)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize("out", ["out", "out.mp4"])
def test_interruption_leaves_nothing(tmp_path, video, out):
    with pytest.raises(KeyboardInterrupt):
        mask_video(Bright(fails_after=1), video, tmp_path / out)
    assert list(tmp_path.iterdir()) == [video]


def stalled(video, out):
    """Another process, halfway through masking. A line on its input lets it finish."""
    command, pipe = [sys.executable, "-c", STALLS, video, out], subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
    assert process.stdout.readline() == "stalled\n"
    return process


@pytest.mark.parametrize(("name", "exists"), [("out", False), ("out", True), ("out.mp4", False)])
def test_what_a_killed_process_left_is_cleared(tmp_path, video, name, exists):
    if exists:
        (tmp_path / name).mkdir()
    with stalled(video, tmp_path / name) as process:
        process.kill()
    assert list(tmp_path.rglob(".*"))
    mask_video(Bright(), video, tmp_path / name)
    assert not list(tmp_path.rglob(".*"))


def test_a_live_process_keeps_its_files(tmp_path, video):
    with stalled(video, tmp_path / "theirs") as process:
        mask_video(Bright(), video, tmp_path / "ours")
        process.communicate("\n")
    assert positions(masks_in(tmp_path / "theirs")) == list(range(20))
    assert not list(tmp_path.rglob(".*"))


def test_output_that_appears_meanwhile_is_not_replaced(tmp_path, video):
    class Overtaken(Bright):
        def segment(self, windows):
            (tmp_path / "out.mp4").write_text("theirs")
            return super().segment(windows)

    with pytest.raises(UserError, match="already exists"):
        mask_video(Overtaken(), video, tmp_path / "out.mp4")
    assert (tmp_path / "out.mp4").read_text() == "theirs"


def test_memory_does_not_grow_with_length(tmp_path):
    peaks = []
    for length in (40, 400):
        path = save_video(tmp_path / f"{length}.mp4", pictures(20) * (length // 20))
        tracemalloc.start()
        mask_video(Bright(), path, tmp_path / f"out{length}.mp4")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_backgrounds_play_behind_the_objects_in_a_seeded_order(tmp_path, video):
    grey = [np.full((20, 50, 3), level, np.uint8) for level in (10, 50, 90, 130)]
    save_video(tmp_path / "rooms/moving.mp4", grey[:3])
    save_image(tmp_path / "rooms/still.png", grey[3])
    (tmp_path / "rooms/broken.jpg").write_text("no picture")

    def levels(out, **options):
        mask_video(Bright(), video, tmp_path / out, backgrounds=tmp_path / "rooms", **options)
        frames = [read_image(path) for path in find_images(tmp_path / out)]
        assert positions(frames) == list(range(20))
        return [round(frame[3, 90, 0] / 10) * 10 for frame in frames]

    held = levels("a", hold=4)
    assert {tuple(held[at : at + 4]) for at in range(0, 20, 4)} == {(10, 50, 90, 10), 4 * (130,)}
    assert held == levels("b", hold=4)
    assert any(held != levels(f"c{seed}", hold=4, seed=seed) for seed in (1, 2, 3))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"backgrounds": "absent"}, "does not exist"),
        ({"backgrounds": ""}, "is empty"),
        ({"backgrounds": __file__}, "not a video|no video"),
        ({"hold": 3}, "Give --backgrounds"),
        ({"parts": True}, "Give --out a folder"),
    ],
)
def test_unusable_options_are_refused(tmp_path, video, options, cause):
    with pytest.raises(UserError, match=cause):
        mask_video(Bright(), video, tmp_path / "out.mp4", **options)
    assert list(tmp_path.iterdir()) == [video]
