"""What `--steps` does to a run whose own steps were only a limit."""

import shutil

import pytest
import tiny
import toy

import tstm
from tstm.core.metrics import read_metrics
from tstm.rl import loop


def train(out, **more):
    named = {name: value for name, value in tiny.SETTINGS.items() if name != "steps"}
    options = {"recipe": out.parent / "limit.toml", "threads": 1, "evaluate": False}
    tstm.train(
        toy.TASK, method="sac", settings=named | more | {"view.shrink": 1}, out=out, **options
    )
    return read_metrics(out / "rl")[-1]["agent_step"]


@pytest.fixture(scope="module")
def ended(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ended")
    (folder / "limit.toml").write_text('base = "smoke"\nsteps = 100\nleast_steps = 16\n')
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "has_learned", lambda *_: True)
        assert train(folder / "run") == 23
    return folder


@pytest.fixture
def run(ended, tmp_path):
    return shutil.copytree(ended, tmp_path / "copy") / "run"


def test_a_higher_limit_trains_on(run):
    assert train(run, steps=104, least_steps=16) == 104


def test_the_steps_that_it_took_change_nothing_and_fewer_are_refused(run):
    before = tiny.numbers(run)
    assert train(run, steps=23) == 23
    with pytest.raises(tstm.UserError, match="has taken 23 steps"):
        train(run, steps=22)
    assert tiny.numbers(run) == before


def test_naming_the_limit_that_it_reached_changes_nothing(run):
    whole = run.parent / "whole"
    assert train(whole, steps=20, least_steps=16) == 20
    before = tiny.numbers(whole)
    assert train(whole, steps=20) == 20
    assert tiny.numbers(whole) == before


def test_a_limit_is_announced_as_one(run, caplog):
    with caplog.at_level("INFO", "tstm"):
        train(run.parent / "other", steps=8, least_steps=8)
    assert "for at most 8 agent steps" in caplog.text
