"""Recipes: the published values, and files as people write them."""

import pytest

from tstm.core.errors import UserError
from tstm.core.trees import flatten
from tstm.recipes.resolve import all_settings, recipe_tables, resolve_recipe

TABLE_E1 = {
    "env.size": 84,
    "window": 5,
    "steps": 500_000,
    "replay.capacity": 500_000,
    "sac": {"discount": 0.99, "lr": 1e-3, "alpha_lr": 1e-4, "alpha_beta": 0.5, "batch": 128},
    "sac.target_every": 2,
    "sac.actor_every": 2,
    "sac.shift": 4,
    "segmenter": {"bce_weight": 0.5, "kd_weight": 0.7, "kd_temperature": 4.0},
    "segmenter.teacher.channels": [64, 128, 256],
    "segmenter.student.channels": [16, 32, 32],
    "tstm": {"inv_lambda": 2.5, "inv_mu": 1.25, "inv_rho": 0.005, "consistency_weight": 2.0},
    "tstm.projector": 2048,
    "tstm.augment": "overlay",
}
PROTOCOL = {
    "labels.episodes": 50,
    "segmenter.teacher": {"epochs": 100, "batch": 128, "lr": 1e-3, "optimiser": "adam"},
    "segmenter.student": {"epochs": 100, "batch": 128, "lr": 1e-3, "optimiser": "adam"},
    "segmenter": {"augment": "overlay", "overlay": "flicker", "validation_share": 0.2},
    "loop": {"random_steps": 1000, "round": 1, "overlap": False},
    "sac.updates_per_step": 1,
    "evaluation": {"every": 10_000, "episodes": 30},
    "refine.at": None,
    "env.cheap_render": False,
}


def settings(recipe, task="walker_walk", **overrides):
    return flatten(resolve_recipe(task, recipe, overrides).stored())


def differing(first, second):
    return {name: second[name] for name in first if first[name] != second[name]}


def test_paper_is_the_published_table_and_protocol():
    paper, expected = settings("paper"), flatten(TABLE_E1) | flatten(PROTOCOL)
    assert {name: paper[name] for name in expected} == expected
    on_reach = differing(paper, settings("paper", "reach"))
    assert on_reach == {"steps": 250_000, "replay.capacity": 250_000}


def test_code_differs_only_where_the_release_does():
    cell = {"lstm_layers": 1, "lstm_gate": "separable"}
    expected = {"segmenter": {"teacher": cell, "student": cell, "kd_scale": 16}}
    expected |= {"tstm": {"inv_lambda": 1.25, "policy_kl": "code"}}
    assert differing(settings("paper"), settings("code")) == flatten(expected)


@pytest.mark.parametrize("task", ["reach", "cartpole_swingup", "walker_walk", "Pendulum-v1"])
def test_quick_is_still_the_whole_method(task):
    quick = settings("quick", task)
    switches = ["segmenter.distil", "segmenter.kd_weight", "segmenter.student.lstm_layers"]
    switches += ["tstm.segmentation", "tstm.inv_weight", "tstm.consistency_weight"]
    assert all(quick[name] for name in switches)
    assert quick["window"] > 1


def test_quick_has_at_most_ten_values_by_task_beside_the_steps():
    (quick,) = recipe_tables("quick")
    own = [name for table in quick["tasks"].values() for name in flatten(table) if name != "steps"]
    assert len(own) <= 10
    assert not any("," in names for names in quick["tasks"])  # or one value would serve several


@pytest.mark.parametrize(
    ("flags", "epochs"),
    [
        ({}, (64, 13)),
        ({"steps": 50_000}, (20, 4)),
        ({"steps": 3000}, (10, 2)),
        ({"refine.teacher_epochs": 30}, (30, 6)),
        ({"steps": 3000, "refine.student_epochs": 7}, (10, 7)),
    ],
)
def test_refinement_follows_the_length_of_the_run(flags, epochs):
    recipe = resolve_recipe("walker_walk", "quick", flags)
    assert recipe.refine.epochs(recipe.steps) == epochs


