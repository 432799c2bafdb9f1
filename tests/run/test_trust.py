"""A run folder imports only what this user has named."""

import shutil
import sys
from pathlib import Path

import pytest
import tiny

import tstm
from tstm.cli.main import main
from tstm.tensors.checkpoint import load_checkpoint, save_checkpoint

MARK = "\nimport pathlib\npathlib.Path(__name__ + '.imported').touch()\n"
SOURCES = {
    "their_env": "import toy\ndef make():\n    return toy.Toy()\n" + MARK,
    "their_method": "from tstm.methods.tstm import Tstm\nclass Theirs(Tstm):\n    pass\n" + MARK,
}


def forget():
    for name in SOURCES:
        sys.modules.pop(name, None)
    for mark in Path().glob("*.imported"):
        mark.unlink()


def imported():
    return sorted(mark.stem for mark in Path().glob("*.imported"))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, source in SOURCES.items():
        (folder / f"{name}.py").write_text(source)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("sys.path", list(sys.path))
        words = tiny.command("run", "--method", "their_method:Theirs", task="their_env:make")
        assert main(words) == 0
        forget()
    return folder


@pytest.fixture
def moved(project, tmp_path, monkeypatch):
    """Work in a copy of the project."""
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "copy"))
    monkeypatch.setattr("sys.path", list(sys.path))
    yield
    forget()


@pytest.fixture
def colleague(moved, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other home"))


def test_ones_own_run_needs_no_flag_even_after_a_move(moved):
    assert main(["eval", "run", "--threads", "1"]) == 0
    assert imported() == ["their_env", "their_method"]


def test_ones_own_run_needs_no_flag_after_an_edit_in_its_place(project, moved, monkeypatch):
    monkeypatch.chdir(project)
    Path("their_method.py").write_text(SOURCES["their_method"] + "LATER = 1\n")
    try:
        assert tstm.load_policy("run").window == 3
    finally:
        Path("their_method.py").write_text(SOURCES["their_method"])


@pytest.mark.parametrize(
    "words", ["eval run", "export run --out p.onnx", "eval run --task toy:Toy-v0"]
)
def test_a_colleagues_run_imports_nothing(colleague, capsys, words):
    assert main(words.split()) == 2
    assert "--trust their_method" in capsys.readouterr().err and imported() == []


def test_each_module_is_imported_once_it_is_named(colleague, capsys):
    with pytest.raises(tstm.UserError, match="trust='their_method'"):
        tstm.load_policy("run")
    assert main(["eval", "run", "--trust", "their_method"]) == 2
    assert "--trust their_env" in capsys.readouterr().err and imported() == ["their_method"]
    forget()
    for words in (["--trust", "their_env"], ["--task", "their_env:make"]):
        assert main(["eval", "run", "--threads", "1", "--trust", "their_method", *words]) == 0
        forget()
    assert main(["eval", "run"]) == 2  # naming it once is not for ever


def test_what_needs_no_code_of_a_colleagues_run_imports_none(colleague, capsys):
    assert tstm.load_segmenter("run").window == 3
    assert main(["report", "run"]) == 0
    assert main(tiny.command("mine", "--segmenter", "run", "--no-eval")) == 0
    assert main(tiny.command("run")) == 2
    assert "method is their_method:Theirs there" in capsys.readouterr().err
    assert imported() == []


def test_another_module_of_the_same_name_is_not_the_one_that_was_named(moved, monkeypatch):
    Path("run/their_method.py").write_text(MARK)
    monkeypatch.chdir("run")
    assert main(["eval", "."]) == 2 and imported() == []


@pytest.mark.parametrize("name", ["planted:make", "os:abort"])
def test_a_name_that_is_put_in_the_policy_file_is_not_followed(moved, capsys, name):
    Path("planted.py").write_text(MARK)
    path = Path("run/policy.safetensors")
    save_checkpoint(path, load_checkpoint(path) | {"task": name})
    assert main(["eval", "run"]) == 2
    assert name in capsys.readouterr().err and "planted" not in imported()
