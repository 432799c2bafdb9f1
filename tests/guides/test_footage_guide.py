"""docs/footage.md runs as written, shortened. With TSTM_TEST_WIDE=1, SAM 2 itself labels."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import gymnasium as gym
import numpy as np
import pytest
from filmed import film, truth, use_stand_in
from footage import save_image, save_video
from PIL import Image

import tstm
from tstm.cli.main import main
from tstm.core.types import mask_iou
from tstm.media.masks import PALETTE, read_parts, write_parts
from tstm.media.video_reader import read_video

GUIDE = Path(__file__).parents[2] / "docs" / "footage.md"
SHORT = "--env.size 64 --segmenter.student.epochs 1 --segmenter.student.epoch-batches 150"
ADDED = {
    "label": "--count 4 --threads 1",
    "segmenter": f"{SHORT} --segmenter.student.batch 2 --threads 1",
}
ROOM = (200, 20, 20)
WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
from tstm.cli.main import main
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The working folder after the guide, and the names that its Python defined."""
    desk, names = tmp_path_factory.mktemp("desk"), {}
    save_video(desk / "clip.mp4", film(18))
    save_image(desk / "rooms" / "red.png", np.full((30, 20, 3), ROOM, np.uint8))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(desk)
        if not os.environ.get("TSTM_TEST_WIDE"):
            use_stand_in(patch)
        for kind, code in re.findall(r"```(\w+)\n(.*?)```", GUIDE.read_text("utf-8"), re.S):
            if kind == "python":
                exec(code, names)
            for line in code.splitlines() if kind == "sh" else ():
                _, *words = shlex.split(line)
                assert main(words + ADDED.get(words[0], "").split()) == 0, line
    return desk, names


def ious(found, true):
    return np.array([mask_iou(found == number, true == number) for number in (1, 2)])


def test_the_labels_and_the_robots_masks_are_right(followed):
    desk, names = followed
    for file in (desk / "labels/Annotations/clip").iterdir():
        assert ious(read_parts(file)[0], truth(int(file.stem))).min() > 0.9
    assert ious(names["parts"], truth(0)).min() > 0.7
    assert (names["height"], names["width"]) == (48, 80)


