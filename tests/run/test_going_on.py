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
from tstm.core.runs import RunFolder
from tstm.recipes import resolve
from tstm.report.scores import score_table
from tstm.rl.replay import Replay
from tstm.tensors.checkpoint import load_checkpoint, save_checkpoint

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
    with pytest.raises(
        tstm.UserError, match=r"steps is 42 there and 24 here.*recipe smoke, .*--steps 42"
    ):
        train(run)

    stop_at(monkeypatch, 40)
    with pytest.raises(KeyboardInterrupt):
        train(twin, {"steps": 42})
    train(twin, {"steps": 42})
    assert tiny.numbers(twin) == tiny.numbers(run)

    direct = train(tmp_path / "direct", {"steps": 42}, seed=1)
    summary = tstm.write_report([run, direct], tmp_path / "report").summary
    assert "went_on_from=24" in summary and "n=2" not in summary.partition("random actions")[0]
    assert not tstm.write_report([run, run / "earlier/1"], tmp_path / "both").unfinished


def test_a_short_trial_does_not_settle_the_segmenter(finished, run):
    train(run, {"steps": 100})
    refined_at = [RunFolder(path).stage_summary("rl/start") for path in (finished.path, run)]
    assert [summary["agent_steps"] for summary in refined_at] == [12, 52]
    name = "refine_labels/clips.safetensors"
    first, kept, new = (path / name for path in (finished.path, run / "earlier/1", run))
    assert first.read_bytes() == kept.read_bytes() != new.read_bytes()


def test_too_many_steps_can_be_taken_back(finished, run, monkeypatch):
    stop_at(monkeypatch, 40)
    with pytest.raises(KeyboardInterrupt):
        train(run, {"steps": 5000})
    assert not (run / "preview.gif").exists()
    earlier = tstm.evaluate(run / "earlier/1", task=toy.SIGNED_TASK, threads=1)
    assert earlier["scenes"]["train"]["returns"] == finished.scores["scenes"]["train"]["returns"]
    with pytest.raises(tstm.UserError, match="Give --steps 32 or more"):
        train(run, {"steps": 24})
    train(run, {"steps": 48})
    assert read_metrics(run / "rl")[-1]["agent_step"] == 48


@pytest.mark.parametrize("lost", ["rl/replay", "rl/snapshot.safetensors"])
def test_a_run_that_cannot_go_on_stays_whole(run, lost):
    shutil.move(run / lost, run.parent / "lost")
    before = tiny.contents(run)
    with pytest.raises(tstm.UserError, match=f"cannot take more steps, since it has no {lost}"):
        train(run, {"steps": 42})
    assert tiny.contents(run) == before


def test_an_unfinished_run_takes_more_steps_but_no_fewer(tmp_path, monkeypatch):
    stop_at(monkeypatch, 10)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path)
    with pytest.raises(tstm.UserError, match="steps is 24 there and 20 here"):
        train(tmp_path, {"steps": 20})
    train(tmp_path, {"steps": 32}, evaluate=False)
    assert read_metrics(tmp_path / "rl")[-1]["agent_step"] == 32
    assert RunFolder(tmp_path).record()["earlier_steps"] == [8]


def test_a_trimmed_replay_does_not_grow_when_its_run_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr("tstm.rl.loop.KEPT_REPLAY", 1)
    sizes = []
    for steps in (100, 120):
        train(tmp_path, {"steps": steps, "replay.capacity": 100}, evaluate=False)
        sizes.append(load_checkpoint(tmp_path / "rl/snapshot.safetensors")["replay"]["size"])
    assert sizes[0] <= sizes[1] < 1.2 * sizes[0]


def test_repeated_rl_does_not_inherit_the_scores_of_another_policy(run):
    (run / "evaluation.json").unlink()
    shutil.rmtree(run / "rl")
    train(run, evaluate=False)
    assert not (run / "scores").exists() and len(list(run.glob("earlier/1/scores/*"))) == 1


def test_a_report_shows_the_old_score_until_more_episodes_are_played(finished, run, tmp_path):
    train(run, {"evaluation.episodes": 3}, evaluate=False)
    assert "train, 1 episodes" in tstm.write_report([run], tmp_path / "report").summary


def test_a_run_acts_without_the_label_source_that_it_was_trained_with(finished, run):
    state = load_checkpoint(run / "policy.safetensors")
    state["settings"]["labels"] |= {"source": "redness", "redness": {"level": 150}}
    save_checkpoint(run / "policy.safetensors", state)
    window = np.random.default_rng(0).integers(0, 256, (2, 3, 32, 32, 3), np.uint8)
    np.testing.assert_array_equal(*(tstm.load_policy(path).act(window) for path in (run, finished)))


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
    assert f"at agent step {result['unfinished_at']}." in score_table(result, RunFolder(run))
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
        return parse(text.replace("\ntau = 0.14", "\ntau = 0.5"), origin)

    monkeypatch.setattr(resolve, "parse_toml", retuned)
    assert resolve.resolve_recipe(toy.TASK, "smoke", {}).sac.tau == 0.5
    with pytest.raises(tstm.UserError, match=r"sac.tau is 0.14 there and 0.5 here"):
        train(tmp_path / "run", {"sac.tau": 0.5})
    assert tiny.numbers(train(tmp_path / "run").path) == tiny.numbers(finished.path)


def test_a_line_that_leaves_the_users_recipe_is_a_change(tmp_path):
    (recipe := tmp_path / "mine.toml").write_text('base = "smoke"\nsac.tau = 0.5')
    train(tmp_path / "run", recipe=recipe, evaluate=False)
    recipe.write_text('base = "smoke"')
    with pytest.raises(tstm.UserError, match=r"sac.tau is 0.5 there and 0.14 here"):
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
