"""Where the workers come from: this machine, or a scheduler that the user names."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from distributed import Client, LocalCluster

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.resources import MOST_THREADS

CONNECT_SECONDS = 10
NO_DASHBOARD = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
"""Dask serves HTTP even without its dashboard, by default on every interface."""
NO_HTTP_ROUTES: dict[str, list[str]] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}
"""They ask for no credential, and would show logs and tasks to every account on the machine."""
NO_SELF_WATCHING = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
}
"""Watching itself for a dashboard costs each of Dask's processes 4% of a core."""


class Pool:
    def __init__(self, client: Client, device: str) -> None:
        self.client, self.device = client, device

    def workers(self) -> list[dict[str, Any]]:
        return list(self.client.scheduler_info(n_workers=-1).get("workers", {}).values())

    def slots(self) -> tuple[int, dict[str, int]]:
        """How many commands can run at once just now, and the resources that each asks for."""
        workers = self.workers()
        gpus = sum(min(w["nthreads"], int(w["resources"].get("GPU", 0))) for w in workers)
        if gpus and self.device != "cpu":
            self.device = "cuda"  # for good: while they are away, runs wait for them
        if self.device == "cuda":
            return gpus, {"GPU": 1}
        return sum(worker["nthreads"] for worker in workers), {}

    def threads(self) -> int:
        """For each command: the workers' threads for each of their GPUs, or else one."""
        offering = [w for w in self.workers() if w["resources"].get("GPU", 0) >= 1]
        shares = [w["nthreads"] // int(w["resources"]["GPU"]) for w in offering]
        return min(max(min(shares, default=1), 1), MOST_THREADS) if self.device == "cuda" else 1

    def want(self, commands: int) -> None:
        """Told again and again how many commands are left."""


@contextmanager
def local_pool(workers: int, device: str) -> Iterator[Pool]:
    """A scheduler runs any client's code, so this one demands a key that is made for it alone."""
    environment = dict(os.environ)
    try:
        with (
            dask.config.set(NO_SELF_WATCHING | NO_HTTP_ROUTES),
            LocalCluster(
                host="127.0.0.1",
                protocol="tls://",
                security=True,
                processes=True,
                dashboard_address=None,
                scheduler_kwargs=dict(NO_DASHBOARD),
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=0,
                preload=[f"{__package__}.task"],
                resources={"GPU": 1} if device == "cuda" else {},
                silence_logs=logging.CRITICAL,
            ) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            yield Pool(client, device)
    finally:  # Dask sets its workers' variables in this process too
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


@contextmanager
def remote_pool(address: str, device: str) -> Iterator[Pool]:
    """Credentials come from Dask's own configuration."""
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise UserError(
            f"No Dask scheduler answers at {address}, or it refuses this client ({error}). Give "
            "the address that `dask scheduler` prints. For tls://, set ca-file, client.cert and "
            "client.key under distributed.comm.tls in Dask's configuration: see docs/sweeps.md."
        ) from None
    if client.scheduler.address.startswith("tcp://"):
        log.warning(
            "The scheduler at %s asks for no credential, so whoever reaches it can run code on its "
            "workers. docs/sweeps.md shows how to start it with TLS.",
            address,
        )
    with client:
        pool = Pool(client, device)
        if device == "cuda" and pool.workers() and not pool.slots()[0]:
            raise UserError(
                f"No worker at {address} offers a GPU. Start one for each GPU with "
                "`--resources GPU=1`, or pass --device cpu."
            )
        yield pool
