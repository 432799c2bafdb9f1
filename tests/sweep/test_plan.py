"""From a sweep's file to its runs and commands. Nothing is trained here."""

import json
from pathlib import Path

import pytest
import toy
from hypothesis import given, settings
from hypothesis import strategies as st

from tstm.cli import segmenter, train
from tstm.cli.main import Parser, _spelt, main
from tstm.core.runs import RunFolder
from tstm.core.trees import flatten
from tstm.envs import extras
from tstm.envs.suites import dmc, metaworld
from tstm.recipes.resolve import resolve_recipe
from tstm.report.manifest import write_manifest
from tstm.report.published import ablation_name, published_figure
from tstm.sweep.grid import BUILT_IN, read_sweep
from tstm.sweep.plan import _file_name, make_plan, stage_1_settings
from tstm.sweep.run import _entries

TOY = f'recipe = "smoke"\ntasks = ["{toy.TASK}"]\n'


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plan_of(text, flags=None, encoding="utf-8", **chosen):
    if text not in BUILT_IN:
        Path("own.toml").write_bytes(text.encode(encoding))
    sweep = read_sweep(text if text in BUILT_IN else "own.toml")
    return make_plan(sweep.narrowed(chosen, flags or {}), Path("out"), None)


def recipe_of(command):
    """The settings that the command would train with, by way of its own parser."""
    module, parser = {"train": train, "segmenter": segmenter}[command.words[0]], Parser()
    module.configure(parser)
    args = module.parse(parser, [_spelt(word) for word in command.words[1:]])
    named = {"seed": args.seed, "method": getattr(args, "method", "tstm")}
    return resolve_recipe(args.task, args.recipe, args.overrides | named)


@pytest.mark.parametrize(
    ("name", "runs", "segmenters"),
    [
        ("reach", 21, 3),
        ("dmcgb", 105, 15),
        ("components", 24, 6),
        ("invariance", 21, 3),
        ("window", 15, 15),
        ("labels", 18, 18),
        ("supervision", 12, 6),
        ("ppo", 12, 3),
        ("dmc20", 20, 20),
    ],
)
def test_built_in_sweeps(name, runs, segmenters):
    plan = plan_of(name, recipe="paper")
    assert (len(plan.runs), len(plan.commands())) == (runs, runs + segmenters)
    assert len({run.name for run in plan_of(name, recipe="quick").runs}) == runs


@pytest.mark.parametrize("name", ["reach", "components", "invariance", "supervision", "ppo"])
def test_every_row_of_a_published_table_finds_its_own_figure(name):
    runs = plan_of(name, seeds=["0"]).runs
    scene = "test1" if name == "reach" else "video_hard"
    figures = {
        published_figure(
            run.row.task.name, scene, run.recipe.method, ablation_name(flatten(run.recipe.stored()))
        )
        for run in runs
    }
    assert None not in figures and len(figures) == len(runs)


def test_davis_joins_the_labels_sweep_once_it_is_there(caplog):
    assert not [run for run in plan_of("labels", seeds=["0"]).runs if "davis" in run.name]
    assert "Skipping 'davis'" in caplog.text
    Path("DAVIS").mkdir()
    assert [run for run in plan_of("labels", seeds=["0"]).runs if "davis" in run.name]


def test_only_runs_that_agree_on_stage_1_share_a_segmenter():
    Path("mine.toml").write_text(
        'base = "smoke"\n[methods.tstm_ppo]\nsegmenter.student.channels = [4, 4, 8]\n'
        'labels.episode_steps = "none"\n'
    )
    plan = plan_of(
        f"""recipe = "mine.toml"
        tasks = ["{toy.TASK}"]
        seeds = [0, 7]
        [variants]
        usual = {{}}
        rate = {{ sac.lr = 1e-5, sac.min_log_std = -3, refine.episodes = 3 }}
        short = {{ window = 2 }}
        moving = {{ labels = "motion" }}
        bare = {{ tstm.segmentation = false }}
        ppo = {{ method = "tstm_ppo" }}"""
    )
    commands = {command.name: command for command in plan.commands()}
    source = {run.name.partition("/")[2]: commands[run.name].after for run in plan.runs}
    assert source["tstm/seed0"] == source["tstm-rate/seed0"] != source["tstm/seed7"]
    assert source["tstm-bare/seed0"] is None
    assert len(set(source.values()) - {None}) == 2 * 4
    for run in plan.runs:
        assert recipe_of(commands[run.name]) == run.recipe
        if shared := commands[run.name].after:
            theirs = recipe_of(commands[shared])
            assert stage_1_settings(theirs) == stage_1_settings(run.recipe)
            assert theirs.seed == run.recipe.seed


