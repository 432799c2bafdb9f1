"""docs/footage.md runs as written, shortened. With TSTM_TEST_WIDE=1, SAM 2 itself labels."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from filmed import film, truth, use_stand_in
from footage import save_image, save_video

import tstm
from tstm.cli.main import main
from tstm.core.types import mask_iou
from tstm.media.masks import read_parts, write_parts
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
    assert main(words) == 0
    mask = desk / "labels/Annotations/clip/00000.png"
    before = mask.read_bytes()
    write_parts(mask, truth(1))
    assert main(words) == 2 and "labels have changed" in capsys.readouterr().err
    mask.write_bytes(before)
