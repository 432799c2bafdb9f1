"""Whole runs whose labels do not come from the simulator."""

import json

import numpy as np
import pytest
import torch
import toy
from footage import save_sequence
from tiny_methods import tiny, weights

import tstm
from tstm.core.types import Clip
from tstm.labels.store import load_clips
from tstm.labels.transfer import ShiftedWindows
from tstm.recipes.resolve import resolve_recipe
from tstm.segment.store import read_segmenter
from tstm.segment.windows import WindowSet


@pytest.fixture(scope="module")
def davis(tmp_path_factory):
    root = tmp_path_factory.mktemp("davis")
    for name in ("one", "two", "three"):
        save_sequence(root, name, 7, "480p")
    return root


def summary(run, stage):
    return json.loads((run.path / stage / "done.json").read_text())


def segmenter_run(out, changes, recipe="smoke"):
    settings = tiny("tstm", recipe, changes)
    return tstm.train_segmenter(toy.TASK, recipe=recipe, settings=settings, out=out, threads=1)


@pytest.mark.parametrize(
    ("method", "route"),
    [("tstm", route) for route in ("motion", "flow", "davis", "self", "simulator")]
    + [("madi_gt", "motion")],
)
def test_only_the_simulator_route_depends_on_true_masks(
    method, route, davis, tmp_path, monkeypatch
):
    """Labels, swaps and checkpoints all end up in the stored files, so compare those."""
    changes = {
        "labels": davis if route in ("davis", "self") else route,
        "labels.flow.pairs": 2,
        "self_label.enabled": route == "self",
        "segmenter.teacher.schedule": "plateau",  # validation picks the checkpoint
        "segmenter.teacher.epochs": 2,
        "segmenter.augment": "swap",
    } | ({"tstm.augment": "swap"} if method == "tstm" else {})

    def stored(name):
        options = {"settings": tiny(method, "smoke", changes), "threads": 1, "evaluate": False}
        run = tstm.train(toy.TASK, method=method, recipe="smoke", out=tmp_path / name, **options)
        files = run.path.rglob("*.safetensors")
        return {str(path.relative_to(run.path)): path.read_bytes() for path in files}

    def misleading(env, look=toy.Toy.look):
        frame, info = look(env)
        return frame, {"mask": np.roll(info["mask"], 2, 1)}

    honest = stored("honest")
    monkeypatch.setattr(toy.Toy, "look", misleading)
    assert {"policy.safetensors", "labels/clips.safetensors"} <= set(honest)
    assert (honest == stored("misled")) == (route != "simulator")


def test_a_set_in_davis_layout_teaches_the_segmenter(davis, tmp_path):
    changes = {"labels": davis, "env.size": 32, "window": 2, "segmenter.distil": False}
    changes |= {"segmenter.student.channels": (8, 8, 8), "segmenter.student.epoch_batches": 25}
    changes |= {"transfer.epochs": 2, "transfer.augment": False, "segmenter.inherit": True}
    run = segmenter_run(tmp_path, changes)
    assert summary(run, "student")["validation"]["iou"] > 0.7


def test_a_folder_has_the_papers_own_schedule(davis, tmp_path):
    paper = resolve_recipe("walker_walk", "paper", {"labels": davis})
    used = paper.transfer.applied(paper.segmenter)
    assert all((m.epochs, m.batch, m.lr) == (50, 32, 1e-3) for m in (used.teacher, used.student))
    assert used.augment == "none" and not paper.self_label.enabled

    def epochs(name, source):
        run = segmenter_run(tmp_path / name, {"labels": source, "transfer.epochs": 3}, "paper")
        return len(next((run.path / "teacher").glob("*.jsonl")).read_text().splitlines())

    assert (epochs("folder", davis), epochs("motion", "motion")) == (3, 1)


def test_self_labelling(davis, tmp_path):
    plain = segmenter_run(tmp_path / "plain", {"labels": davis})
    teacher = read_segmenter(plain.path / "teacher" / "weights.safetensors")
    frame = tstm.make_env(toy.TASK, size=teacher.size).reset(seed=0)[0]
    still = torch.tensor(frame).movedim(-1, 0).float().expand(1, 5, -1, -1, -1)
    threshold = teacher(still).sigmoid().mean().item()

    changes = {"self_label.enabled": True, "self_label.threshold": threshold, "self_label.shift": 2}
    run = segmenter_run(tmp_path / "self", {"labels": davis} | changes)
    clips = load_clips(run.path / "self_labels" / "clips.safetensors")
    window = torch.tensor(clips[1].frames[[0, 0, 0, 1, 2]]).movedim(-1, 1).float()
    expected = teacher(window[None])[0, -1].sigmoid().numpy() >= threshold
    assert len(clips) == 3 and 0 < expected.mean() < 1
    assert (clips[1].masks[2] == expected).mean() > 0.995

    used, first = (tstm.load_segmenter(folder).state_dict() for folder in (run, plain))
    own = read_segmenter(run.path / "self_student" / "weights.safetensors").state_dict()
    assert all(torch.equal(used[name], own[name]) for name in own)
    assert not all(torch.equal(used[name], first[name]) for name in own)