def test_a_task_without_masks_gets_the_labels_that_train_would_choose():
    plan = plan_of("supervision", tasks=["sweep_tasks:Maskless-v0", toy.TASK], seeds=["0"])
    assert [run.recipe.labels.source for run in plan.runs] == ["motion", "simulator"] * 2


def test_the_command_line_narrows_a_sweep_and_equal_runs_share_a_folder():
    task = {"tasks": ["Cartpole-Swingup"], "seeds": ["0,1"]}
    window = plan_of("window", {"window": "1,5", "steps": "50"}, **task)
    components = plan_of("components", {"steps": "50"}, variants=["FULL", "no-pc"], **task)
    assert [(r.recipe.window, r.recipe.seed, r.recipe.steps) for r in window.runs] == [
        (k, seed, 50) for seed in (0, 1) for k in (1, 5)
    ]
    both = {run.name for run in window.runs} & {run.name for run in components.runs}
    assert both == {"cartpole_swingup/tstm/seed0", "cartpole_swingup/tstm/seed1"}


def test_a_variant_that_a_method_does_not_have_is_run_once():
    plan = plan_of(TOY + 'methods = ["sac", "tstm"]\nseed = 4\n[grid]\ntstm.inv_mu = [0, 3]')
    names = [run.name.partition("/")[2] for run in plan.runs]
    assert names == ["sac/seed4", "tstm-tstm.inv_mu=0/seed4", "tstm-tstm.inv_mu=3/seed4"]


def test_a_method_without_a_segmenter_is_run_once_for_all_labels(caplog):
    plan = plan_of("labels", methods=["sac"], tasks=["reach"], seeds=["0"])
    assert [run.name for run in plan.runs] == ["reach/sac/seed0"]
    assert "No method of this sweep has labels" in caplog.text


def test_a_runs_folder_does_not_depend_on_the_other_tasks():
    text = 'tasks = ["finger_spin", "walker_walk"]\nseed = 0\ngrid.sac.n_step = [1, 3]'
    whole = {run.name: run.recipe for run in plan_of(text).runs}
    assert whole["finger_spin/tstm/seed0"].sac.n_step == 1 and len(whole) == 4
    parts = [plan_of(text, tasks=[task]) for task in ("finger_spin", "walker_walk")]
    assert {run.name: run.recipe for plan in parts for run in plan.runs} == whole


def test_a_renamed_variant_keeps_its_runs():
    (run,) = (plan := plan_of(TOY + "seed = 0\nvariants.old.sac.lr = 0.5")).runs
    write_manifest(plan.out, _entries(plan))
    RunFolder(plan.out / run.name).create({"task": toy.TASK, "settings": run.recipe.stored()})
    (again,) = plan_of(TOY + "seed = 0\nvariants.new.sac.lr = 0.5").runs
    assert (again.name, again.state, again.row.variant) == (run.name, "started", "new")


@pytest.mark.parametrize("setting", ["sac.lr", "augmented_share"])
def test_begun_runs_keep_their_folders_when_the_recipes_default_moves(setting):
    text = f'recipe = "mine.toml"\ntasks = ["{toy.TASK}"]\nseed = 0\ngrid.{setting} = '
    Path("mine.toml").write_text(f'base = "smoke"\n{setting} = 0.25')
    plan = plan_of(text + "[0.25, 0.5]")
    write_manifest(plan.out, _entries(plan))
    for run in plan.runs:
        RunFolder(plan.out / run.name).create({"task": toy.TASK, "settings": run.recipe.stored()})
    Path("mine.toml").write_text(f'base = "smoke"\n{setting} = 0.75')
    *begun, new = plan_of(text + "[0.25, 0.5, 0.75]").runs
    assert [(r.name, r.recipe) for r in begun] == [(r.name, r.recipe) for r in plan.runs]
    assert [run.state for run in (*begun, new)] == ["started", "started", "new"]
    assert new.name == "toy-Toy-v0/tstm-default/seed0"


