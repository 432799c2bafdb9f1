"""Whatever stops a run, the same command again ends with the numbers of an undisturbed one."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import tiny

from tstm.cli.main import main
from tstm.core.metrics import MetricsLog

MISHAPS = Path(tiny.__file__).with_name("mishaps.py")
EAGER = ("--snapshot-seconds", 0)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    run = tmp_path_factory.mktemp("undisturbed") / "run"
    assert main(tiny.command(run)) == 0
    return run


def suffer(mishap, words):
    done = subprocess.run([sys.executable, MISHAPS, mishap, *words], capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return json.loads(done.stdout) | {"stderr": done.stderr}


def interrupt(words, episode):
    """Stop in this process, once that episode is logged and before its snapshot."""
    write = MetricsLog.write

    def write_and_stop(log, row):
        write(log, row)
        if row.get("episode") == episode:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MetricsLog, "write", write_and_stop)
        assert main(words) == 130


def ends(pid):
    try:
        worker = psutil.Process(pid)
        for _ in range(600):
            if worker.status() == psutil.STATUS_ZOMBIE or psutil.wait_procs([worker], 0.1)[0]:
                return True
    except psutil.NoSuchProcess:
        return True
    return False


def test_sigkill_while_writing_each_file_of_each_stage(undisturbed, tmp_path):
    story = suffer("kill_in_every_write", tiny.command(tmp_path, *EAGER))
    assert story["status"] == 0, story["stderr"][-500:]
    kills = {(str(Path(path).relative_to(tmp_path)), again) for path, again in story["kills"]}
    for stage in ("teacher", "student", "rl"):
        assert (f"{stage}/snapshot.safetensors", True) in kills
    for name in ("labels/clips", "refine_labels/clips", "refine_student/weights", "policy"):
        assert (f"{name}.safetensors", False) in kills
    assert {("run.json", False), ("evaluation.json", False)} <= kills
    assert tiny.numbers(tmp_path) == tiny.numbers(undisturbed)
    steps = [row["agent_step"] for row in tiny.numbers(tmp_path)["rl/metrics.jsonl"]]
    assert steps == [4, 8, 12, 16, 20, 24]


@pytest.mark.parametrize(("mishap", "status"), [("kill", -signal.SIGKILL), ("ctrl_c", 130)])
def test_a_signal_leaves_no_worker_and_the_run_resumes(undisturbed, tmp_path, mishap, status):
    for stage in ("labels", "teacher", "student", "mask_check"):
        shutil.copytree(undisturbed / stage, tmp_path / stage)
    shutil.copy(undisturbed / "run.json", tmp_path)
    story = suffer(mishap, tiny.command(tmp_path, *EAGER, "--threads", 2))
    assert story["status"] == status
    assert story["workers"]
    assert all(map(ends, story["workers"]))
    assert ("same command again resumes" in story["stderr"]) == (mishap == "ctrl_c")
    assert main(tiny.command(tmp_path)) == 0
    assert tiny.numbers(tmp_path) == tiny.numbers(undisturbed)


def test_a_disk_that_fills_up_loses_nothing(undisturbed, tmp_path):
    story = suffer("full_disk", tiny.command(tmp_path, *EAGER))
    assert story["status"] == 2
    message = story["stderr"].splitlines()[-1]
    assert message.startswith("Error: The disk is full")
    assert str(tmp_path / "rl") in message
    assert not list(tmp_path.rglob(".partial*"))
    assert main(tiny.command(tmp_path)) == 0
    assert tiny.numbers(tmp_path) == tiny.numbers(undisturbed)


def test_resuming_repeats_only_the_steps_after_the_snapshot(undisturbed, tmp_path):
    interrupt(tiny.command(tmp_path, *EAGER), episode=5)
    before = (tmp_path / "rl/metrics.jsonl").read_text().splitlines()
    assert main(tiny.command(tmp_path)) == 0
    after = (tmp_path / "rl/metrics.jsonl").read_text().splitlines()
    assert after[:4] == before[:4]  # their timings too, so these episodes were not played again
    assert tiny.numbers(tmp_path) == tiny.numbers(undisturbed)


def test_the_papers_update_resumes_from_a_replay_that_has_wrapped(tmp_path):
    paper = "--view.once false --view.softness 0 --view.centred false --view.shrink 1 "
    paper += "--tstm.augment overlay --sac.share-features false --loop.overlap false --loop.round 1"
    ring = "--steps 160 --replay.capacity 100 --env.episode-steps 10 --sac.updates-per-step 0.05"
    more = [*paper.split(), *ring.split(), "--refine.at", "none", "--no-eval", *EAGER]
    assert main(tiny.command(tmp_path / "whole", *more)) == 0
    interrupt(tiny.command(tmp_path / "cut", *more), episode=14)
    assert not list((tmp_path / "cut/rl/replay").glob("000000000-*"))
    assert main(tiny.command(tmp_path / "cut", *more)) == 0
    assert tiny.numbers(tmp_path / "cut") == tiny.numbers(tmp_path / "whole")


@pytest.mark.parametrize("pattern", ["rl/snapshot.*", "rl/replay/0*"])
def test_damage_is_named_and_its_advice_works(undisturbed, tmp_path, capsys, pattern):
    interrupt(tiny.command(tmp_path, *EAGER), episode=5)
    victim = min(tmp_path.glob(pattern))
    victim.write_bytes(victim.read_bytes()[:-100])
    before = tiny.contents(tmp_path)
    assert main(tiny.command(tmp_path)) == 2
    message = capsys.readouterr().err.splitlines()[-1]
    assert f"{victim} is damaged" in message
    assert f"delete {tmp_path / 'rl'}" in message
    assert tiny.contents(tmp_path) == before
    shutil.rmtree(tmp_path / "rl")
    assert main(tiny.command(tmp_path)) == 0
    assert tiny.numbers(tmp_path) == tiny.numbers(undisturbed)


def test_two_cores_give_the_numbers_of_one(undisturbed, tmp_path):
    assert main(tiny.command(tmp_path, "--threads", 2)) == 0
    assert tiny.numbers(tmp_path) == tiny.numbers(undisturbed)


def test_another_seed_gives_other_numbers(undisturbed, tmp_path):
    assert main(tiny.command(tmp_path, "--seed", 1, "--no-eval")) == 0
    ours, theirs = tiny.numbers(tmp_path), tiny.numbers(undisturbed)
    for name in ("labels/clips.safetensors", "student/weights.safetensors", "rl/metrics.jsonl"):
        assert ours[name] != theirs[name]


def test_evaluating_more_often_does_not_change_training(undisturbed, tmp_path):
    assert main(tiny.command(tmp_path, "--evaluation.every", 8)) == 0
    ours, theirs = tiny.numbers(tmp_path), tiny.numbers(undisturbed)
    scores = [row.pop("evaluation/train", None) for row in ours["rl/metrics.jsonl"]]
    assert [score is not None for score in scores] == 3 * [False, True]
    for name in ("rl/metrics.jsonl", "evaluation.json"):
        assert ours[name] == theirs[name]


def test_a_finished_run_is_left_as_it_is(undisturbed, capsys):
    before = tiny.contents(undisturbed)
    assert main(tiny.command(undisturbed)) == 0
    assert "already trained" in capsys.readouterr().err
    assert tiny.contents(undisturbed) == before
