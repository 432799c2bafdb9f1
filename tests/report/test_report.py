"""`tstm report` on made-up run folders."""

import csv
import json
import re
import shutil

import pytest
from made_up_runs import DMC, REACH, make_run, score_elsewhere, write

import tstm
from tstm.cli.main import main
from tstm.core.runs import RunFolder
from tstm.envs.suites import Suite, suites_by_task
from tstm.report.manifest import Entry, write_manifest

BOTH = "finger_spin+walker_walk"
KEY = "metric", "task", "method", "scene"


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    """The slow part. The browser's test looks at the curves."""
    monkeypatch.setattr("tstm.report.write.curve_pictures", lambda *_: [])


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def report(folder):
    made = tstm.write_report(folder, folder / "report")
    found = rows(folder / "report/tables.csv")
    return made, {tuple(map(row.get, KEY)): row for row in found}


def numbers(cell, *names):
    return [float(cell[name]) if cell[name] else None for name in names]


def published(cells):
    return {k[2]: cell["published"] for k, cell in cells.items() if k[::3] == ("return", DMC[-1])}


def test_mean_spread_count_and_published_figures_in_every_format(tmp_path):
    for seed, shift in enumerate((0, 2, 10)):
        make_run(tmp_path / f"t{seed}", {s: i + shift for i, s in enumerate(REACH)}, seed=seed)
    make_run(tmp_path / "s", -3, method="sac")
    made, cells = report(tmp_path)
    names = "value", "std", "n", "published", "published_std"
    spread = pytest.approx(((4**2 + 2**2 + 6**2) / 2) ** 0.5)
    assert numbers(cells["return", "reach", "TSTM", "test2"], *names) == [6, spread, 3, 27.3, 5]
    assert numbers(cells["return", "reach", "TSTM", "test1-5"], *names) == [
        7,
        spread,
        3,
        31.4,
        None,
    ]
    assert numbers(cells["return", "reach", "SAC", "train"], *names) == [-3, None, 1, -20.6, 31]
    assert numbers(cells["seconds", "reach", "TSTM", ""], "value", "std") == [180, 60]
    assert (made.warnings, made.unfinished) == ([], [])
    markdown, latex = ((tmp_path / f"report/tables.{kind}").read_text() for kind in ("md", "tex"))
    assert "| TSTM (n=3) | **4.0 ± 5.3** | **5.0 ± 5.3** |" in markdown
    assert "| *TSTM, published* | *33.1 ± 2* |" in markdown
    assert r"SAC (n=1) & $-$3.0 &" in latex
    assert r"\textit{TSTM, published} & \textit{33.1 $\pm$ 2} &" in latex


def test_tasks_are_averaged_by_seed_and_pooled_for_the_iqm(tmp_path):
    scores = {"walker_walk": [100, 200, 900], "finger_spin": [300, 500]}
    for task, seeds in scores.items():
        for seed, score in enumerate(seeds):
            make_run(tmp_path / f"{task}{seed}", score, task=task, seed=seed)
    make_run(tmp_path / "sac", 50, task="walker_walk", method="sac")
    make_run(tmp_path / "reach", 30)
    _, cells = report(tmp_path)
    average = cells["return", BOTH, "TSTM", "video_hard"]
    assert numbers(average, "value", "n", "expected_n", "published") == [275, 2, 3, None]
    assert ("return", BOTH, "SAC", "video_hard") not in cells
    pooled = cells["iqm", BOTH, "TSTM", "video_hard"]
    assert numbers(pooled, "value", "n") == [pytest.approx(1000 / 3), 5]
    assert float(pooled["low"]) < float(pooled["value"]) < float(pooled["high"])
    assert numbers(cells["iqm", "reach", "TSTM", "test1"], "value", "low") == [30, None]


def test_the_published_average_needs_the_papers_five_tasks(tmp_path):
    tasks = ["ball_in_cup_catch", "cartpole_swingup", "finger_spin", "walker_stand", "walker_walk"]
    for task in tasks:
        make_run(tmp_path / task, task=task)
    assert report(tmp_path)[1]["return", "+".join(tasks), "TSTM", DMC[-1]]["published"] == "859"


def test_scene_names_make_no_suite(tmp_path):
    for task in ("a:make", "b:make"):
        make_run(tmp_path / task, dict.fromkeys([*DMC, *REACH], 1), task=task)
    _, cells = report(tmp_path)
    assert {key[1] for key in cells} == {"a:make", "b:make"}
    assert {key[3] for key in cells} == {"", *DMC, *REACH}


