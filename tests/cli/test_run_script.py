"""The decisions of ./run, on a PATH where Python, pip and apt-get only note what they are asked."""

import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = "bash cat chmod cksum cp dirname env grep ls mkdir sed tee touch"
FAKES = {
    "uname": "echo Linux",
    "id": "echo 0",
    "apt-get": 'echo "apt-get $*" >>"$HOME/calls"; touch "$HOME/opengl"',
    "python3": "exit 1",
    "python3.12": """
case "$*" in
  "-m venv"*) mkdir -p "$4/bin"; touch "$4/pyvenv.cfg"; cp "$0" "$4/bin/python" ;;
  *ensure_gl*) test -e "$HOME/opengl" ;;
  *"show torch") exit 1 ;;
  *"index versions torch") echo "Available versions: $OFFERED" ;;
  *" install "*) echo "pip ${*#--disable-pip-version-check}" >>"$HOME/calls"
                 [[ -z $FAILING || $* != *"$FAILING"* ]] ;;
  *"-m tstm"*) printf '[%s]' "$PWD" "${@:4}"; exit 7 ;;
  *"-m pytest"*) echo pytest ;;
esac""",
}


@pytest.fixture
def machine(tmp_path):
    checkout, tools = tmp_path / "my checkout", tmp_path / "bin"
    checkout.mkdir(), tools.mkdir()
    for name in ("run", "pyproject.toml"):
        shutil.copy(ROOT / name, checkout)
    for name in TOOLS.split():
        (tools / name).symlink_to(shutil.which(name))

    def fake(name, body):
        (tools / name).write_text(f"#!{shutil.which('bash')}\n{body}\n")
        (tools / name).chmod(0o755)

    def run(*words, **environment):
        (tmp_path / "calls").write_text("")
        environment = {"OFFERED": "9.1, 9.0", "TSTM_TORCH_INDEX": "CPU-INDEX"} | environment
        environment |= {"PATH": str(tools), "HOME": str(tmp_path)}
        command = [checkout / "run", *words]
        done = subprocess.run(command, env=environment, cwd=tools, capture_output=True, text=True)
        done.calls = (tmp_path / "calls").read_text()
        return done

    for name, body in FAKES.items():
        fake(name, body)
    run.fake, run.checkout, run.tools = fake, checkout, tools
    return run


def test_the_first_call_sets_up_and_later_ones_only_run(machine):
    first = machine("train", "reach", "--out", "my run")
    assert first.returncode == 7
    assert first.stdout == f"[{machine.tools}][train][reach][--out][my run]"
    assert f"-e {machine.checkout}[all]" in first.calls
    assert "libegl1" in first.calls
    second = machine("doctor")
    assert (second.calls, second.stderr) == ("", "")
    tests = machine("test")
    assert (tests.stdout, "[dev]" in tests.calls) == ("pytest\n", True)
    assert "apt-get" not in tests.calls
    assert machine("test").calls == machine("doctor").calls == ""
    with (machine.checkout / "pyproject.toml").open("a") as file:
        file.write("# changed\n")
    assert "[all]" in machine("doctor").calls


def test_metaworld_gets_an_environment_of_its_own(machine):
    machine("doctor")
    first = machine("train", "--recipe", "smoke", "metaworld_push")
    assert "[export,label,sweep,metaworld]" in first.calls
    assert (machine.checkout / ".venv-metaworld/pyvenv.cfg").exists()
    assert machine("train", "reach").calls == machine("eval", "runs/metaworld_push/x").calls == ""
    assert "metaworld,test]" in machine("test", TSTM_SUITE="metaworld").calls
    shutil.rmtree(machine.checkout / ".venv-metaworld")
    assert machine("train", "reach", "--out", "runs/metaworld_not").calls == ""
    assert machine("eval", "runs/metaworld_push/x", TSTM_SUITE="dmc").calls == ""
    assert "metaworld]" in machine("eval", "runs/metaworld_push/x").calls
    assert "neither dmc nor metaworld" in machine("doctor", TSTM_SUITE="other").stderr


def test_python_3_13_serves_only_where_there_is_no_older_one(machine):
    newer = 'case "$*" in *"(3, 12)"*) exit 1 ;; --version) echo 3.13 ;; esac'
    machine.fake("python3", newer + FAKES["python3.12"])
    assert "3.13" not in machine("doctor").stderr
    (machine.tools / "python3.12").unlink()
    assert "with 3.13" in machine("doctor", TSTM_VENV="other").stderr


def test_a_cpu_build_that_pip_offers_comes_before_pytorchs_index(machine):
    calls = machine("doctor", OFFERED="9.1, 9.0+cpu, 9.0, 8.0+cpu").calls
    assert "torch==9.0+cpu" in calls
    assert "CPU-INDEX" not in calls


def test_then_comes_pytorchs_index_and_then_the_usual_build(machine):
    done = machine("doctor", FAILING="CPU-INDEX")
    assert done.calls.index("CPU-INDEX torch>=2") < done.calls.index("[all]")
    assert "Taking the usual one" in done.stderr
    assert done.returncode == 7


def test_a_cpu_build_is_held_to_the_versions_that_tstm_allows(machine):
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (allowed,) = (line for line in needed if line.startswith("torch"))
    assert "<" in allowed
    assert f"CPU-INDEX {allowed}\n" in machine("setup").calls
    calls = machine("setup", OFFERED="9.0+cpu, 8.0+cpu, 7.0+cpu", FAILING="9.0").calls
    assert f"torch==8.0+cpu {allowed}\n" in calls
    assert "7.0" not in calls


@pytest.mark.parametrize(
    ("driver", "capabilities", "said"),
    [
        ("580.65.06", "7.5", None),
        ("610.10", "6.1 12.0", None),
        ("[N/A]", "[N/A]", None),
        ("575.57.08", "8.9", "driver 580"),
        ("580.65.06", "7.0 6.1", "no longer supports this GPU"),
    ],
)
def test_only_a_gpu_that_can_use_it_gets_the_usual_build(machine, driver, capabilities, said):
    answers = f"*driver_version*) echo '{driver}' ;; *compute_cap*) printf '%s\\n' {capabilities}"
    machine.fake("nvidia-smi", f'case "$*" in {answers} ;; esac')
    done = machine("doctor", OFFERED="9.0+cpu")
    assert ("torch==9.0+cpu" in done.calls) == (said is not None)
    assert (said or "Installing tstm") in done.stderr


def test_a_failed_install_is_tried_again(machine):
    assert machine("doctor", FAILING="[all]").returncode == 2
    assert "[all]" in machine("doctor").calls


def test_no_fitting_python(machine):
    (machine.tools / "python3.12").unlink()
    done = machine("doctor")
    assert (done.returncode, done.calls) == (2, "")
    assert "needs Python 3.11, 3.12 or 3.13" in done.stderr


def test_a_folder_that_is_no_environment_is_left_alone(machine):
    done = machine("doctor", TSTM_VENV=str(machine.checkout))
    assert (done.returncode, done.calls) == (2, "")
    assert "is no virtual environment" in done.stderr
