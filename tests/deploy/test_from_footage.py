"""A segmenter from labelled footage alone."""

import os
import subprocess
import sys

import numpy as np
import pytest
import toy
from footage import disc, pictures, save_sequence, save_video
from PIL import Image

import tstm
from tstm.cli.main import main
from tstm.core.errors import UserError
from tstm.core.types import mask_iou
from tstm.labels.store import load_clips

WITHOUT_OPENGL = """
import sys
sys.modules.update(dict.fromkeys(["mujoco", "dm_control", "OpenGL", "pygame"]))
from tstm.cli.main import main
sys.exit(max(main(line.split("|")) for line in sys.argv[1:]))
"""


def clip(count=12):
    masks = np.stack([disc(i) for i in range(count)])
    return tstm.Clip(np.stack(pictures(count)), masks.astype(np.uint8) * 255)


def train(clips, out, settings=None):
    settings = toy.SMALL | (settings or {})
    return tstm.train_segmenter(clips, recipe="smoke", settings=settings, out=out, threads=1)


def test_footage_help_masking_and_export_need_no_opengl(tmp_path, toy_run):
    for name in ("one", "two"):
        save_sequence(tmp_path / "set", name, 6, palette=False)
    save_video(tmp_path / "clip.mp4", pictures(3))
    lines = [
        "segmenter|set|--recipe|smoke|--env.size|32|--threads|1|--out|seg",
        "mask|seg|clip.mp4|--out|masks|--threads|1",
        f"export|{toy_run}|--out|policy.onnx",
        "mask|policy.onnx|clip.mp4|--out|cut.mp4",
        *(f"{name}|--help" for name in ("train", "eval", "preview", "export", "segmenter", "mask")),
    ]
    command = [sys.executable, "-c", WITHOUT_OPENGL, *lines]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"MUJOCO_GL": "none"}, check=True)
    assert [Image.open(path).size for path in (tmp_path / "masks").iterdir()] == 3 * [(96, 64)]
    first = load_clips(tmp_path / "seg/labels/clips.safetensors")[0]
    assert first.masks[0].mean() == pytest.approx(disc(0, 64, 48).mean(), abs=0.01)  # uncropped


def test_clips_teach_a_segmenter_that_masks_video_and_starts_a_run(tmp_path):
    longer = {"segmenter.teacher.epoch_batches": 30, "segmenter.augment": "none"}
    run = train([clip(20), clip(16)], tmp_path / "seg", longer)
    video = save_video(tmp_path / "clip.mp4", pictures(10))
    tstm.mask_video(tstm.load_segmenter(run), video, tmp_path / "masks")
    found = np.stack([Image.open(path) for path in sorted((tmp_path / "masks").iterdir())]) > 0
    assert mask_iou(found, clip(10).masks > 0).mean() > 0.6

    assert train([clip(20), clip(16)], tmp_path / "seg", longer) == run
    with pytest.raises(UserError, match="other settings"):
        train([clip(20), clip(15)], tmp_path / "seg", longer)
    words = ["--segmenter", str(run.path), "--no-eval", "--out", str(tmp_path / "rl")]
    assert main([*toy.SMOKE, *words]) == 0
    ours, theirs = (tstm.load_segmenter(folder).state_dict() for folder in (tmp_path / "rl", run))
    assert all((ours[name] == theirs[name]).all() for name in theirs)