def test_scores_in_other_tasks_stay_out_of_headlines_and_pools(tmp_path):
    for task in ("finger_spin", "walker_walk", "reach"):
        make_run(tmp_path / f"sac-{task}", 50, task=task, method="sac")
        run = make_run(tmp_path / task, 100, task=task)
        scene = "test1" if task == "reach" else "video_hard"
        score_elsewhere(run, "other", scene, 900, ["It used 3 videos."])
    made, cells = report(tmp_path)
    added = {key: float(cell["value"]) for key, cell in cells.items() if "other" in key[3]}
    assert added == {
        (metric, task, "TSTM", scene): 0.5 if metric == "mask_iou" else 900
        for task, scene, metrics in [
            ("finger_spin", "other video_hard", ["return", "mask_iou"]),
            ("walker_walk", "other video_hard", ["return", "mask_iou"]),
            ("reach", "other test1", ["return", "mask_iou", "iqm"]),
        ]
        for metric in metrics
    }
    assert numbers(cells["return", "reach", "TSTM", "test1-5"], "value") == [100]
    assert numbers(cells["return", BOTH, "TSTM", "video_hard"], "value") == [100]
    assert "Return in other" not in made.summary and "no result" not in made.summary
    assert 'For "other test1": It used 3' in (tmp_path / "report/tables.md").read_text()
    assert (made.warnings, made.unfinished) == ([], [])


@pytest.mark.parametrize("ended", [True, False])
def test_a_seed_that_ended_early_has_its_true_steps_and_stays_in_the_curve(tmp_path, ended):
    for seed, returns in enumerate([[100, 900], [100, 200, 300, 400]]):
        run = make_run(tmp_path / str(seed), seed=seed, settings={"least_steps": 200})
        lines = [{"agent_step": 250 * n, "return": r} for n, r in enumerate(returns, 1)]
        (run / "rl/metrics.jsonl").write_text("\n".join(map(json.dumps, lines)))
        done = {"agent_steps": 250 * len(returns), "seconds": 1, "device": "cpu", "threads": 1}
        write(run / "rl/done.json", done)
    if not ended:
        (tmp_path / "0/rl/done.json").unlink()
    made, _ = report(tmp_path)
    curve = [float(row["return"]) for row in rows(tmp_path / "report/curves.csv")]
    assert curve == ([100, 550, 600, 650] if ended else [100, 550, 300, 400])
    steps = {row["seed"]: row["agent_steps"] for row in rows(tmp_path / "report/runs.csv")}
    assert steps == {"0": "500" * ended, "1": "1000"} and not made.warnings
    assert re.findall(r"(\d+), ended early", made.page.read_text()) == ["500"] * ended
    assert ended or made.unfinished[0].endswith("at agent step 500 of at most 1000")


def test_curves_are_written_as_csv(tmp_path):
    for seed in range(2):
        lines = [{"agent_step": 10, "return": seed}, {"agent_step": 10, "evaluation/test1": 4}]
        lines += [{"agent_step": 25, "return": -7}] * seed
        run = make_run(tmp_path / str(seed), seed=seed, method="=mine")
        (run / "rl/metrics.jsonl").write_text("\n".join(map(json.dumps, lines)))
    report(tmp_path)
    found = rows(tmp_path / "report/curves.csv")
    assert {(row["task"], row["method"]) for row in found} == {("reach", "'=mine")}
    names = "agent_step", "return", "std", "n"
    assert [(row["kind"], row["scene"], *numbers(row, *names)) for row in found] == [
        ("training", "train", 10, 0.5, pytest.approx(0.5**0.5), 2),
        ("training", "train", 25, -7, None, 1),
        ("evaluation", "test1", 10, 4, 0, 2),
    ]


