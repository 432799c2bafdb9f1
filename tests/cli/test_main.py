"""Help, flags, and what the command line needs of its machine."""

import os
import subprocess
import sys

import pytest

import tstm
from tstm.cli.main import COMMANDS, main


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


def test_flags_in_any_spelling(capsys):
    flags = "--Recipe PAPER --SAC.N_STEP=3 --sac.entropy -2 --env.cheap-render --labels Motion "
    flags += "--segmenter.student.channels 4 5 6 --evaluation.every None --tstm.policy_kl CODE"
    found = listed(capsys, "Walker-Walk", *flags.split())
    expected = {"--sac.n-step": "3", "--sac.entropy": "-2.0", "--env.cheap-render": "true"}
    expected |= {"--segmenter.student.channels": "4,5,6", "--labels.source": "motion"}
    expected |= {"--evaluation.every": "none", "--tstm.policy-kl": "code"}
    assert {name: found[name] for name in expected} == expected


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
