"""The job script, and a sweep's dealings with stand-ins for sbatch and scancel."""

import json
import os
import shlex
import signal
import subprocess

import dask
import psutil
import pytest
from sweep_tasks import alive, assert_closed_to_strangers, wait_for

from tstm.cli.main import main
from tstm.core.errors import UserError
from tstm.core.runs import RunFolder
from tstm.sweep.dispatch import dispatch
from tstm.sweep.plan import Command
from tstm.sweep.slurm import SlurmSettings, slurm_pool
from tstm.sweep.task import Place

CLUSTER = """
interface = "ib0"
walltime = "2-00:00:00"
memory = "24G"
cores = 6
partition = "gpu"
account = "lab"
directives = ["--qos=long"]
prologue = ["module load cuda"]
"""
ON_LOOPBACK = SlurmSettings(host="127.0.0.1", walltime="10", memory="2GB")


def dry_run(tmp_path, cluster, *options, out="my runs"):
    (tmp_path / "cluster.toml").write_text(cluster)
    runs = ["--tasks", "toy:Toy-v0", "--methods", "sac", "--out", str(tmp_path / out)]
    slurm = ["--slurm", str(tmp_path / "cluster.toml"), "--workers", "8"]
    return main(["sweep", "reach", *runs, *slurm, *options, "--dry-run"])


def test_the_job_script_asks_for_one_gpu_slot(tmp_path, capsys):
    assert dry_run(tmp_path, CLUSTER, "--recipe", "paper") == 0
    script = capsys.readouterr().out.partition("Each Slurm job runs:")[2].strip()
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    lines = script.splitlines()
    assert {line.removeprefix("#SBATCH ") for line in lines if line.startswith("#SBATCH")} == {
        *("-J tstm", "-p gpu", "-A lab", "-n 1", "--cpus-per-task=6", "--mem=24G"),
        *("-t 2-00:00:00", "--gres=gpu:1", "--qos=long"),
        f'--output="{tmp_path}/my runs/logs/slurm-%j.log"',
    }
    assert lines[-2] == "module load cuda"
    words = shlex.split(lines[-1])
    last_value = dict(zip(words, words[1:], strict=False))  # noqa: RUF007
    wanted = {"--nthreads": "1", "--memory-limit": "0", "--resources": "GPU=1"}
    wanted |= {"--interface": "ib0", "--dashboard-address": "127.0.0.1:0"}
    assert {flag: last_value[flag] for flag in wanted} == wanted
    assert "--no-dashboard" in words
    assert not (tmp_path / "my runs").exists()


@pytest.mark.parametrize(
    ("line", "options", "gpu"),
    [("", [], False), ("gpu = true", [], True), ("", ["--device", "cuda"], True)],
)
def test_compact_networks_get_a_gpu_only_by_name(tmp_path, capsys, line, options, gpu):
    assert dry_run(tmp_path, CLUSTER + line, *options) == 0
    script = capsys.readouterr().out
    assert ("--gres" in script, "GPU=1" in script) == (gpu, gpu)


def test_the_name_of_out_stays_text(tmp_path, capsys):
    name = """a "b' $HOME `c` $(d); 5%j #e"""
    assert dry_run(tmp_path, CLUSTER.replace("module load cuda", ":"), out=name) == 0
    script = capsys.readouterr().out.partition("Each Slurm job runs:")[2].strip()
    (output,) = (shlex.split(line)[1:] for line in script.splitlines() if "--output" in line)
    assert output == [f"--output={tmp_path}/{name.replace('%', '%%')}/logs/slurm-%j.log"]
    before, _, worker = script.rpartition("\n")
    printed = subprocess.check_output(["bash", "-c", f"{before}\nprintf '%s\\n' {worker}"])
    assert f"{tmp_path}/{name}/.keys/key.pem" in printed.decode().splitlines()


@pytest.mark.parametrize("name", ["a\necho b", "a\rb", "a\\b"])
def test_an_out_that_slurm_cannot_name_is_refused(tmp_path, capsys, name):
    assert dry_run(tmp_path, CLUSTER, out=name) == 2
    assert "Choose another --out" in capsys.readouterr().err
    slurm = ["--slurm", str(tmp_path / "cluster.toml"), "--workers", "1"]
    assert main(["sweep", "reach", "--methods", "sac", "--out", str(tmp_path / name), *slurm]) == 2
    assert not (tmp_path / name).exists()