@pytest.mark.parametrize(
    ("footage", "settings", "cause"),
    [
        ([], {}, "at least two"),
        ([clip().frames], {}, "Give tstm.Clip"),
        ([tstm.Clip(clip().frames)], {}, "masks of clip 0 are missing"),
        ([clip(), tstm.Clip(clip().frames, clip(5).masks)], {}, r"clip 1 are of shape \(5,"),
        (tstm.Clip(clip().frames / 255, clip().masks), {}, "float64"),
        (tstm.Clip(clip().frames, 0 * clip().masks), {}, "Every mask is empty"),
        (tstm.Clip(clip().frames, clip().masks * np.nan), {}, "clip 0 .* NaN"),
        (tstm.Clip(clip().frames, 255 - clip().masks), {}, "nearly full"),
        ([clip(), clip(), tstm.Clip(clip().frames, ~clip().masks)], {}, "clip 2 .* inverted"),
        (tstm.Clip(clip().frames, clip().masks[:, ::-1]), {}, "upside down"),
        (clip(), {"labels": "motion"}, "Leave out --labels"),
        ("./absent", {}, "does not exist"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(tmp_path, footage, settings, cause):
    with pytest.raises(UserError, match=cause):
        train(footage, tmp_path / "seg", settings)
    assert not (tmp_path / "seg").exists()


@pytest.mark.skipif(not os.environ.get("TSTM_TEST_WIDE"), reason="slow: set TSTM_TEST_WIDE=1")
def test_a_segmenter_of_windows_is_exported_with_its_parts(tmp_path):
    two = tstm.Clip(clip().frames, (clip().masks > 0) * np.where(np.arange(64) < 38, 3, 5)[:, None])
    longer = {"segmenter.teacher.epoch_batches": 30, "segmenter.augment": "none"}
    run = train(two, tmp_path / "seg", longer | {"segmenter.parts": 2})
    assert tstm.export(run, tmp_path / "seg.onnx")["part_numbers"] == [3, 5]
    video, found = save_video(tmp_path / "clip.mp4", pictures(6)), []
    for name in ("seg", "seg.onnx"):
        out = tmp_path / f"{name}-masks"
        tstm.mask_video(tstm.load_segmenter(tmp_path / name), video, out, parts=True)
        found.append(np.stack([Image.open(path) for path in sorted(out.iterdir())]))
    assert set(np.unique(found[0])) == {0, 3, 5} and (found[0] == found[1]).mean() > 0.999


def test_the_object_numbered_zero_is_learned(tmp_path):
    ids = np.where(clip().masks, 0, -1)
    run = train(tstm.Clip(clip().frames, ids), tmp_path / "seg")
    (stored,) = load_clips(run.path / "labels/clips.safetensors")
    assert stored.masks.mean() == pytest.approx(disc(0).mean(), rel=0.15)


def test_noise_on_white_makes_no_parts(tmp_path):
    noise = np.random.default_rng(0).integers(0, 9, clip().masks.shape, np.uint8)
    noisy = tstm.Clip(clip().frames, clip().masks - noise * (clip().masks > 0))
    run = train(noisy, tmp_path / "seg", {"segmenter.parts": 24})
    assert tstm.load_segmenter(run).parts == (1,)


def test_square_crops_are_not_stretched_and_a_run_keeps_its_recipe(tmp_path):
    folder, short = save_sequence(tmp_path / "set", "one", 8), {"epochs": 1, "epoch_batches": 1}
    settings = {"segmenter.student": short, "labels.davis.crop": True, "env.size": 48}
    options = {"settings": settings, "out": tmp_path / "seg", "threads": 1}
    run = tstm.train_segmenter(folder, recipe="footage", **options)
    assert tuple(tstm.load_segmenter(run).shape) == (48, 48)
    assert tstm.train_segmenter(folder, **options) == run


def test_an_inverted_data_set_is_refused_before_anything_is_written(tmp_path):
    for path in save_sequence(tmp_path / "set", "one", 6, palette=False).rglob("*.png"):
        Image.fromarray(~np.array(Image.open(path))).save(path)
    with pytest.raises(UserError, match="inverted"):
        train(tmp_path / "set", tmp_path / "seg")
    assert not (tmp_path / "seg").exists()


def test_a_folder_named_like_a_task_gets_none_of_its_tuning(tmp_path, monkeypatch):
    def stop(job):
        recipes.append(job.recipe.model_dump(exclude={"labels": {"source"}}))
        raise KeyboardInterrupt

    recipes = []
    monkeypatch.setattr("tstm.run.footage.check_segmenter_fits", stop)
    for name in ("kitchen", "reach", "walker_walk"):
        with pytest.raises(KeyboardInterrupt):
            tstm.train_segmenter(save_sequence(tmp_path / name, "a", 2), out=tmp_path / "seg")
    assert recipes[0] == recipes[1] == recipes[2]


def test_frames_too_large_for_the_memory_are_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr("tstm.core.resources.available_memory", lambda: 8e9)
    clip = tstm.Clip(np.zeros((2, 8, 8, 3), np.uint8), np.ones((2, 8, 8), bool))
    with pytest.raises(tstm.UserError, match=r"needs about 16\.8 GB .* Lower --env\.size"):
        tstm.train_segmenter(
            clip, recipe="paper", settings={"env.size": 512}, out=tmp_path / "run", threads=1
        )
    assert not list(tmp_path.iterdir())


def test_a_run_takes_the_labels_of_a_segmenter_for_real_frames(tmp_path):
    folder, short = save_sequence(tmp_path / "set", "one", 8), {"epochs": 1, "epoch_batches": 1}
    settings = {"segmenter.student": short}
    run = tstm.train_segmenter(folder, recipe="footage", settings=settings, out=tmp_path / "seg")
    words = ["--segmenter", str(run.path), "--no-eval", "--out", str(tmp_path / "rl")]
    assert main([*toy.SMOKE, *words]) == 0
    assert tstm.load_segmenter(tmp_path / "rl").settings.architecture == "compact"
    assert len(load_clips(tmp_path / "rl/labels/clips.safetensors")[0].frames) == 5
