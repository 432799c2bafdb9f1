"""A score belongs to its conditions, and a row to its code."""

import csv
import json
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import toy
from env_samples import numbered_videos, write_clip
from PIL import Image

import tstm
from tstm.cli.main import main
from tstm.core import runs
from tstm.core.files import file_digest, write_json
from tstm.core.locks import locked
from tstm.core.metrics import read_metrics
from tstm.envs import scene_data
from tstm.recipes.resolve import resolve_recipe
from tstm.run.scores import LOCK
from tstm.sweep.grid import read_sweep
from tstm.sweep.plan import make_plan

SHORT = {"env.size": 52, "env.episode_steps": 4, "steps": 10, "loop.random_steps": 4}
SHORT |= {"networks.hidden": 16}
ENV = "import toy\ndef make():\n    return toy.Signed(toy.Toy({!r}))\n"


def train(out, task=toy.SIGNED_TASK, settings=None, **options):
    options = {"method": "sac", "recipe": "smoke", "threads": 1} | options
    return tstm.train(task, settings=SHORT | (settings or {}), out=out, **options)


def own(run):
    return json.loads((Path(run) / "evaluation.json").read_text())["scenes"]


def kept(run):
    whole = Path(run).glob("scores/[!.]*.json")  # a hidden one is still being written
    return [json.loads(path.read_text())["scenes"] for path in whole]


def reported(folder):
    tstm.write_report(folder, Path(folder) / "report")
    return list(
        csv.DictReader((Path(folder) / "report/tables.csv").read_text("utf-8-sig").split("\n"))
    )


def returns(folder):
    return {(r["scene"], r["method"]): r for r in reported(folder) if r["metric"] == "return"}


def other_videos(folder):
    write_clip(folder / "video_hard/lab.mp4", [np.full((32, 32, 3), 250, np.uint8)] * 2)
    return folder


def as_released(run):
    """The first release stored no conditions."""
    shutil.rmtree(run.path / "scores")
    stored = json.loads((run.path / "evaluation.json").read_text())
    for score in stored["scenes"].values():
        del score["conditions"]
    (run.path / "evaluation.json").write_text(json.dumps(stored))


@pytest.mark.parametrize("released", [False, True])
def test_other_videos_replace_no_score_and_get_a_scene_of_their_own(tmp_path, released):
    first, mine = numbered_videos(tmp_path / "first"), other_videos(tmp_path / "mine")
    run = train(tmp_path / "run", data=first)
    played = own(run)["video_hard"]["conditions"]["data"]
    assert list(played) == [f"video{n}.mp4" for n in (0, 2, 10)]
    if released:
        as_released(run)
    before = own(run)
    found = tstm.evaluate(run, data=mine, threads=1)["scenes"]["video_hard"]
    assert found["mean"] != before["video_hard"]["mean"]
    assert train(run, data=mine).scores["scenes"]["video_hard"] == found
    assert train(run, data=first).scores["scenes"] == own(run) == before
    table = returns(run)
    assert float(table["video_hard", "SAC"]["value"]) == before["video_hard"]["mean"]
    assert float(table["video_hard, other data", "SAC"]["value"]) == found["mean"]


def test_every_evaluation_is_kept_with_its_conditions(tmp_path):
    run = train(tmp_path)
    before = own(run)
    for options in ({"seed": 3}, {"episodes": 2}, {"task": "toy:ToyStripes-v0"}):
        score = tstm.evaluate(run, threads=1, **options)["scenes"]
        assert score in kept(run) and options.items() <= score["train"]["conditions"].items()
    assert own(run) == before
    assert {scene for scene, _ in returns(run)} == {"train", "toy:ToyStripes-v0 train"}


@pytest.mark.parametrize("released", [False, True])
def test_a_completed_set_is_scored_anew_and_a_part_of_it_is_not(tmp_path, released):
    part, more = (numbered_videos(tmp_path / str(n), range(n)) for n in (1, 3))
    sweep = tmp_path / "sweep.toml"
    lines = [f"tasks = '{toy.SIGNED_TASK}'", "methods = 'sac'", "seed = 0", "recipe = 'smoke'"]
    sweep.write_text("\n".join([*lines, "[settings]", *(f"{k} = {v}" for k, v in SHORT.items())]))

    def plan(data):
        return make_plan(read_sweep(str(sweep)), tmp_path / "out", data).runs[0]

    run = train(tmp_path / "out" / plan(part).name, data=part)
    if released:
        as_released(run)
    early = own(run)["video_hard"]
    assert [plan(data).state for data in (part, more)] == ["finished", "started"]
    train(run, data=more)
    late = own(run)["video_hard"]
    assert "3 of the 100" in late["notes"][0] and {"video_hard": early} in kept(run)
    tstm.evaluate(run, data=part, threads=1)
    assert train(run, data=part).scores["scenes"]["video_hard"] == own(run)["video_hard"] == late
    assert [plan(data).state for data in (part, more)] == ["finished", "finished"]