def test_the_best_measured_figure_of_each_column_is_bold(tmp_path):
    make_run(tmp_path / "a", {"train": -1.01, "test1": 2.0, "test2": 0.504, "test3": 1})
    make_run(tmp_path / "b", {"train": -1.04, "test1": 2.1, "test2": 0.501}, method="sac")
    make_run(tmp_path / "c", 1, task="walker_walk")
    made, _ = report(tmp_path)
    markdown, latex = ((tmp_path / f"report/tables.{kind}").read_text() for kind in ("md", "tex"))
    ours = "| TSTM (n=1) | **-1.0** | 2.0 | **0.504** | 1.0 |"
    assert markdown.count(ours) == 2  # returns and IQM
    assert "| SAC | **-1.0** (n=1) | **2.1** (n=1) | 0.501 (n=1) | no result" in markdown
    assert "| SAC (n=1) | **1.5** |  |\n" in markdown and "| TSTM (n=1) | 2.0 | 2.0 |" in markdown
    assert not [line for line in markdown.splitlines() if "published*" in line and "**" in line]
    for section in markdown.split("## ")[1:]:
        alone = section.startswith(("Return on walker", "IQM on walker", "Mask IoU", "Warnings"))
        assert ("**" in section) == ("Bold:" in section) == (not alone)
    assert r"TSTM (n=1) & \textbf{\boldmath $-$1.0} & 2.0 & \textbf{\boldmath 0.504} &" in latex
    assert made.page.read_text().count('"ours best"') == markdown.count("**") // 2
    assert "*" not in made.summary


def test_other_settings_make_other_rows_with_their_own_published_figures(tmp_path):
    changes = [{}, {"sac.lr": 0.5}, {"tstm.segmentation": False}, {"window": 1}]
    changes += [{"tstm.inv_lambda": 0.0, "tstm.inv_rho": 0.0}, {"tstm.inv_mu": 9.0}]
    for i, change in enumerate(changes):
        make_run(tmp_path / str(i), task="cartpole_swingup", settings=change)
    _, cells = report(tmp_path)
    assert published(cells) == {
        "TSTM sac.lr=0.001": "741",
        "TSTM sac.lr=0.5": "741",
        "TSTM no_seg": "333",
        "TSTM window=1": "",
        "TSTM lambda=0 mu=1.25 rho=0": "660",
        "TSTM lambda=2.5 mu=9 rho=0.005": "",
    }


def test_no_published_figure_stands_beside_other_episodes_or_labels(tmp_path):
    task = {"task": "cartpole_swingup"}
    make_run(tmp_path / "a", settings={"env.episode_steps": 10}, **task)
    make_run(tmp_path / "b", method="madi_gt", **task)
    make_run(tmp_path / "c", method="madi_gt", settings={"labels.source": "motion"}, **task)
    wanted = {"TSTM": "", "MaDi+GT": "564", "MaDi+GT labels=motion": ""}
    assert published(report(tmp_path)[1]) == wanted


def test_a_task_without_scores_is_not_dropped_from_the_average(tmp_path):
    for task in ("finger_spin", "walker_walk", "walker_stand"):
        make_run(tmp_path / task, task=task, trained=task != "walker_stand")
    _, cells = report(tmp_path)
    for metric in ("return", "iqm"):
        cell = cells[metric, "finger_spin+walker_stand+walker_walk", "TSTM", "video_hard"]
        assert numbers(cell, "value", "n") == [None, 0]


def test_a_trial_on_one_task_leaves_the_usual_row_whole(tmp_path):
    make_run(tmp_path / "a", 100, task="finger_spin", overrides=[])
    make_run(tmp_path / "b", 300, task="walker_walk", overrides=[])
    make_run(tmp_path / "c", 7, task="walker_walk", settings={"sac.lr": 0.5}, overrides=["sac.lr"])
    _, cells = report(tmp_path)
    assert numbers(cells["return", BOTH, "TSTM", "video_hard"], "value") == [200]
    assert numbers(cells["return", "walker_walk", "TSTM sac.lr=0.5", "train"], "value") == [7]


def test_a_foreign_segmenter_parts_runs_and_the_replays_place_does_not(tmp_path):
    for seed, task in enumerate(["reach", "reach", "walker_walk"]):
        origin = {"task": task, "settings": {"seed": 9, "labels": {"source": "simulator"}}}
        place = {"replay.on_disk": seed == 1}
        make_run(tmp_path / str(seed), seed=seed, settings=place, segmenter_origin=origin)
    _, cells = report(tmp_path)
    counts = {key[2]: cell["n"] for key, cell in cells.items() if key[0] == "seconds"}
    assert counts == {"TSTM": "2", "TSTM reused.task=walker_walk": "1"}