def test_the_reported_iou_is_that_of_the_written_masks_on_the_held_out_frame(followed):
    desk, _ = followed
    scores = json.loads((desk / "runs/arm/mask_check/done.json").read_text())
    labelled = sorted((desk / "labels/Annotations/clip").iterdir())
    held = labelled[(len(labelled) - 1) // 2]
    expected = ious(read_parts(desk / "parts" / f"0{held.name}")[0], read_parts(held)[0])
    assert scores["frames"] == 1 and expected.min() > 0.7
    assert [scores["objects"][n] for n in "12"] == pytest.approx(expected, abs=0.02)


def test_the_objects_are_on_the_new_background(followed):
    frames = list(read_video(followed[0] / "elsewhere.mp4"))
    is_room = np.abs(frames[5].astype(int) - ROOM).max(-1) < 20
    assert len(frames) == 18 and mask_iou(~is_room, truth(5) > 0) > 0.7


def test_run_and_file_agree_at_any_size(followed):
    desk, _ = followed
    run, file = (tstm.load_segmenter(desk / name) for name in ("runs/arm", "arm.onnx"))
    windows = np.stack(film(3, 0.5))[:, None]
    found = file.segment(windows)
    assert found.shape == (3, 180, 320) and mask_iou(found, run.segment(windows)).min() > 0.995

    class Camera(gym.Env):
        observation_space = gym.spaces.Box(0, 255, (180, 320, 3), np.uint8)

        def reset(self, seed=None, options=None):
            return windows[0, 0], {}

    seen, _ = tstm.MaskObservation(Camera(), file).reset()
    assert np.array_equal(seen, windows[0, 0] * found[0, ..., None])
    with pytest.raises(tstm.UserError, match="not float64"):
        file.segment(windows / 255)


@pytest.mark.parametrize("name", ["runs/arm", "arm.onnx"])
def test_frames_of_another_shape_are_not_stretched(followed, tmp_path, name):
    """The arm at the same size, as a turned camera would show it."""
    wide, true = film(1)[0], np.pad(truth(0)[:, 90:450], ((0, 280), (0, 0)))
    tall = np.pad(wide[:, 90:450], ((0, 280), (0, 0), (0, 0)), "edge")
    for index, frame in enumerate([wide, tall, wide]):
        save_image(tmp_path / "mixed" / f"{index}.png", frame)
    words = [str(followed[0] / name), str(tmp_path / "mixed"), "--out", str(tmp_path / "parts")]
    assert main(["mask", *words, "--parts", "--threads", "1"]) == 0
    first, found, last = (read_parts(file)[0] for file in sorted((tmp_path / "parts").iterdir()))
    assert np.array_equal(first, last) and mask_iou(found == 1, true == 1) > 0.8

    segmenter = tstm.load_segmenter(followed[0] / name)
    logits = segmenter.outline(cv2.resize(tall, (48, 80))[None, None])[1][0]
    assert mask_iou(found > 0, cv2.resize(logits, (360, 640)) > 0) > 0.95
    assert mask_iou(segmenter.segment(tall[None, None])[0], found > 0) > 0.999


def test_the_robots_snippet_keeps_a_tall_frames_shape(followed, tmp_path, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", GUIDE.read_text("utf-8"), re.S)
    shutil.copy(followed[0] / "arm.onnx", tmp_path)
    save_video(tmp_path / "clip.mp4", [np.pad(film(1)[0][:, :360], ((0, 280), (0, 0), (0, 0)))])
    monkeypatch.chdir(tmp_path)
    exec(code, names := {})
    assert names["small"].shape == (80, 48, 3)
    assert mask_iou(names["parts"][:360] == 1, truth(0)[:, :360] == 1) > 0.7


def test_the_check_shows_each_object_as_labelled_and_as_found(followed):
    desk, _ = followed
    labelled = sorted((desk / "labels/Annotations/clip").iterdir())
    true = cv2.resize(read_parts(labelled[1])[0], (400, 225), interpolation=cv2.INTER_NEAREST)
    sheet = np.array(Image.open(desk / "runs/arm/mask_check/masks.png")).astype(int)
    frame, label, found = (row[1:-1, 1:-1] for row in np.split(sheet, 3))
    for row, least in ((label, 0.9), (found, 0.6)):
        for number in (1, 2):
            tinted = np.abs(2 * row - frame - PALETTE[number]).max(-1) < 30
            assert mask_iou(tinted[20:], true[20:] == number) > least  # below the caption


def test_a_mistaken_segmenter_is_answered_with_the_right_one(followed, monkeypatch, capsys):
    monkeypatch.chdir(followed[0])
    for words, cause in {
        "clip.mp4 arm.onnx": "tstm mask arm.onnx clip.mp4",
        "clip.mp4 runs/arm": "tstm mask runs/arm clip.mp4",
        "arm.onx clip.mp4": "`tstm export` wrote, such as arm.onnx",
        "amr.onnx clip.mp4": "such as arm.onnx",
        "runs/amr clip.mp4": "such as runs/arm",
        "labels clip.mp4": "is no run and no .onnx file. Name a run of `tstm segmenter`",
    }.items():
        assert main(["mask", *words.split(), "--out", "never"]) == 2
        assert cause in capsys.readouterr().err


def test_an_interrupted_run_asks_for_its_command_again(followed, tmp_path, capsys):
    unfinished = shutil.ignore_patterns("student", "mask_check")
    run = shutil.copytree(followed[0] / "runs/arm", tmp_path / "run", ignore=unfinished)
    assert main(["export", str(run), "--out", str(tmp_path / "arm.onnx")]) == 2
    assert "Repeat its `tstm segmenter` command" in capsys.readouterr().err


def test_the_settings_of_a_folder_are_those_that_its_run_got(followed, capsys):
    desk, _ = followed
    assert main(["segmenter", str(desk / "labels"), "--settings", "--env.size", "64"]) == 0
    lines = capsys.readouterr().out.splitlines()
    for line in ("segmenter.student.architecture unet", "labels.davis.crop false", "env.size 64"):
        assert f"--{line}" in lines
    assert "--segmenter.student.epochs 40" in lines
    assert main(["segmenter", "--help"]) == 0
    assert "footage (default" in " ".join(capsys.readouterr().out.split())


def test_the_settings_of_a_begun_run_are_its_own(followed, tmp_path, capsys):
    desk, _ = followed
    record = json.loads((desk / "runs/arm/run.json").read_text())
    record["settings"]["segmenter"]["student"]["lr"] = 0.125  # as if it had been the default
    (tmp_path / "run.json").write_text(json.dumps(record))
    assert main(["segmenter", str(desk / "labels"), "--settings", "--out", str(tmp_path)]) == 0
    assert "--segmenter.student.lr 0.125" in capsys.readouterr().out.splitlines()


def test_the_file_masks_without_torch_and_is_no_policy(followed, tmp_path):
    desk, _ = followed
    words = ["mask", desk / "arm.onnx", desk / "rooms", "--out", tmp_path / "masks"]
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *words], check=True)
    assert read_parts(tmp_path / "masks/000000.png")[0].shape == (30, 20)
    with pytest.raises(tstm.UserError, match="only a segmenter"):
        tstm.load_policy(desk / "arm.onnx")
    with pytest.raises(tstm.UserError, match="is not this segmenter"):
        tstm.export(
            desk / "runs/arm", save_video(tmp_path / "a.mp4", film(1)).rename(tmp_path / "a.onnx")
        )


def test_a_run_is_not_passed_off_as_that_of_mended_labels(followed, capsys):
    desk, _ = followed
    words = ["segmenter", str(desk / "labels"), "--out", str(desk / "runs/arm")]
    words += ADDED["segmenter"].split()
    assert main(words) == 0 and "1 held-out frame at its" in capsys.readouterr().err
    mask = desk / "labels/Annotations/clip/00000.png"
    before = mask.read_bytes()
    write_parts(mask, truth(1))
    assert main(words) == 2 and "labels have changed" in capsys.readouterr().err
    mask.write_bytes(before)
