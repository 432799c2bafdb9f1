"""What a Dask worker does: run one tstm command as a child process.

Inside the worker itself a run could start no processes, and would be killed for holding the
interpreter too long or for its memory.
"""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from distributed import get_worker

from tstm.core.errors import UserError
from tstm.core.files import read_json
from tstm.core.runs import RunFolder
from tstm.report import manifest

INTERRUPTIONS = (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGHUP, -signal.SIGINT, 130)
ENDED_EARLY = (
    "It ended before its work was done, with exit status 0. Look for sys.exit or os._exit in the "
    "environment or the method."
)


class Interrupted(Exception):
    """The command was ended from outside, so another try may finish it."""


@dataclass(frozen=True)
class Place:
    """Where and how every command of a sweep runs."""

    out: Path
    working_folder: Path
    threads: int | None
    """None leaves it to the pool."""
    gpus: tuple[str, ...] = ()
    """For local workers, which are numbered: the devices that they take in turn."""

    def log_file(self, name: str) -> Path:
        return self.out / "logs" / f"{name}.log"


def dask_setup(worker: object) -> None:
    """Dask calls this in each local worker. Ctrl-C is for the sweep's own process to handle."""
    signal.signal(signal.SIGINT, lambda *_: None)


def run_command(
    place: Place,
    name: str,
    words: list[str],
    scenes: list[str] | None,
    then: list[str] | None = None,
) -> str | None:
    """Returns the cause of a failure that Dask should not retry.

    `scenes` are those in which a run must be scored. A segmenter has None. `then` are the words
    of a second command.
    """
    for needed in (place.out / manifest.NAME, place.working_folder):
        if not needed.exists():
            return f"The worker {get_worker().address} cannot see {needed}. Share that folder."
    if failure := _run(place, name, words) or (then and _run(place, name, then)):
        return failure
    return None if has_finished(RunFolder(place.out / name), scenes) else ENDED_EARLY


def _run(place: Place, name: str, words: list[str]) -> str | None:
    worker = get_worker()
    key = worker.get_current_task()
    log_file = place.log_file(name)
    log_file.parent.mkdir(parents=True, exist_ok=True)
    with log_file.open("ab", buffering=0) as log, tempfile.TemporaryFile() as told:
        log.write(os.fsencode(f"\n$ tstm {shlex.join(words)}\n"))
        start = log.tell()
        with subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "tstm.cli.child", *words],
            stdin=subprocess.PIPE,
            stdout=told,
            stderr=log,
            cwd=place.working_folder,
            env=child_environment(os.environ, place, worker.name),
            start_new_session=True,
        ) as child:  # leaving this block closes its input, which ends it
            while child.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(timeout=0.5)
                task = worker.state.tasks.get(key)
                if task is None or task.state == "cancelled" or "clos" in worker.status.name:
                    break
        if (status := child.wait()) == 0:
            return None
        told.seek(0)
        failure = " ".join(told.read(2000).decode(errors="replace").split())
        if not failure:  # a signal or C code ended it
            with log_file.open("rb") as written:
                written.seek(max(start, log_file.stat().st_size - 4000))
                failure = cause(status, written.read().decode(errors="replace"))
        # A lock may be that of this run's last try, which a lost worker has yet to end.
        if status in (*INTERRUPTIONS, os.EX_TEMPFAIL):
            log.write(os.fsencode(f"\nInterrupted. {failure}\n"))
            raise Interrupted(failure)
    return failure


def has_finished(run: RunFolder, scenes: list[str] | None) -> bool:
    """Asked on the worker, since NFS may show new files to other machines a minute late."""
    try:
        if scenes is None:
            return run.stage_summary("mask_check") is not None
        scored = read_json(run.evaluation_file).get("scenes", {})
    except (FileNotFoundError, UserError):
        return False
    whole = run.policy_file.exists() and run.preview_file.exists()
    return whole and set(scenes) <= set(scored)


def child_environment(inherited: Mapping[str, str], place: Place, worker: object) -> dict[str, str]:
    """Undo what Dask sets for its own processes, and give a local worker's run its GPU."""
    environment = {k: v for k, v in inherited.items() if k != "MALLOC_TRIM_THRESHOLD_"}
    for library in ("OMP", "MKL", "OPENBLAS"):
        environment[f"{library}_NUM_THREADS"] = str(place.threads)
    if place.threads == 1:
        environment.setdefault("LP_NUM_THREADS", "0")  # or software rendering takes every core
    if place.gpus and isinstance(worker, int):
        environment["CUDA_VISIBLE_DEVICES"] = place.gpus[worker % len(place.gpus)]
    return environment


def cause(status: int, ending: str) -> str:
    if status < 0:
        hint = " Memory may have run out." if status == -signal.SIGKILL else ""
        return f"Ended by signal {-status} ({signal.strsignal(-status)}).{hint}"
    last = "".join(ending.strip().splitlines()[-1:])
    return f"Exit status {status}, after: {last}" if last else f"Exit status {status}."
