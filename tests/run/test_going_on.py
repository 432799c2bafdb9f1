"""A run goes on: with more steps, with more episodes, from a snapshot, under new defaults."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
import toy

import tstm
from tstm.core.metrics import read_metrics
from tstm.recipes import resolve
from tstm.rl.replay import Replay

STORED = Path(__file__).parents[1] / "stored" / "format_1"


def train(out, changes=None, **options):
    options = {"recipe": "smoke", "threads": 1, "snapshot_seconds": 0} | options
    return tstm.train(toy.SIGNED_TASK, settings=tiny.SETTINGS | (changes or {}), out=out, **options)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(tmp_path_factory.mktemp("finished"))


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished.path, tmp_path / "run")


def stop_at(monkeypatch, rows):
    add = Replay.add

    def interrupted(replay, *more):
        if replay.count >= rows:
            monkeypatch.setattr(Replay, "add", add)
            raise KeyboardInterrupt
        add(replay, *more)

    monkeypatch.setattr(Replay, "add", interrupted)


def test_more_steps_go_on_and_lose_nothing(finished, run, tmp_path, monkeypatch):
    twin = shutil.copytree(run, tmp_path / "twin")
    longer = train(run, {"steps": 42})
    rows = read_metrics(run / "rl")
    assert rows[:6] == read_metrics(finished.path / "rl")
    assert [row["episode"] for row in rows] == list(range(1, 12))
    assert (rows[-1]["agent_step"], rows[-1]["updates"]) == (42, 21)
    assert longer.scores["scenes"]["train"]["mean"] != finished.scores["scenes"]["train"]["mean"]
    for name in ("policy.safetensors", "evaluation.json"):
        assert (run / "earlier/1" / name).read_bytes() == (finished.path / name).read_bytes()
    with pytest.raises(tstm.UserError, match="steps is 42 there and 24 here"):
        train(run)

    stop_at(monkeypatch, 40)
    with pytest.raises(KeyboardInterrupt):
        train(twin, {"steps": 42})
    train(twin, {"steps": 42})
    assert tiny.numbers(twin) == tiny.numbers(run)

    direct = train(tmp_path / "direct", {"steps": 42}, seed=1)
    summary = tstm.write_report([run, direct], tmp_path / "report").summary
    assert "went_on_from=24" in summary and "n=2" not in summary


def test_more_episodes_are_scored_with_the_same_policy(finished, run, tmp_path):
    returns = train(run, {"evaluation.episodes": 3}).scores["scenes"]["train"]["returns"]
    assert len(returns) == 3
    assert returns[:1] == pytest.approx(finished.scores["scenes"]["train"]["returns"], abs=1e-4)
    assert len(list(run.glob("scores/*"))) == 2 and not (run / "earlier").exists()
    assert tstm.evaluate(run, threads=1)["scenes"]["train"]["returns"] == returns


def test_a_run_of_the_first_release_takes_more_episodes_but_no_more_steps(tmp_path):
    run = shutil.copytree(STORED / "paper", tmp_path / "run")
    command = json.loads((STORED / "unfinished_paper/command.json").read_text())
    before = tiny.contents(run)
    with pytest.raises(tstm.UserError, match=r"cannot take more steps.*another --out"):
        tstm.train(**command, steps=20, out=run, threads=1)
    assert tiny.contents(run) == before
    command["settings"]["evaluation.episodes"] = 3
    assert tstm.train(**command, out=run, threads=1).scores["episodes"] == 3
    assert len(list(run.glob("scores/*"))) == 2


@pytest.mark.parametrize("name", ["unfinished_paper", "unfinished_quick"])
def test_an_unfinished_run_is_scored_from_its_snapshot(tmp_path, name):
    run = shutil.copytree(STORED / name, tmp_path / "run")
    before = tiny.contents(run)
    result = tstm.evaluate(run, task=toy.SIGNED_TASK, threads=1)
    assert result["unfinished_at"] == read_metrics(run / "rl")[-1]["agent_step"]
    assert tiny.contents(run) == before


def test_the_last_snapshot_holds_the_final_policy(finished, run):
    for name in ("policy.safetensors", "rl/done.json"):
        (run / name).unlink()
    window = np.random.default_rng(0).integers(0, 256, (2, 3, 32, 32, 3), np.uint8)
    np.testing.assert_array_equal(*(tstm.load_policy(path).act(window) for path in (run, finished)))


def test_a_run_keeps_its_values_when_the_defaults_change(finished, tmp_path, monkeypatch):
    stop_at(monkeypatch, 10)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "run")
    parse = resolve.parse_toml

    def retuned(text, origin):
        return parse(text.replace("discount = 0.97", "discount = 0.5"), origin)

    monkeypatch.setattr(resolve, "parse_toml", retuned)
    assert resolve.resolve_recipe(toy.TASK, "smoke", {}).sac.discount == 0.5
    with pytest.raises(tstm.UserError, match=r"sac.discount is 0.97 there and 0.5 here"):
        train(tmp_path / "run", {"sac.discount": 0.5})
    assert tiny.numbers(train(tmp_path / "run").path) == tiny.numbers(finished.path)


def test_a_line_that_leaves_the_users_recipe_is_a_change(tmp_path):
    (recipe := tmp_path / "mine.toml").write_text('base = "smoke"\nsac.discount = 0.5')
    train(tmp_path / "run", recipe=recipe, evaluate=False)
    recipe.write_text('base = "smoke"')
    with pytest.raises(tstm.UserError, match=r"sac.discount is 0.5 there and 0.97 here"):
        train(tmp_path / "run", recipe=recipe)


def test_one_share_serves_every_method_and_a_methods_own_wins():
    def share(method, flags):
        recipe = resolve.resolve_recipe("reach", "quick", {"method": method} | flags)
        return getattr(recipe.method_settings, "augmented_share", None)

    found = [share(method, {"augmented-share": "0.7"}) for method in ("tstm", "svea", "sac")]
    assert found == [0.7, 0.7, None]
    assert share("madi", {"augmented_share": 0.7, "madi.augmented_share": 0.1}) == 0.1


def test_switches_that_cancel_each_other_are_named(tmp_path, caplog):
    with pytest.raises(tstm.UserError, match=r"one repeated frame. Add --loop.round"):
        train(tmp_path / "run", {"loop.round": 1, "sac.shift": 2})
    assert "reads a glimpse, so it ignores --sac.shift" in caplog.text
