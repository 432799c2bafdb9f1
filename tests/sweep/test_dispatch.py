"""What starts when, and what is tried again: real Dask on loopback, with scripted commands."""

import os

import pytest
from distributed import Client, LocalCluster
from sweep_tasks import wait_for

from tstm.cli.main import main
from tstm.core.runs import RunFolder
from tstm.sweep import pools
from tstm.sweep.dispatch import dispatch
from tstm.sweep.plan import Command
from tstm.sweep.task import Interrupted, Place, cause, run_command


@pytest.fixture(scope="module")
def pool():
    with pools.local_pool(1, "cpu") as pool:
        yield pool


@pytest.fixture
def endings(tmp_path, monkeypatch):
    """Runs `attempt(name, earlier_starts)` for each command, and also returns all starts."""
    starts = tmp_path / "starts"
    starts.touch()

    def run(pool, commands, attempt, objection=lambda: None, earlier=()):
        def scripted(place, name, words, scenes, then):
            before = starts.read_text()
            with starts.open("a") as file:
                file.write(name)
            return attempt(name, before)

        monkeypatch.setattr("tstm.sweep.dispatch.run_command", scripted)
        commands = [Command(name, [], after) for name, after in commands.items()]
        ended = dispatch(commands, pool, Place(tmp_path, tmp_path, 1), {}, objection, dict(earlier))
        return list(ended), starts.read_text()

    return run


@pytest.mark.parametrize(("saves", "tries", "failure"), [(0, 3, "Preempted."), (10, 11, None)])
def test_an_interrupted_run_goes_on_while_it_gets_further(
    pool, endings, tmp_path, saves, tries, failure
):
    snapshot = tmp_path / "a/rl/snapshot.safetensors"
    snapshot.parent.mkdir(parents=True)

    def attempt(name, before):
        if len(before) < saves:
            snapshot.touch()
            os.utime(snapshot, (len(before) + 1,) * 2)
        if name == "a" and len(before) < 10:
            raise Interrupted("Preempted.")

    found, starts = endings(pool, dict.fromkeys("ab"), attempt)
    assert (found, starts) == ([("a", failure), ("b", None)], "a" * tries + "b")


def test_runs_keep_their_order_and_a_failed_segmenter_fails_its_own(pool, endings):
    commands = {"s": None, "t": None, "a": "t", "b": "s", "c": None, "d": "t"}
    found, starts = endings(pool, commands, lambda name, _: "No." if name == "s" else None)
    assert starts == "stacd"
    assert {name: why for name, why in found if why} == {
        "s": "No.",
        "b": "Its segmenter failed: No.",
    }


def test_nothing_starts_after_an_objection(pool, endings, tmp_path):
    def objection():
        return "Edited." if (tmp_path / "starts").read_text() else None

    found, starts = endings(pool, dict.fromkeys("abc"), lambda *_: None, objection)
    assert (found, starts) == ([("a", None), ("b", "Edited."), ("c", "Edited.")], "a")


@pytest.mark.parametrize(("ended", "failure"), [(None, None), ("No.", "Its segmenter failed: No.")])
def test_a_run_follows_a_segmenter_that_another_pool_trained(pool, endings, ended, failure):
    assert endings(pool, {"a": "s"}, lambda *_: None, earlier={"s": ended})[0] == [("a", failure)]


def test_no_run_waits_behind_a_long_one_while_a_gpu_is_idle(endings, tmp_path):
    """With workers as the manual starts them, Dask's own dependencies put all four on one."""

    def attempt(name, _):
        if name == "a":
            wait_for(lambda: "d" in (tmp_path / "starts").read_text(), "the others", 60)

    loopback = {"host": "127.0.0.1", "protocol": "tls://", "security": True, "processes": True}
    loopback |= {"dashboard_address": None, "scheduler_kwargs": dict(pools.NO_DASHBOARD)}
    with (
        LocalCluster(n_workers=2, threads_per_worker=4, resources={"GPU": 1}, **loopback) as nodes,
        Client(nodes, set_as_default=False) as client,
    ):
        commands = {"s": None} | dict.fromkeys("abcd", "s")
        found, _ = endings(pools.Pool(client, "cuda"), commands, attempt)
    assert dict(found) == dict.fromkeys("sabcd")


def test_a_locked_folder_is_an_interruption_to_a_sweep_and_status_2_to_a_script(pool, tmp_path):
    (tmp_path / "sweep.json").touch()
    words = ["segmenter", "toy:Toy-v0", "--recipe", "smoke", "--out", str(tmp_path / "a")]
    with RunFolder(tmp_path / "a").locked():
        future = pool.client.submit(run_command, Place(tmp_path, tmp_path, 1), "a", words, None)
        assert main(words) == 2
        with pytest.raises(Interrupted, match=r"^Another process is working in"):
            future.result()


def test_the_cause_is_the_error_itself_whatever_else_is_printed(pool, tmp_path):
    (tmp_path / "sweep.json").touch()
    (tmp_path / "noisy.py").write_text(
        "import atexit\natexit.register(print, 'Error: Another process is working in vain')"
    )
    words = ["preview", "noisy:Absent-v0"]
    place = Place(tmp_path, tmp_path, 1)
    failure = pool.client.submit(run_command, place, "a", words, None).result()
    assert f"Error: {failure}\nError: Another process" in place.log_file("a").read_text()


def test_a_second_command_follows_the_first_and_can_fail_the_run(pool, tmp_path):
    (tmp_path / "sweep.json").touch()
    commands, place = [Command("a", ["--version"], then=["evla"])], Place(tmp_path, tmp_path, 1)
    ((_, failure),) = dispatch(commands, pool, place, {}, lambda: None, {})
    assert "evla" in failure and place.log_file("a").read_text().count("$ tstm") == 2


def test_a_command_that_names_no_cause_is_described_by_its_end():
    assert cause(1, "rl: 3%\rrl: 9%\nOut of arena\n") == "Exit status 1, after: Out of arena"
    assert cause(1, "\n") == "Exit status 1."
    assert "Memory may have run out" in cause(-9, "rl: 3%")