@pytest.mark.parametrize(
    ("method", "flag", "message"),
    [
        ("tstm_ppo", "tstm.inv-weight", "method tstm, not of tstm_ppo. Use --tstm-ppo.inv-weight"),
        ("sac", "tstm.inv_weight", "not of sac. Drop it"),
        ("tstm", "custom.inv_weight", "a module:Class method, not of tstm. Use --tstm.inv-weight"),
    ],
)
def test_another_methods_setting_is_refused_as_a_flag_only(tmp_path, method, flag, message):
    with pytest.raises(UserError, match=message):
        resolve_recipe("reach", "quick", {"method": method, flag: 0})
    (tmp_path / "mine.toml").write_text(f"{flag} = 0")
    assert resolve_recipe("reach", tmp_path / "mine.toml", {"method": method}).method == method


def test_every_setting_has_help():
    assert [name for name, field in all_settings().items() if not field.description] == []


def test_later_layers_win(tmp_path):
    (tmp_path / "first.toml").write_text('base = "paper"\nsteps = 1\nwindow = 2\nsac.batch = 3')
    (tmp_path / "mine.toml").write_text(
        'base = "first.toml"\nwindow = 4\nseed = 5\nsac.n_step = 2\n'
        "[tasks.reach]\nseed = 6\nsac.shift = 1\n[tasks.finger_spin]\nwindow = 9\n"
        '[methods.tstm]\nsac.shift = 7\n[tasks."Arm-v0"]\nseed = 8'
    )
    found = settings(tmp_path / "mine.toml", "reach", sac={"n_step": 8})
    expected = {"steps": 1, "sac.batch": 3, "window": 4, "seed": 6, "sac.shift": 7, "sac.n_step": 8}
    assert {name: found[name] for name in expected} == expected
    assert settings(tmp_path / "mine.toml", "my_module:Arm-v0")["seed"] == 8


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("steps = 2000\n[sac]\nalpha_lr = 0.007\n", "utf-8"),
        ("# Größe\r\nsteps = 2_000\r\n\r\n[sac]\r\n\talpha_lr = 7e-3", "utf-8-sig"),
        ("# Größe\r\nsteps = 2000\r\nsac.alpha_lr = 0.007\r\n", "cp1252"),
        ("steps = 2e3\r\nsac = { alpha_lr = 0.007 }\r\n", "utf-16"),
        ("steps =\xa02000\n[sac]\n\xa0\xa0alpha_lr = 0.007", "utf-8"),
        ('Steps = "2000"\n[SAC]\nAlpha-LR = "7e-3"\n', "utf-8"),
    ],
)
def test_a_file_as_people_save_it(tmp_path, text, encoding):
    (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
    found = differing(settings("quick"), settings(tmp_path / "mine.toml"))
    assert found == {"steps": 2000, "least_steps": None, "sac.alpha_lr": 0.007}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps = 1\nsteps: 2", "not valid TOML.*line 2"),
        ("[sac]\nbtach = 4", "mine.toml: Unknown setting 'sac.btach'. Did you mean 'sac.batch'"),
        ("[sac]\nsteps = 4", "Unknown setting 'sac.steps'"),
        ("[tasks.raech]\nsteps = 4", "'raech'. Did you mean 'reach'"),
        ("[tasks.reach]\nstpes = 4", "Did you mean 'steps'"),
        ("[methods.tsmt]\nsteps = 4", "Did you mean 'tstm'"),
        ('tasks = ["reach"]', "must hold tables"),
        ("steps = true", "steps cannot be 'true'"),
        ("steps = 1\nSteps = 2", "sets steps twice"),
        ('sac.lr = "0,001"', "sac.lr cannot be '0,001'"),
        ("sac.lr = nan", "sac.lr cannot be nan"),
        ("segmenter.student.channels = [4, 4]", "more values are needed"),
        ('base = "mine.toml"', "its own base"),
        ('base = "papre"', "papre.*one of quick, any_view, paper"),
        ('base = ""', "base is ''"),
        ("\n", "is empty"),
        ("format = 2", "Upgrade tstm"),
    ],
)
def test_a_slip_in_a_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        settings(tmp_path / "mine.toml")