@pytest.mark.parametrize(
    ("difference", "warning"),
    [
        ({"settings": {"steps": 5}}, "budget (agent steps): 1000 in TSTM seed 0; 5 in SAC seed 0"),
        ({"recipe": "paper"}, "budget (recipe)"),
        ({"notes": {"video_hard": ["3 of 100"]}}, "data (video_hard)"),
        ({"backgrounds": {"fingerprint": "abc"}}, "data (training backgrounds)"),
        ({"versions": {"tstm": "0.2.0"}}, "version (tstm)"),
    ],
)
def test_unlike_runs_are_warned_of_everywhere(tmp_path, capsys, difference, warning):
    make_run(tmp_path / "a", task="walker_walk")
    make_run(tmp_path / "b", task="walker_walk", method="sac", **difference)
    assert main(["report", str(tmp_path), "--out", str(tmp_path / "report")]) == 0
    said = capsys.readouterr().err
    assert said.count("Warning:") == 1
    texts = [
        (tmp_path / "report" / n).read_text() for n in ("index.html", "tables.md", "tables.tex")
    ]
    assert all(part in text for text in [said, *texts] for part in re.split("[:;] ", warning))


def test_masks_that_miss_the_agent_are_warned_of(tmp_path):
    for seed, iou in enumerate((0.05, 0.5, None)):
        run = make_run(tmp_path / str(seed), seed=seed)
        write(run / "mask_check/done.json", {"seconds": 1, "coverage": 0.0})
        scores = {"train": {"mean": 1, "mask_iou": iou}}
        write(run / "evaluation.json", {"format": 1, "episodes": 30, "scenes": scores})
    (warning,) = report(tmp_path)[0].warnings
    assert warning.startswith("The masks miss the agent in TSTM on reach seed 0, 2.")


def test_sodas_margin_is_no_mismatch_and_a_published_row_names_no_recipe(tmp_path):
    make_run(tmp_path / "a", settings={"env.size": 84})
    make_run(tmp_path / "b", method="soda", recipe="mine", settings={"env.size": 88})
    made, _ = report(tmp_path)
    assert ["budget (recipe)" in warning for warning in made.warnings] == [True]
    assert "SODA (mine)" in made.summary and "SODA, published" in made.summary


def test_unfinished_runs_are_flagged_and_not_averaged(tmp_path):
    make_run(tmp_path / "0", 10)
    make_run(tmp_path / "1", seed=1, trained=False)
    with (tmp_path / "1/rl/metrics.jsonl").open("a") as file:
        file.write('{"agent_step": 550, "ret')
    make_run(tmp_path / "2", None, seed=2)
    make_run(tmp_path / "3", {"train": 20}, seed=3)
    stored = RunFolder(tmp_path / "0").record()["settings"]
    about = {"sweep": "s", "task": "reach", "recipe": "quick", "variant": "", "scenes": REACH[:2]}
    entries = {str(seed): Entry(**about, settings=stored | {"seed": seed}) for seed in range(6)}
    entries["5"].failure = "The disk is full."
    write_manifest(tmp_path, entries)
    made, cells = report(tmp_path)
    assert [line.partition(": ")[2] for line in made.unfinished] == [
        "at agent step 500 of 1000",
        "not evaluated",
        "not evaluated in test1",
        "failed: The disk is full.",
        "not started",
    ]
    names = "value", "n", "expected_n"
    assert numbers(cells["return", "reach", "TSTM", "train"], *names) == [15, 2, 6]
    assert numbers(cells["return", "reach", "TSTM", "test1"], *names) == [10, 1, 6]


def test_tables_say_when_a_run_changed_its_episodes(tmp_path):
    file = make_run(tmp_path / "a") / "evaluation.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"changed_episodes": True}))
    tstm.write_report([file.parent], tmp_path / "out")
    for name in ("tables.md", "tables.tex", "index.html"):
        assert "not a benchmark score" in (tmp_path / "out" / name).read_text()