def test_an_edited_recipe_stops_new_starts_and_gets_a_new_segmenter():
    recipe, text = Path("mine.toml"), 'recipe = "mine.toml"\ntasks = ["reach"]\nseed = 0'
    recipe.write_text("sac.lr = 0.1")
    plan = plan_of(text)
    recipe.write_text("sac.lr = 0.1  # a comment")
    assert plan.objection() is None
    recipe.write_text("sac.lr = 0.2")
    assert "changed after the sweep began" in plan.objection()
    assert plan_of(text).commands()[0].name != plan.commands()[0].name
    recipe.unlink()
    assert plan.objection()


def test_a_damaged_run_does_not_stop_the_plan():
    first, second, _ = (Path("out", run.name) for run in plan_of(TOY).runs)
    for file in (first / "run.json", second / "Thumbs.db"):
        file.parent.mkdir(parents=True)
        file.touch()
    assert [run.state for run in plan_of(TOY).runs] == ["started", "new", "new"]


def test_a_methods_setting_goes_to_its_runs_alone(caplog):
    text = TOY + 'methods = ["sac", "tstm"]\nseed = 4\nsettings.tstm.inv_mu = 3'
    sac, tstm = (recipe_of(c) for c in plan_of(text).commands() if c.words[0] == "train")
    assert (sac.method, tstm.tstm.inv_mu) == ("sac", 3)
    assert "No method" not in caplog.text
    plan_of(text, methods=["sac"])
    assert "No method of this sweep has tstm.inv_mu" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_people_save_it(encoding):
    text = '# Größe\r\nTask = "Reach"\r\nMethods =\xa0"SAC, MaDi-GT"\r\nSeeds = ["1", 1, 2]\r\n'
    names = [run.name for run in plan_of(text, encoding=encoding).runs]
    assert names == [f"reach/{method}/seed{s}" for s in (1, 2) for method in ("sac", "madi_gt")]


