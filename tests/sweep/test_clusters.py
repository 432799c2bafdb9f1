"""Real schedulers, workers and runs, all on loopback."""

import io
import json
import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from types import SimpleNamespace

import dask
import psutil
import pytest
from distributed import Security
from safetensors.numpy import load_file
from sweep_tasks import (
    BROKEN,
    STALLING,
    alive,
    assert_closed_to_strangers,
    marked,
    stalled,
    wait_for,
)

from tstm.cli.main import main
from tstm.core.errors import UserError
from tstm.core.metrics import read_metrics
from tstm.core.runs import RunFolder
from tstm.sweep import pools
from tstm.sweep.task import Place, has_finished, run_command

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
SWEEP = f"""
recipe = "smoke"
tasks = ["{STALLING}"]
seeds = [0]
settings.env.size = 32
variants = {{ full = {{}}, no_pc.tstm.consistency_weight = 0 }}
"""
ONE_RUN = ["--variants", "full"]
RUNS = ["sweep_tasks-Stalling-v0/tstm/seed0", "sweep_tasks-Stalling-v0/tstm-no_pc/seed0"]


def command(folder, *options):
    (folder / "toy.toml").write_text(SWEEP)
    out = ["--out", str(folder / "out"), "--device", "cpu", "--snapshot-seconds", "0"]
    return ["sweep", str(folder / "toy.toml"), *out, *options]


def tls_settings(security):
    """Dask's configuration, for every role."""
    roles = ("client", "scheduler", "worker")
    settings = {"ca-file": security.tls_ca_file}
    settings |= {f"{role}.cert": security.tls_client_cert for role in roles}
    settings |= {f"{role}.key": security.tls_client_key for role in roles}
    return {f"distributed.comm.tls.{name}": value for name, value in settings.items()}


def results(run):
    weights = {name: w.tobytes() for name, w in load_file(run / "policy.safetensors").items()}
    rows = [row | {"seconds": 0} for row in read_metrics(run / "rl")]
    scenes = json.loads((run / "evaluation.json").read_text())["scenes"]
    scores = {name: score | {"conditions": None} for name, score in scenes.items()}  # the task's id
    return scores, rows, weights


