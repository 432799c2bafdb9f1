"""Help, flags, and what the command line needs of its machine."""

import os
import re
import shlex
import subprocess
import sys

import pytest

import tstm
from tstm.cli import sweep
from tstm.cli.main import COMMANDS, Parser, main
from tstm.core.runs import RunFolder
from tstm.recipes.resolve import resolve_recipe


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def listed(capsys, *words):
    assert main(["train", *words, "--settings"]) == 0
    lines = capsys.readouterr().out.splitlines()
    return dict(line.split(" ", 1) for line in lines if line.startswith("--"))


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(capsys, command):
    assert main([command, "--help"]) == 0
    assert f"usage: tstm {command}" in capsys.readouterr().out


def test_version_and_public_names(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"tstm {tstm.__version__}\n"
    assert all(callable(getattr(tstm, name)) for name in tstm.__all__)


def test_help_loads_nothing_heavy():
    done = python(
        "import sys; from tstm.cli.main import main; main([]); main(['train', '--help']);"
        "sys.exit(' '.join({'torch', 'mujoco', 'gymnasium'} & set(sys.modules)) or None)"
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("task", "labels", "repeat"),
    [("Hopper-v5", "simulator", "4"), ("Pendulum-v1", "motion", "none")],
)
def test_listed_settings_are_those_that_follow_from_the_task(capsys, task, labels, repeat):
    found = listed(capsys, task)
    assert (found["--labels.source"], found["--env.action-repeat"]) == (labels, repeat)


def test_listed_labels_are_those_of_the_given_segmenter(capsys, tmp_path):
    RunFolder(tmp_path).create({"task": "reach", "settings": {"labels": {"source": "flow"}}})
    assert listed(capsys, "reach", "--segmenter", str(tmp_path))["--labels.source"] == "flow"


@pytest.mark.parametrize(("command", "label"), [("train", "tstm"), ("segmenter", "segmenter")])
def test_listed_settings_are_those_that_a_begun_run_keeps(
    capsys, tmp_path, monkeypatch, command, label
):
    monkeypatch.chdir(tmp_path)
    folder = f"runs/reach-{label}-quick-seed0"
    begun = resolve_recipe("reach", "quick", {"window": 2}).stored()  # as if by default
    RunFolder(tmp_path / folder).create({"task": "reach", "recipe": "quick", "settings": begun})

    def window(*words):
        assert main([command, "reach", *words, "--settings"]) == 0
        return re.search(r"^--window (\d+)", capsys.readouterr().out, re.MULTILINE)[1]

    assert window() == window("--out", folder) == "2"
    assert window("--out", "other") == window("--seed", "1") == "5"
    assert not (tmp_path / "other").exists()


def test_flags_in_any_spelling(capsys):
    flags = "--Recipe PAPER --SAC.N_STEP=3 --sac.entropy -2 --env.cheap-render --labels Motion "
    flags += "--segmenter.student.channels 4 5 6 --evaluation.every None --tstm.policy_kl CODE"
    found = listed(capsys, "Walker-Walk", *flags.split())
    expected = {"--sac.n-step": "3", "--sac.entropy": "-2.0", "--env.cheap-render": "true"}
    expected |= {"--segmenter.student.channels": "4,5,6", "--labels.source": "motion"}
    expected |= {"--evaluation.every": "none", "--tstm.policy-kl": "code"}
    assert {name: found[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("--env.flip reach", {"--env.flip": "true"}),
        ("--view.once Off reach --env.flip", {"--view.once": "false", "--env.flip": "true"}),
        ("--view.once=0 --env.flip reach", {"--view.once": "false", "--env.flip": "true"}),
        ("--window 3 reach --window 4 --env.size 64", {"--window": "4", "--env.size": "64"}),
        ("--segmenter.student.channels 4,5 6 reach", {"--segmenter.student.channels": "4,5,6"}),
        ("--sac.entropy -1e-3 reach", {"--sac.entropy": "-0.001"}),
        ("--sac.entropy -.5 --labels.source flow reach", {"--sac.entropy": "-0.5"}),
        ("reach --window 3 '--out=my run' --seed 2", {"--window": "3", "--seed": "2"}),
    ],
)
def test_a_flag_takes_its_value_and_leaves_the_task(capsys, command, expected):
    assert expected.items() <= listed(capsys, *shlex.split(command)).items()


def test_a_sweep_gets_every_value_of_an_axis_and_any_custom_setting():
    parser = Parser()
    sweep.configure(parser)
    words = "--tstm.segmentation true,false --window 1 5 mine.toml --custom.span -1 1 --custom.on"
    args = sweep.parse(parser, [*words.split(), "--tasks", "a", "b"])
    assert (args.sweep, args.tasks) == ("mine.toml", ["a", "b"])
    axes = {"tstm.segmentation": "true,false", "window": "1,5"}
    assert args.overrides == axes | {"custom.span": "-1,1", "custom.on": "true"}


def test_help_begins_with_the_settings_that_matter_and_points_to_the_rest(capsys):
    assert main(["train", "reach", "--sac.lr", "1", "-h"]) == 0
    shown = re.findall(r"^  (--[\w.-]+)", capsys.readouterr().out, re.MULTILINE)
    first = shown[1 : shown.index("--settings")]
    assert first[:3] == ["--steps", "--seed", "--method"] and "--sac.lr" not in shown
    assert set(first) - set(listed(capsys, "reach")) == {"--labels"}


def test_the_listed_settings_given_as_flags_turn_one_recipe_into_another(capsys):
    quick = listed(capsys, "reach")
    flags = [word for pair in quick.items() for word in pair]
    assert listed(capsys, "reach", "--recipe", "paper") != quick
    assert listed(capsys, "reach", "--recipe", "paper", *flags) == quick


def test_a_reader_that_stops_early_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "tstm"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_without_opengl_train_and_doctor_say_what_to_install(tmp_path):
    done = python(
        "from tstm.cli.main import main\n"
        f"print(main(['train', 'reach', '--out', r'{tmp_path / 'run'}']), main(['doctor']))",
        MUJOCO_GL="nonsense",
    )
    assert done.stdout.endswith("2 2\n")
    (message,) = done.stderr.splitlines()
    assert message.startswith("Error: OpenGL does not work")
    assert "apt-get install" in message
    assert not list(tmp_path.iterdir())
    assert "failed   rendering" in done.stdout
    assert "apt-get install" in done.stdout
    assert "ok       device" in done.stdout
