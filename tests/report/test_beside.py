"""What stands beside returns: success rates, random actions and other methods' published scores."""

import csv
import json
import shutil

import pytest
from footage import pictures, save_video
from made_up_runs import make_run, score_elsewhere, write

import tstm
from tstm.core.runs import RunFolder
from tstm.envs.dmc.gb2 import GB2_SCENES, GB2_TASKS
from tstm.report.manifest import write_manifest
from tstm.report.scores import score_table
from tstm.sweep.grid import read_sweep
from tstm.sweep.plan import make_plan
from tstm.sweep.run import _entries


def figures(runs, out, name="tables.csv"):
    report = tstm.write_report(runs, out)
    with (out / name).open(encoding="utf-8-sig") as file:
        return report, list(csv.DictReader(file))


def averages(rows, scene):
    pooled = (row for row in rows if "+" in row["task"] and row["metric"] == "return")
    return {r["method"]: float(r["value"] or r["published"]) for r in pooled if r["scene"] == scene}


def amend(run, header, score):
    stored = json.loads((run / "evaluation.json").read_text())
    stored["scenes"] = {scene: own | score for scene, own in stored["scenes"].items()}
    write(run / "evaluation.json", stored | header)


def test_dmcgb2_has_the_averages_that_sada_published(tmp_path):
    scores = {scene: 100.0 * n for n, scene in enumerate(GB2_SCENES)}
    save_video(tmp_path / "data/video_easy/video0.mp4", pictures(2))
    shutil.copytree(tmp_path / "data/video_easy", tmp_path / "data/video_hard")
    plan = make_plan(read_sweep("dmcgb2"), tmp_path, tmp_path / "data")
    assert [run.row.task.name for run in plan.runs] == list(GB2_TASKS)
    for command in plan.commands()[6:]:
        assert "any_view" in command.words and set(GB2_SCENES) <= set(command.then)
    write_manifest(tmp_path, _entries(plan))
    for run in plan.runs:
        about = {"task": run.row.task.name, "settings": {"env.action_repeat": 2}, "episodes": 0}
        make_run(tmp_path / run.name, scores, recipe="any_view", **about)
    report, rows = figures(tmp_path, tmp_path / "report")
    geometric, photometric = (averages(rows, f"gb2_{n}metric") for n in ("geo", "photo"))
    assert geometric == pytest.approx({"TSTM": 250, "SADA, published": 690}, abs=0.5)
    assert photometric == pytest.approx({"TSTM": 850, "SADA, published": 658}, abs=0.5)
    assert "EADream, published" in report.page.read_text()
    assert "clean scene" not in report.summary.partition("Return on walker_walk")[2]


def test_a_task_without_dmcgb2s_modes_stays_out_of_their_mean(tmp_path):
    for task, score in {"walker_walk": 600.0, "walker_stand": 800.0}.items():
        make_run(tmp_path / "runs" / task, dict.fromkeys(GB2_SCENES, score), task=task)
    make_run(tmp_path / "runs/b", 300.0, task="walker_run")
    _, rows = figures(tmp_path / "runs", tmp_path / "report")
    assert averages(rows, "gb2_geometric")["TSTM"] == 700


def test_dmc20_has_the_published_means_as_those_of_the_clean_scene(tmp_path):
    sweep = read_sweep("dmc20")
    for task in sweep.tasks:
        make_run(tmp_path / task, {"video_hard": 500.0}, task=task, episodes=0)
    _, rows = figures(tmp_path, tmp_path / "report")
    clean = {name.split(",")[0]: mean for name, mean in averages(rows, "train").items()}
    assert len(set(sweep.tasks)) == 20 and averages(rows, "video_hard") == {"TSTM": 500}
    assert (round(clean["DrQ-v2"]), round(clean["MR.Q"])) == (705, 818)
    for name in ("index.html", "tables.md", "tables.tex"):
        assert "MR.Q, published on the clean scene" in (tmp_path / "report" / name).read_text()


@pytest.mark.parametrize("name", ["dmc20", "dmcgb"])
def test_the_papers_tasks_get_clean_figures_only_in_dmc20(tmp_path, name):
    chosen = {"tasks": ["walker_walk"], "methods": ["tstm"], "seeds": ["0"]}
    plan = make_plan(read_sweep(name).narrowed(chosen, {}), tmp_path, None)
    write_manifest(tmp_path, _entries(plan))
    make_run(tmp_path / plan.runs[0].name, task="walker_walk", episodes=0)
    assert ("DrQ-v2" in tstm.write_report(tmp_path, tmp_path / "r").summary) == (name == "dmc20")


@pytest.mark.parametrize("short", [False, True])
def test_the_terminal_has_sada_beside_whole_episodes(tmp_path, short):
    task, score = "cartpole_swingup", {"mean": 800.0, "std": 4.0, "mask_iou": None, "notes": []}
    run = make_run(tmp_path, task=task, settings={"env.episode_steps": 5 if short else None})
    result = {"task": task, "method": "tstm", "episodes": 1, "true_masks": False}
    result |= {"changed_episodes": short, "scenes": {"gb2_video_hard": score}}
    row = score_table(result, RunFolder(run)).splitlines()[3].split()
    assert row == ["gb2_video_hard", "800.0", *["363", "449"] * (not short)]
    changed = score_table(result | {"changed_episodes": True}, RunFolder(run))
    assert ("not a benchmark score" in changed) == short  # any action repeat is allowed