def test_training_again_brings_the_published_score_forward(tmp_path, monkeypatch):
    data = numbered_videos(tmp_path / "data")
    known = {str(p.relative_to(data)): file_digest(p) for p in data.glob("*/*.mp4")}
    run = train(tmp_path / "run", data=other_videos(tmp_path / "mine"))
    mine = own(run)["video_hard"]
    assert "other content" in scene_data.describe("video_hard", {"video0.mp4": "0123"})[1]
    monkeypatch.setattr(scene_data, "published_digests", lambda: known)
    published = tstm.evaluate(run, data=data, threads=1)["scenes"]["video_hard"]
    assert own(run)["video_hard"] == mine and "other content" not in str(published["notes"])
    train(run, data=data)
    assert own(run)["video_hard"] == published and {"video_hard": mine} in kept(run)


def test_a_score_waits_for_another_that_is_being_stored(tmp_path):
    run = train(tmp_path, evaluate=False)
    with ThreadPoolExecutor(1) as pool, locked(tmp_path / LOCK, ""):
        waiting = pool.submit(tstm.evaluate, run, threads=1)
        while not kept(run) and not waiting.done():
            time.sleep(0.01)
        other = {"format": 1, "scenes": {"video_easy": {"mean": 1}}}
        write_json(tmp_path / "evaluation.json", other)
    assert waiting.result() and list(own(run)) == ["train", "video_easy"]


@pytest.fixture
def edit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setattr("sys.dont_write_bytecode", True)

    def write(background):
        Path("edited_env.py").write_text(ENV.format(background))
        sys.modules.pop("edited_env", None)

    yield write
    sys.modules.pop("edited_env", None)


def test_an_edited_environment_replaces_no_score_and_shares_no_row(edit):
    edit("plain")
    runs = [train(f"runs/{seed}", "edited_env:make", seed=seed) for seed in (0, 1)]
    before = own(runs[0])
    edit("stripes")
    found = tstm.evaluate(runs[0], threads=1)["scenes"]
    assert own(runs[0]) == before != found and found in kept(runs[0])
    with pytest.raises(tstm.UserError, match="its environment had another source"):
        train(runs[0], "edited_env:make")
    train("runs/2", "edited_env:make", seed=2)
    rows = [row for (scene, _), row in returns("runs").items() if scene == "train"]
    assert [row["n"] for row in rows] == ["2", "1"]


def test_two_lambdas_are_two_tasks(tmp_path):
    def task(background):
        return lambda: toy.Signed(toy.Toy(background))

    for seed, background in enumerate(["plain", "plain", "stripes"]):
        train(tmp_path / str(seed), task(background), seed=seed)
    assert [row["n"] for row in returns(tmp_path).values()] == ["2", "1"]
    with pytest.raises(tstm.UserError, match="other code"):
        train(tmp_path / "0", task("stripes"))


@pytest.mark.parametrize("task", ["mine:reach", "__main__:walker_walk", "mine:Pendulum-v1"])
def test_a_namesake_of_a_benchmark_gets_none_of_its_tuning(task):
    assert resolve_recipe(task, "quick", {}) == resolve_recipe("mine:other", "quick", {})


@pytest.mark.parametrize("way", ["link", "copy", "published"])
def test_test_clips_are_no_backgrounds_under_any_name(tmp_path, monkeypatch, way):
    clip = numbered_videos(tmp_path / "data") / "video_hard/video2.mp4"
    (tmp_path / "mine/deep").mkdir(parents=True)
    place = tmp_path / "mine/deep/holiday.mov"
    place.symlink_to(clip) if way == "link" else shutil.copy(clip, place)
    data = None if way == "published" else tmp_path / "data"
    if way == "published":
        known = {"video_hard/video2.mp4": file_digest(clip)}
        for module in ("scene_data", "backgrounds"):
            monkeypatch.setattr(f"tstm.envs.{module}.published_digests", lambda: known)
    with pytest.raises(tstm.UserError, match=r"holiday.mov, which is .*video2.mp4"):
        train(tmp_path / "run", settings={"backgrounds": tmp_path / "mine"}, data=data)