@settings(max_examples=100, derandomize=True, database=None)
@given(st.text("aA./\\ :\0\n图", max_size=300))
def test_no_name_leaves_its_folder(variant):
    name = _file_name(f"tstm {variant}")
    assert Path(name).name == name and len(name.encode()) <= 255 and name.isprintable()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", "", "names no task"),
        ("tasks = [", "", "not valid TOML"),
        ("format = 2", "", "Upgrade tstm"),
        ('tasks = ["raech"]', "", "Did you mean 'reach'"),
        (TOY + "metods = []", "", "Did you mean 'methods'"),
        (TOY + "steps = 5", "", "Settings go under [settings]"),
        (TOY + "seeds = 3", "", "List them"),
        (TOY + "seeds = [-1]", "", "whole numbers"),
        (TOY + "methods = []", "", "methods is empty"),
        (TOY + "[settings]\nseeds = [1]", "", "above every [table]"),
        (TOY + "[grid]\nwindow = 3", "", "needs a list"),
        (TOY + "[grid]\nwindow = [1, 0]", "", "In 'window=0': Setting window cannot be"),
        (TOY + "[grid]\nwindow = [1]\n[variants.a]\nwindow = 2", "", "both set window"),
        (TOY + "[variants]\na.window = 2\nA.window = 3", "", "would share"),
        (TOY + '[variants.a]\nlabels = "./none"', "", "needs the mask data set"),
        (TOY + "[variants.a]\nwindow = 2", "--window 3", "sets window itself"),
        (TOY + f"[grid]\nsteps = {list(range(1, 4000))}", "", "Split it"),
        (TOY, "--sac.rl 1", "Did you mean"),
        (TOY, "--method sac", "--methods"),
        (TOY, "--window 1,5", "under [grid]"),
        (TOY + "settings.sac.lr = [0.1, 0.2]", "", "under [grid]"),
        (TOY, "--workers 0", "--workers must be"),
        (TOY, "--device cuda:1", "CUDA_VISIBLE_DEVICES"),
        (TOY, "--scheduler=", "tcp://HOST:PORT"),
        (TOY, "--scheduler= --workers 2", "brings its own workers"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_mistake_is_refused_before_anything_is_written(capsys, text, options, message):
    Path("own.toml").write_text(text)
    assert main(["sweep", "own.toml", "--out", "out", "--dry-run", *options.split()]) == 2
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


def test_a_folder_with_other_settings_is_refused(capsys):
    (run,) = plan_of(TOY + "seeds = [0]").runs
    record = {"format": 1, "task": toy.TASK, "settings": run.recipe.stored()}
    Path("out", run.name).mkdir(parents=True)
    Path("out", run.name, "run.json").write_text(json.dumps(record))
    assert plan_of(TOY + "seeds = [0]").runs[0].state == "started"
    assert main(["sweep", "own.toml", "--out", "out", "--steps", "61", "--dry-run"]) == 0
    assert main(["sweep", "own.toml", "--out", "out", "--steps", "59", "--dry-run"]) == 2
    assert "steps is 60 there and 59 here" in capsys.readouterr().err


def test_a_dry_run_names_the_scenes(capsys):
    Path("own.toml").write_text('tasks = ["reach"]\nseeds = [0, 1]\nscenes = ["light"]')
    assert main(["sweep", "own.toml", "--dry-run"]) == 0
    assert "Scored in: train, test1, test2, test3, test4, test5, light." in capsys.readouterr().out


def test_a_dry_run_lists_500_runs_and_scales_measured_time_by_steps(capsys):
    plan = plan_of(TOY + f"seeds = {list(range(250))}\n[grid]\nsteps = [600, 6000]")
    words = ["sweep", "own.toml", "--out", "out", "--dry-run", "--workers", "4"]
    assert main(words) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if "/seed" in line]
    assert len(lines) == 500 and {(line[3], line[5], line[-1]) for line in lines} == {
        ("MB", "MB", "guess")
    }
    assert not Path("out").exists()

    first = Path("out", plan.runs[0].name)
    record = {"format": 1, "task": toy.TASK, "settings": plan.runs[0].recipe.stored()}
    (first / "rl").mkdir(parents=True)
    (first / "run.json").write_text(json.dumps(record))
    (first / "rl/done.json").write_text('{"seconds": 3600}')
    assert main(words) == 0
    assert capsys.readouterr().out.splitlines()[2].split()[-3:] == ["10.0", "h", "measured"]


def test_a_tasks_arguments_keep_their_commas():
    nested = "Arm-v0(camera=dict(at=(1, 2), far=3), side=8)"
    chosen = read_sweep("reach").narrowed({"tasks": [f"reach, {nested},Arm-v0(a=1)", "b"]}, {})
    assert chosen.tasks == ["reach", nested, "Arm-v0(a=1)", "b"]
    plan = plan_of('tasks = ["Pendulum-v1(g=3.7, max_episode_steps=9)"]\nmethod = "sac"\nseed = 0')
    assert [c.words[1] for c in plan.commands()] == ["Pendulum-v1(g=3.7,max_episode_steps=9)"]


@pytest.mark.parametrize(("suite", "task"), [(dmc, "walker_walk"), (metaworld, "metaworld_push")])
def test_a_task_whose_suite_is_missing_stops_the_sweep_at_once(suite, task, monkeypatch, capsys):
    extra = suite.__name__.rpartition(".")[2]
    monkeypatch.setattr(suite, "require", extras.require)
    monkeypatch.setitem(extras.MODULES, extra, "not_installed")
    assert main(["sweep", "reach", "--tasks", "reach", task]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"{task} needs the extra {extra}" in line and not list(Path().iterdir())
