"""The choice of where a sweep runs, checked before anything starts."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from tstm.core import resources
from tstm.core.console import log
from tstm.core.errors import UserError, require_extra
from tstm.core.names import choose
from tstm.core.resources import MOST_THREADS, count_threads, format_bytes
from tstm.sweep.costs import Cost
from tstm.tensors.cuda import cuda_fault
from tstm.tensors.device import pick_device

if TYPE_CHECKING:
    from tstm.sweep.pools import Pool
    from tstm.sweep.slurm import SlurmSettings


@dataclass(frozen=True)
class Machines:
    workers: int | None
    threads: int | None
    device: str
    scheduler: str | None = None
    slurm: "SlurmSettings | None" = None

    @classmethod
    def choose(
        cls,
        workers: int | None = None,
        threads: int | None = None,
        device: str = "auto",
        scheduler: str | None = None,
        slurm: str | None = None,
    ) -> "Machines":
        if workers is not None and not 1 <= workers <= 1024:
            raise UserError(f"--workers must be from 1 to 1024, not {workers}.")
        if ":" in device:
            raise UserError("A sweep gives each worker a GPU. Pick them with CUDA_VISIBLE_DEVICES.")
        device = choose(device, ["auto", "cpu", "cuda", "mps"], "device")
        threads = None if threads is None else count_threads(threads)
        if scheduler is not None:
            if workers is not None or slurm is not None:
                raise UserError("--scheduler brings its own workers. Drop --workers and --slurm.")
            host, _, port = scheduler.rpartition("://")[2].rpartition(":")
            if not (host.strip() and port.isdecimal() and 0 < int(port) < 2**16):
                raise UserError(
                    f"--scheduler takes tcp://HOST:PORT or tls://HOST:PORT, not '{scheduler}'."
                )
            return cls(None, threads, device, scheduler)
        if slurm is None:
            return cls(workers, threads, device)
        require_extra("sweep", "distributed", "dask_jobqueue", "cryptography")
        from tstm.sweep.slurm import read_slurm

        job = read_slurm(Path(slurm).expanduser())
        if workers is None:
            raise UserError("With --slurm, say how many jobs to hold at once: --workers N.")
        if device == "mps":
            raise UserError("Slurm jobs run on the cpu or on cuda. Drop --device.")
        if (gpu := job.named_gpu) is not None:
            if device not in ("auto", used := "cuda" if gpu else "cpu"):
                raise UserError(f"{slurm} chooses the device, {used}. Drop --device.")
            device = used
        return cls(workers, threads or job.cores, device, slurm=job)

    def for_networks(self, large: bool) -> "Machines":
        """With `auto` settled as in `tstm train`, but for the GPUs that a scheduler may offer."""
        if self.local:
            return replace(self, device=pick_device(self.device, large).type)
        if self.device != "auto":
            return self
        return replace(self, device="cpu" if not large else "cuda" if self.slurm else "auto")

    @property
    def local(self) -> bool:
        return self.scheduler is None and self.slurm is None

    @cached_property
    def gpus(self) -> tuple[str, ...]:
        """Those of this machine that work, by the names that CUDA_VISIBLE_DEVICES takes."""
        count = torch.cuda.device_count() if self.local and self.device == "cuda" else 0
        named = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = named.replace(" ", "").split(",") if named else map(str, range(count))
        working = []
        for index, name in zip(range(count), names, strict=False):
            if fault := cuda_fault(torch.device("cuda", index)):
                log.warning("GPU %s is left out. %s.", name, fault.cause)
            else:
                working.append(name)
        return tuple(working)

    def count_workers(self, costs: dict[str, Cost], runs: int) -> int:
        """As asked; or else one a GPU, or as many as the cores allow, while memory lasts."""
        each = max((cost.memory for cost in costs.values()), default=1)
        if self.slurm and each > self.slurm.memory_bytes:
            log.warning("A run needs about %s, more than a job's memory.", format_bytes(each))
        if not self.local:
            return min(self.workers or 1, runs)
        available = resources.available_memory()
        cores = resources.usable_cores() // (self.threads or 1)
        slots = cores if self.device == "cpu" else len(self.gpus)
        workers = min(self.workers or max(min(slots, int(available // each)), 1), runs)
        if workers * each > available:
            log.warning(
                "%d run(s) at once need about %s of memory, and %s is available.",
                *(workers, format_bytes(workers * each), format_bytes(available)),
            )
        return workers

    def threads_each(self, workers: int) -> int | None:
        """As asked; or else one on the CPU, and beside a GPU a share of the cores."""
        if self.threads or not self.local:
            return self.threads
        share = 1 if self.device == "cpu" else resources.usable_cores() // workers
        return min(max(share, 1), MOST_THREADS)

    def pool(self, workers: int, out: Path) -> AbstractContextManager["Pool"]:
        from tstm.sweep.pools import local_pool, remote_pool

        if self.slurm is not None:
            from tstm.sweep.slurm import slurm_pool

            return slurm_pool(self.slurm, self.device, workers, out)
        if self.scheduler is not None:
            return remote_pool(self.scheduler, self.device)
        return local_pool(workers, self.device)