@contextmanager
def started(marker, *words):
    environment = os.environ | {"STALL": str(marker)}
    process = psutil.Popen(
        [sys.executable, "-m", *words],
        env=environment,
        start_new_session=True,
        # A shell's background jobs inherit an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        yield process
    finally:
        family = [process, *process.children(recursive=True)] if alive([process]) else []
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """An undisturbed sweep on two local workers, with a task that cannot be stepped."""
    folder, messages = tmp_path_factory.mktemp("local"), io.StringIO()
    words = command(folder, "--tasks", BROKEN, STALLING, "--workers", "2")
    environment = dict(os.environ)
    with redirect_stderr(messages):
        status = main(words)
    changed = {name for name, _ in set(os.environ.items()) ^ set(environment.items())}
    return SimpleNamespace(
        out=folder / "out", words=words, status=status, said=messages.getvalue(), changed=changed
    )


def test_a_failure_is_listed_with_its_cause_and_stops_no_other_run(local):
    assert local.status == 1
    summary = local.said.partition("2 of 4 run(s) failed:")[2].splitlines()[1:3]
    for line in summary:
        assert "Broken-v0" in line and "the gearbox fell off" in line
        with open(line.partition("(log: ")[2].rstrip(")")) as log:  # noqa: PTH123
            assert "$ tstm segmenter" in log.read()
    assert len(summary) == 2
    assert all((local.out / run / "evaluation.json").exists() for run in RUNS)
    assert (local.out / "report/runs.csv").read_text().count("the gearbox fell off") == 2


def test_dask_leaves_no_variable_behind(local):
    assert not {name for name in local.changed if name.endswith(("_THREADS", "SEED", "HOLD_"))}


def test_runs_share_a_segmenter_and_equal_the_run_started_by_hand(local, toy_run):
    (shared,) = local.out.glob("segmenters/*Stalling*/seed0")
    for run in RUNS:
        record = json.loads((local.out / run / "run.json").read_text())
        assert record["segmenter_from"] == str(shared)
    assert results(local.out / RUNS[0]) == results(toy_run)
    assert results(local.out / RUNS[1]) != results(toy_run)


def test_the_same_command_again_skips_what_is_finished(local, capsys):
    def files():
        return {path: path.stat().st_mtime_ns for path in local.out.glob("*Stalling*/**/*")}

    before = files()
    assert main([*local.words, "--dry-run"]) == 0
    said = capsys.readouterr().out
    assert said.count(" finished") == 2 and "measured" in said
    assert main([word for word in local.words if word != BROKEN]) == 0
    assert "To do: 0 segmenter(s) and 0 run(s)" in capsys.readouterr().err
    assert files() == before
    assert (local.out / "report/runs.csv").read_text().count("the gearbox fell off") == 2


def test_a_killed_worker_changes_no_result_and_leaves_no_process(local, tmp_path, monkeypatch):
    """On a cluster of the user's, with TLS from Dask's own configuration."""
    settings = tls_settings(Security.temporary())
    for name, content in settings.items():
        (tmp_path / name).write_text(content)
        settings[name] = str(tmp_path / name)
        monkeypatch.setenv(
            f"DASK_{name.upper().replace('.', '__').replace('-', '_')}", settings[name]
        )
    marker, contact = tmp_path / "stalled", tmp_path / "scheduler.json"
    with dask.config.set(settings), ThreadPoolExecutor(1) as thread, ExitStack() as stack:
        scheduler = ["dask", "scheduler", *LOOPBACK, "--port", "0", "--scheduler-file", contact]
        scheduler += ["--protocol", "tls"]
        cluster = [stack.enter_context(started(marker, *scheduler))]
        wait_for(lambda: contact.exists() and contact.read_text().endswith("}"), "the scheduler")
        address = json.loads(contact.read_text())["address"]
        assert address.startswith("tls://")
        for _ in range(2):
            worker = ["dask", "worker", address, *LOOPBACK, "--nthreads", "1", "--no-nanny"]
            cluster.append(stack.enter_context(started(marker, *worker, "--memory-limit", "0")))
        sweep = thread.submit(main, command(tmp_path, "--scheduler", address, *ONE_RUN))

        run = stalled(marker, sweep.done)
        victim = cluster.pop(cluster.index(run.parent()))
        victim.kill()
        wait_for(lambda: not alive([run]), "the run to end with its worker")
        assert sweep.result(timeout=400) == 0
        assert {p.pid for p in marked(marker)} == {p.pid for p in cluster}
    assert not marked(marker)

    logs = "".join(path.read_text() for path in (tmp_path / "out/logs").rglob("*.log"))
    assert (logs.count("$ tstm segmenter"), logs.count("$ tstm train")) == (1, 2)
    assert results(tmp_path / "out" / RUNS[0]) == results(local.out / RUNS[0])


def test_local_workers_listen_on_loopback_and_ctrl_c_ends_them_all(tmp_path, capfd):
    marker = tmp_path / "stalled"
    words = command(tmp_path, "--methods", "sac", "--view.shrink", "1", *ONE_RUN)
    with started(marker, "tstm", *words) as sweep:
        stalled(marker, lambda: not alive([sweep]))
        sockets = [socket for p in marked(marker) for socket in p.net_connections("inet")]
        assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
        os.killpg(sweep.pid, signal.SIGINT)
        assert sweep.wait(timeout=200) == 130
        wait_for(lambda: not marked(marker), "every process to end")
    assert "Traceback" not in capfd.readouterr().err
    assert list(tmp_path.glob("out/*/sac/seed0/rl/snapshot.safetensors"))


def test_a_command_ends_when_its_sweep_leaves_the_scheduler(tmp_path):
    def commands():
        family = alive(psutil.Process().children(recursive=True))
        return [process for process in family if str(tmp_path) in process.cmdline()]

    os.mkfifo(tmp_path / "sweep.json")  # a report waits for ever to read it
    words = ["report", str(tmp_path), "--out", str(tmp_path / "report")]
    with (
        pools.local_pool(1, "cpu") as cluster,
        dask.config.set(tls_settings(cluster.client.security)),
    ):
        address = cluster.client.scheduler.address
        with pytest.raises(UserError, match="offers a GPU"), pools.remote_pool(address, "cuda"):
            pass
        with pools.remote_pool(address, "auto") as pool:
            place = Place(tmp_path, tmp_path, 1)
            future = pool.client.submit(run_command, place, "stuck", words, None)
            running = wait_for(commands, "the command to start")
            assert not future.done()
        wait_for(lambda: not alive(running), "the command to end")
        assert cluster.slots() == (1, {})


def test_a_scheduler_that_does_not_answer_is_named(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(pools, "CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert main(command(tmp_path, "--scheduler", address)) == 2
    assert f"No Dask scheduler answers at {address}" in capsys.readouterr().err
    assert not (tmp_path / "out/sweep.json").exists()


def test_local_workers_and_their_scheduler_refuse_a_client_with_no_credential(tmp_path, capsys):
    with pools.local_pool(1, "cpu") as pool:
        assert_closed_to_strangers(pool)
        assert main(command(tmp_path, "--scheduler", pool.client.scheduler.address)) == 2
    assert "distributed.comm.tls in Dask's configuration" in capsys.readouterr().err


def test_a_command_that_exits_with_0_before_its_end_has_failed(tmp_path, capsys):
    task = ["--tasks", "sweep_tasks:Quitting-v0", "--methods", "tstm", "sac", *ONE_RUN]
    assert main(command(tmp_path, *task, "--view.shrink", "1", "--workers", "1")) != 0
    said = capsys.readouterr().err
    summary = said.partition("2 of 2 run(s) failed:")[2]
    assert "Finished" not in said
    assert "it called exit(0)" in summary and "before its work was done" in summary


def test_a_run_has_finished_only_with_all_of_its_scores_and_files(own_toy_run):
    run = RunFolder(own_toy_run)
    scenes = list(results(own_toy_run)[0])
    assert has_finished(run, scenes) and not has_finished(run, [*scenes, "another"])
    (own_toy_run / "preview.gif").unlink()
    assert not has_finished(run, scenes)