def test_ctrl_c_is_not_left_to_dask_jobqueue():
    assert "jobqueue" not in getattr(signal.getsignal(signal.SIGINT), "__module__", "")


def test_a_named_kind_of_gpu_replaces_the_plain_request(tmp_path, capsys):
    assert dry_run(tmp_path, CLUSTER.replace("--qos=long", "--gres=gpu:a100:1")) == 0
    assert capsys.readouterr().out.count("--gres") == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('interface = "ib0"', "", "give either"),
        ('"24G"', '"24"', "with its unit"),
        ('"2-00:00:00"', '"two days"', "write walltime as"),
        ('"ib0"', '"ib0; echo"', "interface must be a plain name"),
        ('interface = "ib0"', 'host = "$(hostname)"', "host must be a plain name"),
        ('interface = "ib0"', 'host = "tcp://127.0.0.1"', "host must be a plain name"),
        ('"gpu"', json.dumps("gpu\necho"), "partition must be a plain name"),
        ('"lab"', '"lab --qos=high"', "account must be a plain name"),
        ('"--qos=long"', json.dumps("--qos=long\necho"), "one #SBATCH line"),
        ('"24G"', json.dumps("24G\n"), "with its unit"),
        ("partition", "partiton", "Did you mean 'partition'"),
        ('memory = "24G"', "", "memory: Field required"),
    ],
)
def test_a_faulty_cluster_file_is_refused(tmp_path, capsys, old, new, message):
    assert dry_run(tmp_path, CLUSTER.replace(old, new)) == 2
    assert message in capsys.readouterr().err


def stand_in(folder, monkeypatch, **programs):
    for name, body in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


def test_slurms_refusal_is_passed_on(tmp_path, monkeypatch):
    stand_in(tmp_path, monkeypatch, sbatch="echo invalid partition >&2; exit 1")
    pool = slurm_pool(ON_LOOPBACK, "cpu", 1, tmp_path)
    with pytest.raises(UserError, match="invalid partition"), pool:
        pass


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    """The stand-in runs the job's script here, held to loopback. A job's id is its process's."""
    sbatch = f"""[ "$1" = --test-only ] && exit 0
        sed '/dask_worker/s/.*/exec & --host 127.0.0.1 --no-nanny/' "$1" >{tmp_path}/job.sh
        bash {tmp_path}/job.sh >>{tmp_path}/workers.log 2>&1 &
        echo $! | tee -a {tmp_path}/jobs"""
    stand_in(tmp_path, monkeypatch, sbatch=sbatch, scancel='kill "$1"')
    return tmp_path / "jobs"


def test_only_the_sweeps_own_key_is_let_in_and_nobody_else_can_read_it(tmp_path, jobs):
    out = tmp_path / """a "b' $HOME"""
    (out / ".keys").mkdir(parents=True)
    (out / ".keys/key.pem").write_text("a killed sweep's")
    with slurm_pool(ON_LOOPBACK, "cpu", 1, out) as pool:
        pool.want(1)
        wait_for(pool.workers, "the job's worker", 100)
        assert_closed_to_strangers(pool)
        modes = {path.name: path.stat().st_mode & 0o777 for path in out.rglob("*.pem")}
        assert modes == {"cert.pem": 0o600, "key.pem": 0o600}
        secret = (out / ".keys/key.pem").read_text().splitlines()[2]
        assert secret not in (tmp_path / "job.sh").read_text()
    assert [path.name for path in out.iterdir()] == ["logs"]


def test_a_job_that_ends_is_replaced_and_none_is_left(tmp_path, jobs):
    (tmp_path / "sweep.json").touch()
    RunFolder(tmp_path / "good").finish_stage("mask_check", {})
    commands = [Command("good", ["--version"]), Command("bad", ["trian"])]
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "100ms"}),
        slurm_pool(ON_LOOPBACK, "cuda", 1, tmp_path) as pool,
    ):
        ended = dispatch(commands, pool, Place(tmp_path, tmp_path, 1), {}, lambda: None, {})
        assert next(ended) == ("good", None)
        psutil.Process(int(jobs.read_text())).kill()
        ((name, failure),) = ended
        second = psutil.Process(int(jobs.read_text().split()[1]))
        pool.want(0)
        wait_for(lambda: not alive([second]), "the idle job to be given back")
    assert name == "bad" and failure.startswith("Unknown command 'trian'")
    assert "--device cuda" in (tmp_path / "logs/good.log").read_text()