def test_a_self_labelled_student_is_taken_over(davis, tmp_path):
    changes = {"labels": davis, "self_label.enabled": True, "self_label.threshold": 0.04}
    source = segmenter_run(tmp_path / "source", changes)

    def taken(name, changes):
        options = {"settings": tiny("tstm", "smoke", changes), "threads": 1, "evaluate": False}
        run = tstm.train(toy.TASK, recipe="smoke", out=tmp_path / name, segmenter=source, **options)
        return weights(tstm.load_segmenter(run))

    assert torch.equal(taken("same", {"seed": 1}), weights(tstm.load_segmenter(source)))
    direct = read_segmenter(source.path / "student" / "weights.safetensors")
    assert torch.equal(taken("direct", {"self_label.enabled": False}), weights(direct))


def test_a_set_gives_only_windows_of_consecutive_frames(davis, tmp_path):
    run = segmenter_run(tmp_path, {"labels": davis})
    windows = WindowSet(load_clips(run.path / "labels" / "clips.safetensors"), 5).windows
    assert len(windows) == 3 * (7 - 4) and (np.diff(windows) == 1).all()


def test_madi_gt_announces_useless_labels(tmp_path, caplog):
    changes = {"labels": "motion", "labels.motion.threshold": 254, "labels.motion.share": 0.99}
    options = {"settings": tiny("madi_gt", "smoke", changes), "threads": 1, "evaluate": False}
    tstm.train(toy.TASK, method="madi_gt", recipe="smoke", out=tmp_path, **options)
    assert "nearly empty" in caplog.text


def test_self_labelling_needs_a_folder():
    with pytest.raises(tstm.UserError, match="needs --labels DIR"):
        resolve_recipe("reach", "quick", {"self_label.enabled": True, "labels": "motion"})


def test_frames_and_labels_shift_together():
    masks = np.random.default_rng(0).random((6, 12, 12)) < 0.3
    frames = np.repeat(masks[..., None], 3, 3) * np.uint8(255)
    batch = ShiftedWindows([Clip(frames, masks)], 2, 3, 0).batch(np.arange(6), torch.device("cpu"))
    assert torch.equal(batch.frames[:, :, 0], 255 * batch.labels)
    assert not np.array_equal(batch.labels[:, -1], masks)


@pytest.mark.parametrize(
    ("threshold", "warning"), [(1e-9, "nearly full"), (0.99999, "nearly empty")]
)
def test_useless_masks_are_announced_before_rl(threshold, warning, davis, tmp_path, caplog):
    changes = {"labels": davis, "env.size": 16, "window": 1, "self_label.enabled": True}
    changes |= {"self_label.threshold": threshold, "segmenter.student.epoch_batches": 30}
    changes |= {"segmenter.teacher.lr": 0.05, "self_label.augment": False}
    run = segmenter_run(tmp_path, changes)
    assert warning in caplog.text
    assert round(summary(run, "mask_check")["coverage"]) == (warning == "nearly full")


def test_masks_that_miss_the_agent_are_announced(tmp_path, monkeypatch, caplog):
    changes = {"labels": "motion", "env.size": 32, "window": 1, "segmenter.distil": False}
    changes |= {"segmenter.student.channels": (8, 8, 8), "segmenter.student.epoch_batches": 40}
    changes |= {"segmenter.augment": "none", "labels.episodes": 8}
    segmenter_run(tmp_path / "honest", changes)
    assert "miss the agent" not in caplog.text

    def elsewhere(env, look=toy.Toy.look):
        frame, info = look(env)
        return frame, {"mask": np.roll(info["mask"], 16, 1)}

    monkeypatch.setattr(toy.Toy, "look", elsewhere)
    segmenter_run(tmp_path / "misled", changes)
    assert "miss the agent" in caplog.text


def test_a_missing_mask_is_mentioned_once(tmp_path, caplog):
    save_sequence(tmp_path / "set", "one", 7, "480p")
    min((tmp_path / "set" / "Annotations").rglob("*.png")).unlink()
    segmenter_run(tmp_path / "run", {"labels": tmp_path / "set"})
    assert caplog.text.count("left unlabelled") == 1