@pytest.mark.parametrize(
    ("scene", "steps", "allowed"),
    [("gb2_video_hard", None, True), ("gb2_video_hard", 5, False), ("video_hard", None, False)],
)
def test_the_report_allows_another_action_repeat_only_in_dmcgb2(tmp_path, scene, steps, allowed):
    settings = {"env.episode_steps": steps, "env.action_repeat": 2}
    run = make_run(tmp_path / "a", {scene: 800}, task="walker_walk", settings=settings)
    file = run / "evaluation.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"changed_episodes": True}))
    tstm.write_report([run], tmp_path / "out")
    assert ("not a benchmark score" in (tmp_path / "out/tables.md").read_text()) != allowed


def test_success_random_actions_and_mujoco_reach_the_report(tmp_path):
    for seed, (share, mujoco) in enumerate([(0.5, "4.2.0"), (1.0, "3.3.0")]):
        about = {"task": "arm:Pick-v0", "seed": seed, "versions": {"mujoco": "4.2.0"}}
        run = make_run(tmp_path / str(seed), {"train": 9.0}, episodes=0, **about)
        random = {"random_actions": 2.0 + seed, "random_actions_success": 0.2 * seed}
        amend(run, random, {"success": share, "versions": {"mujoco": mujoco}})
    report, rows = figures(tmp_path, tmp_path / "report")
    values = {(row["metric"], row["method"]): float(row["value"]) for row in rows}
    assert values["success", "TSTM"] == 0.75 and values["return", "random actions"] == 2.5
    assert values["success", "random actions"] == pytest.approx(0.1)
    assert "Success on arm:Pick-v0, in %" in report.summary and "75.0 ± 35.4" in report.summary
    assert report.page.read_text().count("random actions") == 2
    assert "4.2.0 then 3.3.0" in "".join(report.warnings)
    _, runs = figures(tmp_path, tmp_path / "report", "runs.csv")
    assert [(r["success"], r["mujoco"]) for r in runs] == [("0.5", "4.2.0"), ("1.0", "3.3.0")]


def test_another_task_has_its_own_random_actions_and_its_scenes_in_order(tmp_path):
    run = make_run(tmp_path / "run", {"train": 9.0}, task="arm:Pick-v0", episodes=0)
    amend(run, {"random_actions": 2.0}, {})
    for scene in ("light", "train"):
        score_elsewhere(run, "far", scene, 7.0)
        file = run / f"scores/{scene}-far.json"
        write(file, json.loads(file.read_text()) | {"random_actions": 1.0})
    _, rows = figures(run, tmp_path / "report")
    random = [(r["scene"], float(r["value"])) for r in rows if r["method"] == "random actions"]
    assert random == [("train", 2), ("far train", 1), ("far light", 1)]


def test_a_lengthened_run_is_marked_even_if_it_stands_alone(tmp_path):
    make_run(tmp_path / "a", episodes=0, earlier_steps=[60])
    make_run(tmp_path / "b", episodes=0, method="sac")
    tstm.write_report(tmp_path, tmp_path / "report")
    assert "Went on from a shorter run: TSTM." in (tmp_path / "report/tables.md").read_text()


def test_success_is_averaged_across_a_suites_tasks(tmp_path):
    for task, share in (("hopper_hop", 0.2), ("hopper_stand", 0.6)):
        run = make_run(tmp_path / task, {"video_hard": 9.0}, task=task, episodes=0)
        amend(run, {}, {"success": share})
    _, rows = figures(tmp_path, tmp_path / "report")
    shares = {row["task"]: float(row["value"]) for row in rows if row["metric"] == "success"}
    assert shares["hopper_hop+hopper_stand"] == pytest.approx(0.4)


def test_mwm_stands_beside_success_and_never_beside_a_return(tmp_path):
    tasks = "metaworld_basketball", "metaworld_button_press"
    for task in tasks:
        run = make_run(tmp_path / task, {"train": 9.0, "clutter": 8.0}, task=task, episodes=0)
        amend(run, {}, {"success": 0.5})
    report, rows = figures(tmp_path, tmp_path / "report")
    theirs = [row for row in rows if row["published"]]
    assert {(row["metric"], row["scene"]) for row in theirs} == {("success", "train")}
    name = "MWM at 490k frames, published on the clean scene"
    shares = {row["task"]: float(row["published"]) for row in theirs if row["method"] == name}
    assert shares == {tasks[0]: 0.34, tasks[1]: 1.0, "+".join(tasks): 0.67}
    lines = [line.removeprefix(name).split() for line in report.summary.split("\n") if name in line]
    assert lines == [["34", "100", "67"], ["34"], ["100"]] and name in report.page.read_text()