def test_copies_damaged_runs_and_segmenters_do_not_count(tmp_path):
    shutil.copytree(make_run(tmp_path / "a"), tmp_path / "copy")
    (tmp_path / "loop").symlink_to(tmp_path)
    make_run(tmp_path / "segmenter", seed=1, kind="segmenter")
    (make_run(tmp_path / "cut", seed=2) / "evaluation.json").write_text("{")
    (make_run(tmp_path / "odd", seed=3) / "evaluation.json").write_text('{"format": 1}')
    make_run(tmp_path / "nan", float("nan"), seed=4)
    make_run(tmp_path / "newer", seed=5, format=99)
    (tmp_path / "a/mask_check/masks.png").write_bytes(b"no picture")
    made, cells = report(tmp_path)
    assert numbers(cells["return", "reach", "TSTM", "train"], "n", "expected_n") == [1, 4]
    for lines, runs in ((made.warnings, "copy newer"), (made.unfinished, "cut nan odd")):
        assert sorted(re.search(rf"{tmp_path}/(\w+)", line)[1] for line in lines) == runs.split()


def test_names_stay_text(tmp_path):
    name = "=1+1 |a|\n\\input{x} 5% $_& é"
    make_run(tmp_path / "@run", task="@task", method=name)
    _, cells = report(tmp_path)
    assert ("return", "'@task", "'=1+1 |a| \\input{x} 5% $_& é", "train") in cells
    assert {row["task"] for row in rows(tmp_path / "report/runs.csv")} == {"'@task"}
    markdown, latex = ((tmp_path / f"report/tables.{kind}").read_text() for kind in ("md", "tex"))
    assert r"| =1+1 \|a\| \\input{x} 5% \$\_\& é (n=1) |" in markdown
    assert r"=1+1 \textbar{}a\textbar{} \textbackslash{}input\{x\} 5\% \$\_\& é (n=1) &" in latex


def test_500_runs(tmp_path):
    for i in range(500):
        task, method, seed = f"task{i % 5}", f"method{i // 5 % 10}", i // 50
        make_run(tmp_path / str(i), seed, task=task, method=method, seed=seed)
    _, cells = report(tmp_path)
    assert numbers(cells["return", "task4", "method9", "train"], "value", "n") == [4.5, 10]
    assert len(rows(tmp_path / "report/runs.csv")) == 500 * len(DMC)


def test_a_real_run(toy_run, tmp_path):
    made = tstm.write_report(toy_run, tmp_path)
    (row,) = rows(tmp_path / "runs.csv")
    score = json.loads((toy_run / "evaluation.json").read_text())["scenes"]["train"]
    assert numbers(row, "return", "mask_iou") == [score["mean"], score["mask_iou"]]
    assert (tmp_path / row["folder"]).resolve() == toy_run
    assert f"{score['mean']:.1f}" in made.summary
    assert json.loads((toy_run / "run.json").read_text())["overrides"] == ["env.size"]
    assert made.page.read_text().count("data:image/jpeg") == 2


def test_mistakes_are_refused_and_no_file_of_the_users_is_replaced(tmp_path, capsys):
    def refusal(folder, out):
        assert main(["report", str(tmp_path / folder), "--out", str(tmp_path / out)]) == 2
        return capsys.readouterr().err

    assert "is not a folder" in refusal("missing", "out")
    assert "Found no runs" in refusal(".", "out")
    make_run(tmp_path / "run")
    (tmp_path / "index.html").write_text("my home page")
    assert "not part of a tstm report" in refusal("run", ".")
    assert "is a file" in refusal("run", "index.html")
    assert (tmp_path / "index.html").read_text() == "my home page"
    assert not (tmp_path / "out").exists()

    page = tstm.write_report(tmp_path / "run", tmp_path / "old").page
    page.write_text(page.read_text().replace("curves.csv", ""))  # as the first release wrote it
    assert "curves.csv is not part of a tstm report" in refusal("run", "old")
    (tmp_path / "run/figures").touch()
    assert "figures is not part of a tstm report" in refusal("run", "run")


def test_suites_are_never_mixed_and_one_that_is_not_pooled_has_no_average(tmp_path, monkeypatch):
    about = {"make": None, "test_scenes": ("video_hard",), "headline": ("video_hard",)}
    for task in (suite := Suite(("push", "pull"), **about)).tasks:
        monkeypatch.setitem(suites_by_task(), task, suite)
    for task in ("push", "pull", "finger_spin", "walker_walk"):
        make_run(tmp_path / task, task=task)
    made, cells = report(tmp_path)
    assert {key[1] for key in cells if key[0] == "iqm"} == {"push", "pull", BOTH}
    assert {key[1] for key in cells if "+" in key[1]} == {BOTH}
    assert "Return in video_hard on pull, push\n" in made.summary
    assert "Return in video_hard on finger_spin, walker_walk\n" in made.summary
