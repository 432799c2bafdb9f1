"""Workers as Slurm jobs, through dask-jobqueue. Each job is one slot."""

import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import dask
from dask.utils import parse_bytes
from distributed import Client, Security
from pydantic import Field, ValidationError, model_validator

from tstm.core.errors import UserError
from tstm.core.names import choose
from tstm.core.settings import Settings
from tstm.sweep.grid import read_toml
from tstm.sweep.pools import NO_DASHBOARD, NO_HTTP_ROUTES, Pool

# Importing dask-jobqueue makes Ctrl-C exit with status 0, as if the sweep had finished.
_on_ctrl_c = signal.getsignal(signal.SIGINT)
from dask_jobqueue.slurm import SLURMCluster, SLURMJob  # noqa: E402

signal.signal(signal.SIGINT, _on_ctrl_c)

KEYS = ".keys"
"""The folder in --out that holds the jobs' credential while the sweep lasts."""
_NOT_IN_A_LINE = r"[\x00-\x1f\x7f\ud800-\udfff]"


class SlurmSettings(Settings):
    walltime: str
    """A job that reaches it is replaced, and its run resumes."""
    memory: str
    interface: str | None = None
    """The network interface that joins this machine and the nodes."""
    host: str | None = None
    """In its place: this machine's address as the nodes see it."""
    cores: int = Field(4, ge=1, le=1024)
    gpu: bool | None = None
    """By default, only jobs for the paper's networks ask for one."""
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
        for name in ("interface", "host", "partition", "account"):
            allowed = r"[\w.:%\[\]-]*" if name == "host" else r"[\w.:,@+=/-]*"
            if not re.fullmatch(allowed, value := getattr(self, name) or ""):
                raise ValueError(f"{name} must be a plain name, not {value!r}")
        for line in self.directives:
            if re.search(_NOT_IN_A_LINE, line.replace("\t", " ")):
                raise ValueError(
                    f"each of directives is one #SBATCH line, which {line!r} is not. Lines for "
                    "the shell go in prologue"
                )
        if not re.fullmatch(r"(\d+-)?\d+(:\d\d){0,2}", self.walltime):
            raise ValueError('write walltime as "24:00:00" or "2-00:00:00"')
        if not re.fullmatch(r"\d+(\.\d+)? ?[MGT](i?B)?", self.memory, re.IGNORECASE):
            raise ValueError('write memory with its unit, as in "24GB"')
        return self

    @property
    def memory_bytes(self) -> int:
        """Slurm's own "24G" counts in powers of two."""
        return parse_bytes(self.memory + ("" if self.memory[-1] in "Bb" else "iB"))

    @property
    def directs_gpu(self) -> bool:
        return any(re.match(r"--gres\b.*gpu|--gpus|-G", line) for line in self.directives)

    @property
    def named_gpu(self) -> bool | None:
        """Whether to use a GPU, if the file says."""
        return True if self.gpu is None and self.directs_gpu else self.gpu

    def job_options(self, device: str, out: Path) -> dict[str, Any]:
        """dask-jobqueue pastes all of these into the script as they are."""
        gpu = ["--gres=gpu:1"] if device == "cuda" and not self.directs_gpu else []
        cert, key = (shlex.quote(str(path)) for path in _key_files(out))
        worker = ["--memory-limit", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        worker += ["--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key]
        no_routes = "export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'"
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
            "protocol": "tls://",
            "python": dask.config.get("jobqueue.slurm.python", None) or shlex.quote(sys.executable),
            "job_extra_directives": [*gpu, *self.directives, _output(out)],
            "job_script_prologue": [no_routes, *self.prologue],
            "worker_extra_args": worker + (["--resources", "GPU=1"] if device == "cuda" else []),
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


def job_script(settings: SlurmSettings, device: str, out: Path) -> str:
    """What each job runs, with a stand-in for the scheduler's address."""
    options = settings.job_options(device, out)
    return _Job("tls://SCHEDULER:PORT", name="NAME", **options).job_script()


def _output(out: Path) -> str:
    """sbatch reads this line, not a shell. It takes % for a pattern, and drops backslashes."""
    if found := re.search(rf"{_NOT_IN_A_LINE}|\\", str(out)):
        raise UserError(
            f"Slurm cannot write its logs to {str(out)!r}, which has {found[0]!r} in it. "
            "Choose another --out."
        )
    folder = str(out).replace("%", "%%").replace('"', r"\"")
    return f'--output="{folder}/logs/slurm-%j.log"'


def _key_files(out: Path) -> tuple[Path, Path]:
    return out / KEYS / "cert.pem", out / KEYS / "key.pem"


@contextmanager
def _credential(out: Path) -> Iterator[Security]:
    """A new key, where this user's jobs can read it and nobody else."""
    made, (cert, key) = Security.temporary(), _key_files(out)
    shutil.rmtree(out / KEYS, ignore_errors=True)  # a killed sweep's
    (out / KEYS).mkdir(mode=0o700)
    try:
        for path, content in ((cert, made.tls_worker_cert), (key, made.tls_worker_key)):
            path.touch(mode=0o600, exist_ok=False)
            if path.stat().st_mode & 0o077:
                raise UserError(
                    f"The file system of {out} cannot keep a file private, and the jobs' key must "
                    "be. Choose an --out on another."
                )
            path.write_text(content)
        roles = ("client", "scheduler", "worker")
        files = {f"tls_{role}_{path.stem}": str(path) for role in roles for path in (cert, key)}
        yield Security(require_encryption=True, tls_ca_file=str(cert), **files)
    finally:
        shutil.rmtree(out / KEYS, ignore_errors=True)


class _Job(SLURMJob):
    def __init__(self, *arguments: Any, security: Security | None = None, **options: Any) -> None:
        """Drops `security`, whose paths would go unquoted. `job_options` names them."""
        super().__init__(*arguments, **options)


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
def slurm_pool(settings: SlurmSettings, device: str, jobs: int, out: Path) -> Iterator[Pool]:
    if shutil.which("sbatch") is None:
        raise UserError("There is no sbatch here. Run this on a login node of the cluster.")
    script = job_script(settings, device, out)
    (out / "logs").mkdir(parents=True, exist_ok=True)
    trial = subprocess.run(["sbatch", "--test-only"], input=script, capture_output=True, text=True)
    if trial.returncode:
        raise UserError(f"Slurm refuses the job: {trial.stderr.strip()} Correct the --slurm file.")
    scheduler = NO_DASHBOARD | ({"host": settings.host} if settings.host else {})
    options = settings.job_options(device, out)
    options.update(scheduler_options=scheduler, job_cls=_Job)
    with _credential(out) as security, dask.config.set(NO_HTTP_ROUTES):
        try:
            cluster = SLURMCluster(n_workers=0, security=security, **options)
        except (OSError, RuntimeError, ValueError) as error:
            raise UserError(
                f"The scheduler did not start: {error}. Correct `interface` or `host`."
            ) from None
        with cluster, Client(cluster, set_as_default=False) as client:
            yield _Jobs(client, device, cluster, jobs)
