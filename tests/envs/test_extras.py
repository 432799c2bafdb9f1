"""Installs that lack a suite's simulator."""

import subprocess
import sys

import pytest

from tstm.core.errors import UserError, require_extra
from tstm.envs import extras

WITHOUT = """
import importlib.metadata as m, sys
sys.modules.update(dm_control=None, metaworld=None)
find = m.distributions
m.distributions = lambda **k: () if k.get("name") in ("dm_control", "metaworld") else find(**k)
from tstm.cli.main import main
from tstm.core.runs import versions
assert "mujoco" in versions() and not {"dm_control", "metaworld"} & set(versions())
print([main(["train", task, "--out", "run"]) for task in ("walker_walk", "metaworld_push")])
from tstm import make_env
assert make_env("reach", size=16).reset()[0].std() > 0
"""


def test_a_plain_install_runs_reach_and_names_the_extra_of_any_other_task(tmp_path):
    command = [sys.executable, "-c", WITHOUT]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "[2, 2]\n"), done.stderr
    dmc, metaworld = done.stderr.splitlines()
    assert "walker_walk needs the extra dmc" in dmc
    assert metaworld.endswith("pip install '.[metaworld]'")
    assert not list(tmp_path.iterdir())


def test_a_folder_with_a_packages_name_is_no_install(tmp_path, monkeypatch):
    (tmp_path / "only_a_folder").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(extras.MODULES, "metaworld", "only_a_folder")
    assert "needs the extra metaworld" in extras.lack("metaworld")
    with pytest.raises(UserError, match="comes with the extra 'export'"):
        require_extra("export", "only_a_folder")


@pytest.mark.parametrize(
    ("extra", "installed", "python", "mujoco", "said"),
    [
        ("dmc", ["dm_control"], (3, 12), "4.2.0", None),
        ("metaworld", ["metaworld"], (3, 13), "3.3.0", None),
        ("dmc", [], (3, 12), "4.2.0", "In a tstm checkout, run: pip install '.[dmc]'"),
        ("dmc", [], (3, 13), "4.2.0", "Python 3.11 or 3.12"),
        ("metaworld", ["dm_control"], (3, 11), "4.2.0", "a new virtual environment"),
        ("dmc", ["dm_control", "metaworld"], (3, 11), "3.3.0", "cannot use MuJoCo 3.3.0"),
    ],
)
def test_the_advice_fits_the_install(monkeypatch, extra, installed, python, mujoco, said):
    with monkeypatch.context() as patch:
        patch.setattr(extras, "installed", lambda name: name in installed)
        patch.setattr(extras.metadata, "version", lambda _: mujoco)
        patch.setattr(sys, "version_info", python)
        why = extras.lack(extra)
    assert why is None if said is None else said in why