def test_a_run_and_its_export_are_not_scored_on_their_own_backgrounds(tmp_path):
    data = other_videos(tmp_path / "data")
    mine = shutil.copytree(data / "video_hard", tmp_path / "mine")
    run = train(tmp_path / "run", settings={"backgrounds": mine})
    tstm.export(run, tmp_path / "policy.onnx")
    shutil.rmtree(mine)
    for subject in (run, tmp_path / "policy.onnx"):
        with pytest.raises(tstm.UserError, match="among the training backgrounds"):
            tstm.evaluate(subject, data=data)
    assert list(own(run)) == ["train"]


def test_export_and_preview_replace_only_what_they_would_write_again(tmp_path):
    runs = [train(tmp_path / str(seed), seed=seed, evaluate=False) for seed in (0, 1)]
    out, picture = tmp_path / "policy.onnx", tmp_path / "lawn.jpg"
    Image.new("RGB", (400, 300), "white").save(picture)
    out.write_text("another model")
    writers = {
        out: lambda **options: tstm.export(runs[0], out, **options),
        picture: lambda **options: tstm.preview(toy.TASK, picture, recipe="smoke", **options),
    }
    for path, write in writers.items():
        before = path.read_bytes()
        with pytest.raises(tstm.UserError, match="--overwrite"):
            write()
        assert path.read_bytes() == before
        assert write(overwrite=True) == write()
    assert main(["export", str(runs[1].path), "--out", str(out)]) == 2


def test_an_evaluation_curve_ends_on_the_final_policy(tmp_path):
    run = train(tmp_path, settings={"evaluation.every": 4, "loop.envs": 1})
    points = [row for row in read_metrics(tmp_path / "rl") if "evaluation/train" in row]
    assert [row["agent_step"] for row in points] == [4, 8, 10]
    assert points[-1]["evaluation/train"] == run.scores["scenes"]["train"]["mean"]


def test_going_on_under_other_versions_is_recorded(tmp_path, monkeypatch):
    runs_ = [train(tmp_path / str(seed), seed=seed) for seed in (0, 1)]
    shutil.rmtree(tmp_path / "1/rl")
    later = runs.versions() | {"torch": "99"}
    monkeypatch.setattr("tstm.run.record.versions", lambda: later)
    for seed, run in enumerate(runs_):
        train(run, seed=seed)
        assert runs.RunFolder(run.path).record().get("resumed_with", []) == [later] * seed
    assert "then 99" in "".join(tstm.write_report(tmp_path, tmp_path / "report").warnings)


@pytest.mark.parametrize("method", ["sac", "ppo"])
def test_the_size_of_the_rewards_changes_nothing_but_the_digits(tmp_path, capsys, method):
    def scaled(factor):
        return lambda: gym.wrappers.TransformReward(gym.make("ToySigned-v0"), lambda r: factor * r)

    factors, window = (2**-10, 1, 2**10), np.full((1, 3, 52, 52, 3), 99, np.uint8)
    runs = [train(tmp_path / str(f), scaled(f), {"steps": 32}, method=method) for f in factors]
    assert len({tstm.load_policy(run).act(window).tobytes() for run in runs}) == 1
    mean = runs[0].scores["scenes"]["train"]["mean"]
    summary = tstm.write_report(runs[0], tmp_path / "report").summary
    assert float(summary.splitlines()[2].split()[-1]) == pytest.approx(mean, rel=0.01) and mean


def test_the_first_releases_one_episode_three_times_over_is_scored_again(tmp_path):
    run = train(tmp_path, settings={"evaluation.episodes": 3})
    right, wrong = own(run), {"train": {"mean": 8.0, "returns": [8.0] * 3, "notes": []}}
    shutil.rmtree(tmp_path / "scores")
    (tmp_path / "evaluation.json").write_text(json.dumps(run.scores | {"scenes": wrong}))
    assert train(tmp_path, settings={"evaluation.episodes": 3}).scores["scenes"] == right
    assert own(run) == right and wrong in kept(run)
