"""Toy tasks that stall or break, and a look at the processes that a sweep leaves."""

import os
import sys
import time
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path

import gymnasium as gym
import psutil
import toy

STALLING, BROKEN = "sweep_tasks:Stalling-v0", "sweep_tasks:Broken-v0"


class Stalling(toy.Toy):
    """With $STALL set, the first run to have an RL snapshot links its id there and hangs."""

    def step(self, action):
        if "STALL" in os.environ and "--out" in sys.argv:
            run = Path(sys.argv[sys.argv.index("--out") + 1])
            if (run / "rl" / "snapshot.safetensors").exists():
                with suppress(FileExistsError):
                    Path(os.environ["STALL"]).symlink_to(str(os.getpid()))
                    time.sleep(900)
        return super().step(action)


class Broken(toy.Toy):
    """It passes the sweep's own trial, and fails in each of its commands."""

    def step(self, action):
        if sys.argv[1:2] in (["segmenter"], ["train"]):
            raise ZeroDivisionError("the gearbox fell off")
        return super().step(action)


class Quitting(toy.Toy):
    """In a sweep's command, it ends the process as if all were well."""

    def step(self, action):
        if sys.argv[1:2] == ["segmenter"]:
            sys.exit(0)
        if sys.argv[1:2] == ["train"] and os.getpgrp() == os.getpid():
            os._exit(0)
        return super().step(action)


class Maskless(toy.Toy):
    def look(self):
        return super().look()[0], {}


gym.register("Maskless-v0", Maskless, max_episode_steps=toy.STEPS)
gym.register("Stalling-v0", Stalling, max_episode_steps=toy.STEPS)
gym.register("Quitting-v0", Quitting, max_episode_steps=toy.STEPS)
gym.register("Broken-v0", Broken, max_episode_steps=toy.STEPS)


def wait_for(condition, what, seconds=400):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return found


def stalled(marker, sweep_has_ended):
    wait_for(lambda: marker.is_symlink() or sweep_has_ended(), "a run to stall")
    return psutil.Process(int(marker.readlink().name))


def alive(processes):
    living = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living


def marked(marker):
    """Every process that was started with this $STALL, whoever its parent is now."""
    everyone = psutil.process_iter(["environ"])
    return alive(p for p in everyone if (p.info["environ"] or {}).get("STALL") == str(marker))


def assert_closed_to_strangers(pool):
    """Of a pool that the test started on loopback, with at least one worker."""
    import pytest  # not above, since every run of a sweep imports this module
    from distributed import Security
    from distributed.core import rpc

    async def ask(address, security):
        async with rpc(address, 1, connection_args=security.get_connection_args("client")) as node:
            return await node.identity()

    client = pool.client
    info = client.scheduler_info(n_workers=-1)
    nannies = [worker["nanny"] for worker in info["workers"].values() if worker["nanny"]]
    assert info["workers"]
    no_key, other_key = Security(), Security.temporary()
    other_key.tls_ca_file = client.security.tls_ca_file  # it trusts the pool, so the pool decides
    for address in (info["address"], *info["workers"], *nannies):
        assert address.startswith("tls://127.0.0.1:")
        assert client.sync(ask, address, client.security)["id"]
        for stranger in ((address.replace("tls", "tcp"), no_key), (address, other_key)):
            with pytest.raises(OSError):
                client.sync(ask, *stranger)
    for node in (info, *info["workers"].values()):
        for route in ("/health", "/metrics", "/json/identity.json", "/info/main/logs.html"):
            connection = HTTPConnection("127.0.0.1", node["services"]["dashboard"])
            connection.request("GET", route)
            assert connection.getresponse().status == 404
            connection.close()
