"""A suite and a label source, added to a copy of the package in one file each."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from made_up_runs import make_run

import tstm
from tstm.labels.store import load_clips

GUIDE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
SUITE, SOURCE = (block.partition("```")[0] for block in GUIDE.split("```python")[1:])
MORE = """test_scenes=("fog", "snow"),
    pooled=True,
    missing=lambda scene, data: "snow needs a winter." if scene == "snow" else None,
    published={"The Dot Paper": {"dot_left": {"fog": {"SAC": [4.25, 0.5]}}}}"""
SWEEP = """
recipe = "smoke"
tasks = ["dot_left", "dot_right"]
methods = ["sac"]
seeds = [0]
settings = { steps = 24, env.episode_steps = "none" }
"""
LABELLED = """
recipe = "smoke"
tasks = ["dot_left"]
seeds = [0]
settings = { steps = 24, env.size = 32, labels.source = "redness", labels.redness.level = 150 }
"""


@pytest.fixture
def package(tmp_path):
    return Path(shutil.copytree(Path(tstm.__file__).parent, tmp_path / "src/tstm"))


def command(package, line, status=0):
    done = subprocess.run(
        [sys.executable, "-m", "tstm", *line.split()],
        cwd=package.parents[1],
        env=os.environ | {"PYTHONPATH": str(package.parent)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def test_it_reaches_training_a_sweep_and_the_report(package, tmp_path):
    (package / "envs/suites/dots.py").write_text(SUITE.replace('test_scenes=("fog",)', MORE))
    (tmp_path / "dots.toml").write_text(SWEEP)

    (package / "labels/sources/redness.py").write_text(SOURCE)
    (tmp_path / "labelled.toml").write_text(LABELLED)

    said = command(package, "sweep labelled.toml --workers 1 --threads 1 --out runs/labelled")
    run = tmp_path / "runs/labelled/dot_left/tstm/seed0"
    assert json.loads((run / "run.json").read_text())["settings"]["labels"]["redness"] == {
        "level": 150
    }
    assert {
        clip.masks.sum() / len(clip.masks) for clip in load_clips(run / "labels/clips.safetensors")
    } == {64}
    scores = json.loads((run / "evaluation.json").read_text())["scenes"]
    assert list(scores) == ["train", "fog"] and scores["fog"]["mask_iou"] is not None
    assert "snow needs a winter." in said
    (package / "labels/sources/redness.py").unlink()
    assert "fog" in command(package, f"eval {run} --threads 1")

    command(package, "sweep dots.toml --workers 1 --threads 1 --out runs/sweep")
    command(package, "report runs")
    with (tmp_path / "report/tables.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["scene"] == "fog"]
    cells = {(row["metric"], row["task"], row["method"]): row for row in rows}
    assert (
        float(cells["return", "dot_left", "TSTM labels=redness"]["value"]) == scores["fog"]["mean"]
    )
    left, right = (cells["return", task, "SAC"] for task in ("dot_left", "dot_right"))
    assert (left["published"], left["published_source"]) == ("4.25", "The Dot Paper")
    for metric in ("return", "iqm"):
        pooled = float(cells[metric, "dot_left+dot_right", "SAC"]["value"])
        assert pooled == pytest.approx((float(left["value"]) + float(right["value"])) / 2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"dot_left", "dot_right"', '"dot_left", "Reach"', "dots and reach both have 'reach'"),
        ("SUITE =", "DOTS =", "dots.py must define `SUITE"),
        ('headline=("fog",)', 'headline=("smog",)', "names 'smog'"),
    ],
)
def test_a_slip_in_it_is_named(package, old, new, message):
    (package / "envs/suites/dots.py").write_text(SUITE.replace(old, new))
    make_run(package.parents[1] / "run")
    assert message in command(package, "report run", status=2)
