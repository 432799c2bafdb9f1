"""A run that an earlier release wrote still works. If this fails, mend the code, not the run.

`recorded.npz` holds windows of the toy task, with the actions and masks that the run gave then.
Pictures, TensorBoard events and the teacher's weights are left out, for size.
"""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import toy

import tstm
from tstm.core.runs import RunFolder
from tstm.labels.store import load_clips
from tstm.recipes.resolve import validate
from tstm.report.manifest import read_manifest

STORED = Path(__file__).parents[1] / "stored" / "format_1"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "run", tmp_path / "run")


def stored_score():
    return json.loads((STORED / "run/evaluation.json").read_text())["scenes"]["train"]


def test_it_acts_and_segments_as_recorded(run):
    with np.load(STORED / "recorded.npz") as recorded:
        windows, actions, masks = (recorded[name] for name in ("windows", "actions", "masks"))
    assert np.ptp(actions, axis=0).min() > 0.01 and 0.01 < masks.mean() < 0.5
    np.testing.assert_allclose(tstm.load_policy(run).act(windows), actions, atol=2e-4)
    assert (tstm.load_segmenter(run).segment(windows) != masks).mean() < 1e-3


def test_its_export_acts_and_scores_as_recorded():
    with np.load(STORED / "recorded.npz") as recorded:
        found = tstm.load_policy(STORED / "policy.onnx").act(recorded["windows"])
        np.testing.assert_allclose(found, recorded["actions"], atol=2e-4)
    scores = tstm.evaluate(STORED / "policy.onnx", task=toy.TASK, scenes=["train"], threads=1)
    assert scores["scenes"]["train"]["returns"] == pytest.approx(
        stored_score()["returns"], abs=0.01
    )


def test_its_stages_can_be_read(run):
    assert load_clips(run / "labels/clips.safetensors")[0].frames.shape[1:] == (32, 32, 3)
    shutil.rmtree(run / "rl")
    (run / "policy.safetensors").unlink()
    with np.load(STORED / "recorded.npz") as recorded:
        found = tstm.load_segmenter(run).segment(recorded["windows"])
        assert (found != recorded["masks"]).mean() < 1e-3


def test_it_scores_as_recorded(run):
    score = tstm.evaluate(run, scenes=["train"], threads=1)["scenes"]["train"]
    assert score["returns"] == pytest.approx(stored_score()["returns"], abs=0.01)


def test_it_is_reported_on(run, tmp_path):
    tstm.write_report(run, tmp_path / "report")
    (row,) = csv.DictReader((tmp_path / "report/runs.csv").read_text("utf-8-sig").splitlines())
    assert float(row["return"]) == pytest.approx(stored_score()["mean"])


def test_its_settings_are_read_as_a_run_of_today_stores_them():
    """If this fails, a new setting is missing from `LATER_SETTINGS`, or a default has changed."""
    for path in STORED.rglob("run.json"):
        today = validate(json.loads(path.read_text())["settings"]).stored()
        assert RunFolder(path.parent).record()["settings"] == today
    for entry in read_manifest(STORED / "sweep").values():
        assert entry.settings == validate(entry.settings).stored()


def test_it_shares_a_row_with_a_seed_of_today(run, tmp_path):
    new = shutil.copytree(run, tmp_path / "new")
    record = json.loads((new / "run.json").read_text())
    record["settings"] = validate(record["settings"] | {"seed": 1}).stored()
    (new / "run.json").write_text(json.dumps(record))
    assert "(n=2)" in tstm.write_report([run, new], tmp_path / "report").summary


def test_its_sweep_is_reported_on(tmp_path):
    sweep = shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    shutil.copytree(STORED / "run", sweep / "toy/tstm/seed0")
    report = tstm.write_report(sweep, tmp_path / "report")
    assert "TSTM usual (n=1 of 2)" in report.summary
    assert [line.partition(": ")[2] for line in report.unfinished] == ["failed: The disk is full."]


@pytest.mark.parametrize("method", ["svea", "soda", "madi", "simgrl", "ppo"])
def test_each_kind_of_actor_acts_as_recorded(method):
    folder = STORED / "baselines" / method
    with np.load(folder / "recorded.npz") as recorded:
        windows, actions = recorded["windows"], recorded["actions"]
    assert np.ptp(actions, axis=0).max() > 1e-3
    np.testing.assert_allclose(tstm.load_policy(folder).act(windows), actions, atol=1e-4)


def assert_acts_as_recorded(run, folder, atol):
    with np.load(STORED / folder / "recorded.npz") as recorded:
        found = tstm.load_policy(run).act(recorded["windows"])
        np.testing.assert_allclose(found, recorded["actions"], atol=atol)


def test_a_paper_run_acts_and_scores_as_recorded(tmp_path):
    run = shutil.copytree(STORED / "paper", tmp_path / "run")
    assert_acts_as_recorded(run, "paper", 1e-5)
    stored = json.loads((run / "evaluation.json").read_text())["scenes"]["train"]["returns"]
    score = tstm.evaluate(run, threads=1, trust="toy")["scenes"]["train"]
    assert score["returns"] == pytest.approx(stored, abs=1e-3)


@pytest.mark.parametrize("name", ["unfinished_paper", "unfinished_quick"])
def test_an_unfinished_run_ends_where_its_release_would_have_taken_it(tmp_path, name):
    """Another processor rounds differently in the updates that are left."""
    run = shutil.copytree(STORED / name, tmp_path / "run")
    before = (run / "rl/metrics.jsonl").read_text()
    tstm.train(**json.loads((run / "command.json").read_text()), out=run, threads=1)
    assert before and (run / "rl/metrics.jsonl").read_text().startswith(before)
    assert_acts_as_recorded(run, name, 0.05)
