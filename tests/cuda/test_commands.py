"""Whole runs on a GPU, and what a machine without one can do with them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny as tiny_run
import torch
import toy
from footage import save_sequence
from tiny_methods import tiny

import tstm
from tstm.cli.main import main
from tstm.core.metrics import read_metrics
from tstm.core.runs import RunFolder
from tstm.methods.table import METHODS


@pytest.mark.parametrize("recipe", ["code", "quick"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_on_the_gpu_and_the_papers_networks_unasked(method, recipe, tmp_path):
    settings = tiny(method, recipe, {"evaluation.every": 20})
    device = "auto" if recipe == "code" else "cuda"
    run = tstm.train(
        toy.TASK,
        method=method,
        recipe=recipe,
        settings=settings,
        out=tmp_path,
        threads=2,
        device=device,
    )
    rl = RunFolder(run.path).stage_summary("rl")
    assert rl["device"] == "cuda" and rl["updates"] >= 3
    assert 0 <= run.scores["scenes"]["train"]["mean"] <= toy.STEPS


@pytest.mark.parametrize(("first", "second"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_on_either_device_from_every_stage(first, second, tmp_path, monkeypatch):
    replace = Path.replace

    def stop_after_a_snapshot(partial, path):
        replace(partial, path)
        if path.stem == "snapshot":
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", stop_after_a_snapshot)
    statuses = []
    for device in 20 * [first, second]:
        statuses += [main(tiny_run.command(tmp_path, "--snapshot-seconds", 0, "--device", device))]
        if statuses[-1] != 130:
            break
    assert statuses[-1] == 0 and len(statuses) > 5
    assert [row["agent_step"] for row in read_metrics(tmp_path / "rl")] == [4, 8, 12, 16, 20, 24]


@pytest.mark.parametrize("route", ["motion", "flow", "folder", "self"])
def test_every_source_of_labels(route, tmp_path):
    for name in ("one", "two"):
        save_sequence(tmp_path / "set", name, 8)
    labels = {"labels": route if route in ("motion", "flow") else tmp_path / "set"}
    settings = tiny("tstm", "smoke", labels | {"self_label.enabled": route == "self"})
    run = tstm.train_segmenter(
        toy.TASK, recipe="smoke", settings=settings, out=tmp_path / "run", device="cuda"
    )
    student = RunFolder(run.path).stage_summary("student")
    assert student["device"] == "cuda" and np.isfinite(student["validation"]["loss"])


def test_a_machine_without_a_gpu_scores_and_exports_the_run(tmp_path):
    run, exported = tmp_path / "run", tmp_path / "policy.onnx"
    assert main(tiny_run.command(run, "--device", "cuda")) == 0
    scored = json.loads((run / "evaluation.json").read_text())["scenes"]["train"]["returns"]

    def without_gpu(*words):
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        command = [sys.executable, "-m", "tstm", *map(str, words)]
        return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout

    again = json.loads(without_gpu("eval", run, "--json", "--threads", 1))
    assert again["scenes"]["train"]["returns"] == pytest.approx(scored)
    without_gpu("export", run, "--out", exported)
    windows = np.random.default_rng(0).integers(256, size=(2, 3, 32, 32, 3), dtype="u1")
    on_gpu = tstm.load_policy(run).to("cuda").act(windows)
    assert tstm.load_policy(exported).act(windows) == pytest.approx(on_gpu, abs=1e-2)


def test_a_sweeps_workers_share_the_gpu(tmp_path):
    plan = f'recipe = "smoke"\ntasks = ["{toy.TASK}"]\nseeds = [0, 1]\nsettings.env.size = 32'
    (tmp_path / "toy.toml").write_text(plan)
    words = ["sweep", tmp_path / "toy.toml", "--out", tmp_path / "out", "--workers", 2]
    words += ["--device", "cuda"]
    assert main([str(word) for word in words]) == 0
    runs = (tmp_path / "out").glob("*/tstm/seed*")
    assert [RunFolder(run).stage_summary("rl")["device"] for run in runs] == ["cuda", "cuda"]


def test_a_full_gpu_is_explained(tmp_path, capsys):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-6)
    try:
        assert main(tiny_run.command(tmp_path, "--device", "cuda", "--sac.batch", 4096)) == 2
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert re.search("The GPU's memory|out of memory.*what holds the GPU", capsys.readouterr().err)
