"""What keeps a run's record and scores true, and what may change without harm."""

import json
import shutil

import numpy as np
import pytest
import tiny
import torch
import toy
from PIL import Image

import tstm
from tstm.core import resources
from tstm.rl import scoring as playing

SHORT = tiny.SETTINGS | {"steps": 8, "refine.teacher_epochs": 1}


def read(path):
    return json.loads(path.read_text())


def train(out, changes=None, task=toy.TASK, **options):
    options |= {"recipe": "smoke", "threads": 1, "evaluate": False}
    return tstm.train(task, settings=SHORT | (changes or {}), out=out, **options).path


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("safeguards")
    (folder / "photos").mkdir()
    Image.new("RGB", (40, 30), "green").save(folder / "photos/lawn.jpg")
    return train(folder / "run", {"backgrounds": folder / "photos"})


@pytest.fixture
def own(finished, tmp_path):
    """A copy of the finished run, and the settings that resume it."""
    return shutil.copytree(finished, tmp_path / "run"), {"backgrounds": finished.parent / "photos"}


@pytest.mark.parametrize("role", ["teacher", "student"])
def test_a_segmenter_with_other_networks_is_refused(finished, tmp_path, role):
    with pytest.raises(tstm.UserError, match=rf"segmenter\.{role}\.blocks is \d+ there and 7 here"):
        train(tmp_path / "run", {f"segmenter.{role}.blocks": 7}, segmenter=finished)
    assert not (tmp_path / "run").exists()


def test_a_segmenter_that_is_taken_over_keeps_its_origin(finished, tmp_path, caplog):
    changes, source = {"segmenter.student.epochs": 9, "refine.at": None}, finished
    for name in ("second", "third"):
        caplog.clear()
        source = train(tmp_path / name, changes, "toy:ToyStripes-v0", segmenter=source)
        assert f"trained on {toy.TASK}, not toy:ToyStripes-v0" in caplog.text
        origin, first = read(source / "run.json")["segmenter_origin"], read(finished / "run.json")
        assert origin["backgrounds"] == first["backgrounds"]
        assert origin["settings"]["segmenter"] == first["settings"]["segmenter"]


@pytest.mark.parametrize(("steps", "warned"), [(5, True), (6, False)])
def test_a_run_that_ends_before_its_first_update(tmp_path, caplog, steps, warned):
    train(tmp_path, {"tstm.segmentation": False, "env.size": 52, "view.shrink": 2, "steps": steps})
    assert ("ends before its first update" in caplog.text) == warned
    assert (read(tmp_path / "rl/done.json")["updates"] == 0) == warned


def test_replay_and_backgrounds_may_move_and_a_new_policy_has_no_scores(finished, own, tmp_path):
    run, settings = own
    moved = shutil.copytree(settings["backgrounds"], tmp_path / "moved")
    shutil.rmtree(run / "rl")
    (run / "evaluation.json").write_text("{}")
    train(run, {"backgrounds": moved, "replay.on_disk": True})
    assert not (run / "evaluation.json").exists()
    assert tiny.numbers(run)["rl/metrics.jsonl"] == tiny.numbers(finished)["rl/metrics.jsonl"]
    (moved / "lawn.jpg").rename(moved / "other.jpg")
    for other in (moved, None):
        with pytest.raises(tstm.UserError, match="other settings: backgrounds is"):
            train(run, {"backgrounds": other})


@pytest.mark.parametrize("part", ["..", ".", "video_hard", "video_hard/video0.mp4"])
def test_evaluation_videos_are_no_backgrounds(tmp_path, monkeypatch, part):
    (tmp_path / "data/video_hard").mkdir(parents=True)
    (tmp_path / "data/video_hard/video0.mp4").touch()
    with pytest.raises(tstm.UserError, match="would train on the evaluation videos"):
        train(tmp_path / "run", {"backgrounds": tmp_path / "data" / part}, data=tmp_path / "data")
    monkeypatch.setenv("TSTM_DATA", str(tmp_path / "data"))
    settings = {"backgrounds": tmp_path / "data" / part}
    with pytest.raises(tstm.UserError, match="would train on the evaluation videos"):
        tstm.train_segmenter(toy.TASK, settings=settings, out=tmp_path / "run", threads=1)
    assert not (tmp_path / "run").exists()


def test_a_finished_runs_segmenter_is_that_of_its_policy(own):
    run, _ = own
    for stage in ("student", "refine_student"):
        (run / stage / "weights.safetensors").write_bytes(b"cut")
    found, used = tstm.load_segmenter(run), tstm.load_policy(run).perception.segmenter
    assert all(map(torch.equal, found.parameters(), used.parameters()))


def test_the_advice_for_a_damaged_teacher_mends_the_run(finished, own):
    run, settings = own
    for stage in (run / "rl", *run.glob("refine_*")):
        shutil.rmtree(stage)
    (run / "teacher/weights.safetensors").write_bytes(b"cut")
    with pytest.raises(tstm.UserError, match=f"delete {run / 'teacher'} and {run / 'student'},"):
        train(run, settings)
    for stage in ("teacher", "student"):
        shutil.rmtree(run / stage)
    policy = train(run, settings) / "policy.safetensors"
    assert policy.read_bytes() == (finished / policy.name).read_bytes()


def test_windows_of_another_type_or_shape_are_refused(finished):
    good = np.zeros((1, 3, toy.SIZE, toy.SIZE, 3), np.uint8)
    wrong = [good / 255, good[0], good[:0], good[:, 1:], good[:, :, 4:], torch.tensor(good)]
    for call in (tstm.load_policy(finished).act, tstm.load_segmenter(finished).segment):
        assert len(call(good)) == 1
        for windows in wrong:
            with pytest.raises(tstm.UserError, match=r"takes uint8 \[batch, 3, 32, 32, 3\], not"):
                call(windows)


def test_a_copy_for_the_cpu_keeps_no_features(finished):
    policy = tstm.load_policy(finished)
    policy.act(np.zeros((1, 3, toy.SIZE, toy.SIZE, 3), np.uint8))
    assert not policy.cpu_copy()._stream._last
    assert policy._stream._last


@pytest.mark.parametrize(("memory", "workers"), [(1e12, 4), (1.3e9, 2), (1e8, 0)])
def test_evaluation_starts_only_the_workers_that_fit(own, monkeypatch, memory, workers):
    asked, play_all = [], playing._play_all

    def play_here(player, jobs, count):
        asked.append(count)
        return play_all(player, jobs, min(count, 1))

    monkeypatch.setattr(playing, "_play_all", play_here)
    monkeypatch.setattr(resources, "available_memory", lambda: memory)
    scores = tstm.evaluate(own[0], scenes=["train"], episodes=10, threads=16)
    assert (asked, len(scores["scenes"]["train"]["returns"])) == ([workers], 10)
