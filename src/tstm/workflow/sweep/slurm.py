"""Workers as Slurm jobs, through dask-jobqueue. Each job is one slot."""

import re
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from dask.utils import parse_bytes
from distributed import Client
from pydantic import Field, ValidationError, model_validator

from tstm.core.errors import UserError, choose
from tstm.core.settings import Settings
from tstm.workflow.sweep.grid import read_toml
from tstm.workflow.sweep.pools import NO_DASHBOARD, Pool

# Importing dask-jobqueue makes Ctrl-C exit with status 0, as if the sweep had finished.
_on_ctrl_c = signal.getsignal(signal.SIGINT)
from dask_jobqueue.slurm import SLURMCluster, SLURMJob  # noqa: E402

signal.signal(signal.SIGINT, _on_ctrl_c)


class SlurmSettings(Settings):
    walltime: str
    """A job that reaches it is replaced, and its run resumes."""
    memory: str
    interface: str | None = None
    """The network interface that joins this machine and the nodes."""
    host: str | None = None
    """In its place: this machine's address as the nodes see it."""
    cores: int = Field(4, ge=1, le=1024)
    gpu: bool = True
    partition: str | None = None
    account: str | None = None
    directives: tuple[str, ...] = ()
    prologue: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if bool(self.interface) == bool(self.host):
            raise ValueError(
                'give either `interface = "ib0"`, the network that joins this machine and the '
                "nodes, or `host`, this machine's address on it"
            )
        if self.host and not self.host.strip("0.:[]* "):
            raise ValueError("host must be one address of this machine, not all of them")
        if not re.fullmatch(r"(\d+-)?\d+(:\d\d){0,2}", self.walltime):
            raise ValueError('write walltime as "24:00:00" or "2-00:00:00"')
        if not re.fullmatch(r"\d+(\.\d+)? ?[MGT](i?B)?", self.memory, re.IGNORECASE):
            raise ValueError('write memory with its unit, as in "24GB"')
        return self

    @property
    def memory_bytes(self) -> int:
        """Slurm's own "24G" counts in powers of two."""
        return parse_bytes(self.memory + ("" if self.memory[-1] in "Bb" else "iB"))

    def job_options(self) -> dict[str, Any]:
        asks_gpu = any(re.match(r"--gres\b.*gpu|--gpus|-G", line) for line in self.directives)
        gpu = ["--gres=gpu:1"] if self.gpu and not asks_gpu else []
        worker = ["--memory-limit", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        return {
            "job_name": "tstm",
            "cores": 1,  # the worker's threads: one run at a time, which gets all of `job_cpu`
            "processes": 1,
            "job_cpu": self.cores,
            "memory": f"{self.memory_bytes}B",
            "walltime": self.walltime,
            "queue": self.partition,
            "account": self.account,
            "interface": self.interface,
            "job_extra_directives": [*gpu, *self.directives],
            "job_script_prologue": list(self.prologue),
            "worker_extra_args": worker + (["--resources", "GPU=1"] if self.gpu else []),
        }


def read_slurm(path: Path) -> SlurmSettings:
    table = read_toml(path)
    try:
        names = SlurmSettings.model_fields
        return SlurmSettings(**{choose(key, names, "entry"): table[key] for key in table})
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except ValidationError as invalid:
        first = invalid.errors()[0]
        where = f"{first['loc'][0]}: " if first["loc"] else ""
        problem = first["msg"].removeprefix("Value error, ")
        raise UserError(f"{path}: {where}{problem}. See docs/sweeps.md for an example.") from None


def job_script(settings: SlurmSettings, out: Path) -> str:
    """What each job runs, with a stand-in for the scheduler's address."""
    return SLURMJob("tcp://SCHEDULER:PORT", name="NAME", **_options(settings, out)).job_script()


def _options(settings: SlurmSettings, out: Path) -> dict[str, Any]:
    options = settings.job_options()
    options["job_extra_directives"].append(f'--output="{out}/logs/slurm-%j.log"')
    return options


class _Jobs(Pool):
    def __init__(self, client: Client, device: str, cluster: SLURMCluster, most: int) -> None:
        super().__init__(client, device)
        self.cluster, self.most = cluster, most

    def want(self, commands: int) -> None:
        """Replace jobs that have ended, and give back idle ones that no command is left for."""
        cluster, wanted = self.cluster, min(commands, self.most)
        if (surplus := len(cluster.worker_spec) - wanted) <= 0:
            cluster.scale(jobs=wanted)
            return
        tasks = self.client.processing()
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        busy = {worker["name"]: bool(tasks.get(address)) for address, worker in workers.items()}
        spare = [name for name in cluster.worker_spec if not busy.get(name)]
        queued_first = sorted(spare, key=lambda name: name in busy)
        cluster.sync(cluster.scale_down, queued_first[:surplus])


@contextmanager
def slurm_pool(settings: SlurmSettings, jobs: int, out: Path) -> Iterator[Pool]:
    if shutil.which("sbatch") is None:
        raise UserError("There is no sbatch here. Run this on a login node of the cluster.")
    (out / "logs").mkdir(parents=True, exist_ok=True)
    script = job_script(settings, out)
    trial = subprocess.run(["sbatch", "--test-only"], input=script, capture_output=True, text=True)
    if trial.returncode:
        raise UserError(f"Slurm refuses the job: {trial.stderr.strip()} Correct the --slurm file.")
    scheduler = NO_DASHBOARD | ({"host": settings.host} if settings.host else {})
    try:
        cluster = SLURMCluster(n_workers=0, scheduler_options=scheduler, **_options(settings, out))
    except (OSError, RuntimeError, ValueError) as error:
        raise UserError(
            f"The scheduler did not start: {error}. Correct `interface` or `host`."
        ) from None
    with cluster, Client(cluster, set_as_default=False) as client:
        yield _Jobs(client, "cuda" if settings.gpu else "cpu", cluster, jobs)
