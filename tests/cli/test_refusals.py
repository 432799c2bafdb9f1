"""A mistake or a lack gives one message and exit status 2, and changes nothing on disk."""

import re
import shlex

import gymnasium as gym
import pytest
import tiny
import torch
import toy
from env_samples import Square

from tstm.cli.main import main
from tstm.core import resources
from tstm.core.runs import RunFolder
from tstm.rl.sac import SacCore

gym.register("BareSquare-v0", Square, max_episode_steps=5, kwargs={"masks": False})


@pytest.fixture
def refused(capsys, tmp_path, monkeypatch):
    """Runs a command that must be refused, and returns its message."""
    monkeypatch.chdir(tmp_path)
    for work in ("segmenter_stages.label", "segmenter_stages.teach", "rl_stage._train"):
        monkeypatch.setattr(f"tstm.run.{work}", lambda *_: pytest.fail("Training began."))

    def run(words):
        before = tiny.contents(tmp_path), set(tmp_path.rglob("*"))
        capsys.readouterr()
        assert main([str(word) for word in words]) == 2
        printed = capsys.readouterr()
        assert printed.out == ""
        assert (tiny.contents(tmp_path), set(tmp_path.rglob("*"))) == before
        assert printed.err.count("Error: ") == 1
        return printed.err.splitlines()[-1]

    return run


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian reach", "Did you mean 'train'"),
        ("train", "required: TASK"),
        ("train --env.flip", "required: TASK"),
        ("train reach --window 3 walker_walk", "Unrecognized arguments: walker_walk"),
        ("train reach --env.flip maybe", "env.flip cannot be 'maybe'"),
        ("train reach --replay.capacity --json", "--replay.capacity: expected"),
        ("train reach --labels flow --labels.source flow", "sets labels.source twice"),
        ("train raech", "Unknown task 'raech'. Did you mean 'reach'"),
        ("train Puck-v0", "module:Name-v0"),
        ("train reach --method tsmt", "Did you mean 'tstm'"),
        ("train reach --recipe papr", "Did you mean 'paper'"),
        ("train reach --recipe mine.toml", "No recipe file mine.toml"),
        ("train reach --sac.btach 3", "Did you mean 'sac.batch'"),
        ("train reach --discount 0.9", "Did you mean sac.discount"),
        ("train reach --sede 3", "Did you mean '--seed'"),
        ("train reach --scenes test1", "`tstm train` takes no scenes. Score others with"),
        ("preview reach --scene=test1", "`tstm eval RUN --scenes NAME`"),
        ("sweep reach --scenes light", "under `scenes` in a sweep file"),
        ("train reach --labels moton", "Did you mean 'motion'"),
        ("train reach --steps many", "--steps: invalid int value"),
        ("train reach --steps 0", "steps cannot be 0"),
        ("train reach --seed -1", "seed cannot be -1"),
        ("train reach --sac.discount 1.5", "sac.discount cannot be '1.5'.*less than 1"),
        ("train reach --sac.lr inf", "sac.lr cannot be 'inf'"),
        ("train reach --env.size 30", "multiple of 4"),
        ("train reach --threads 0", "--threads must be from 1"),
        ("train reach --snapshot-seconds nan", "--snapshot-seconds must be 0 or more"),
        ("train reach --device cuda:99", "'cuda:99' is not available"),
        ("train reach --data nowhere", "nowhere does not exist"),
        ("train reach --backgrounds nowhere", "nowhere does not exist"),
        ("train reach --backgrounds ''", "backgrounds is empty"),
        ("train toy:Toy-v0 --recipe paper --env.size 32 --steps 9", "too small for the encoder"),
        ("train toy:Toy-v0 --segmenter nowhere", "nowhere does not exist"),
        ("train BareSquare-v0 --labels simulator", "gives no masks.*--labels motion"),
        ("eval nowhere", "nowhere does not exist"),
        ("eval .", "has no run.json"),
        ("doctor --data nowhere", "nowhere does not exist"),
    ],
)
def test_a_mistake_on_the_command_line(refused, command, message):
    assert re.search(message, refused(shlex.split(command)))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--scenes trian", "Unknown scene 'trian'. Did you mean 'train'"),
        ("--scenes train,trian", "Unknown scene 'trian'."),
        ("--scenes video_hard", "tstm data get dmcgb"),
        ("--episodes 0", "--episodes must be from 1"),
        ("--task BareSquare-v0", "takes 1 action values; this policy gives 2"),
    ],
)
def test_a_mistake_in_eval(refused, own_toy_run, flags, message):
    assert message in refused(["eval", own_toy_run, "--threads", 1, *flags.split()])


def test_other_settings_on_an_existing_folder(refused, own_toy_run):
    message = refused([*toy.SMOKE, "--out", own_toy_run, "--seed", 3, "--env.size", 48])
    assert "seed is 0 there and 3 here; env.size is 32 there and 48 here" in message


def test_a_folder_that_holds_something_else(refused, tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    assert "is not a tstm run" in refused(tiny.command(tmp_path))
    assert "is not a tstm run" in refused(tiny.command(tmp_path / "thesis.tex"))
    assert "Not a directory" in refused(tiny.command(tmp_path / "thesis.tex/run"))


def test_a_folder_that_another_process_works_in(refused, own_toy_run):
    with RunFolder(own_toy_run).locked():
        assert "Another process is working in" in refused([*toy.SMOKE, "--out", own_toy_run])


@pytest.mark.parametrize("name", ["policy.safetensors", "run.json", "evaluation.json"])
def test_a_damaged_file(refused, own_toy_run, name):
    path = own_toy_run / name
    path.write_bytes(path.read_bytes()[:-50])
    assert f"{path} is damaged" in refused(["eval", own_toy_run, "--threads", 1])
    assert f"{path} is damaged" in refused([*toy.SMOKE, "--out", own_toy_run])


def test_a_run_without_a_snapshot_cannot_be_evaluated(refused, own_toy_run):
    for name in ("policy.safetensors", "rl/done.json", "rl/snapshot.safetensors"):
        (own_toy_run / name).unlink()
    assert "has not finished" in refused(["eval", own_toy_run])


@pytest.mark.parametrize("measure", ["available_memory", "free_disk"])
def test_a_replay_that_would_not_fit_is_refused_before_the_first_step(
    refused, monkeypatch, measure
):
    monkeypatch.setattr(resources, "available_memory", lambda: 1e12)
    monkeypatch.setattr(resources, measure, lambda *_: 8e9)
    message = refused(["train", toy.TASK, "--recipe", "paper", "--device", "cpu"])
    assert re.search(r"8\.0 GB is (available|free)", message)
    size = re.search(r"the replay, with ([\d.]+) GB: lower --replay.capacity", message)
    assert 10.6 <= float(size[1]) < 10.6 * 1.4  # with masks, and a first frame every 10 steps


def test_networks_that_would_not_fit(refused, monkeypatch, tmp_path):
    monkeypatch.setattr(resources, "available_memory", lambda: 8e9)
    assert "--networks.hidden" in refused(tiny.command(tmp_path, "--networks.hidden", 16384))


def test_memory_that_runs_out_later(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(SacCore, "sample", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert main(tiny.command(tmp_path)) == 2
    assert capsys.readouterr().err.splitlines()[-1].startswith("Error: Memory ran out")
    assert (tmp_path / "student/done.json").exists()
