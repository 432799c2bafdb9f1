"""Hand commands to free slots until each has finished or failed."""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from distributed import Future, KilledWorker

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.sweep.pools import Pool
from tstm.sweep.task import Interrupted, Place, run_command

if TYPE_CHECKING:
    from tstm.sweep.plan import Command

RETRIES = 2
"""Dask's, of an interrupted command. It also reruns one whose worker dies. When it gives up, a
command that has saved anything new is submitted again."""


def dispatch(
    commands: list["Command"],
    pool: Pool,
    place: Place,
    scenes: Mapping[str, list[str]],
    objection: Callable[[], str | None],
    earlier: Mapping[str, str | None],
) -> Iterator[tuple[str, str | None]]:
    """Yield each command's name as it ends, with the cause if it failed.

    `scenes` has each run's, and `earlier` what was yielded for the commands of another pool.
    `objection` is asked before each start. If it names a cause, the waiting commands fail with it.

    No more are submitted than there are slots. Dask binds a task that has a resource or a
    dependency to a worker at once, where it may wait for hours while another worker is idle.
    """
    waiting, running = list(commands), dict[Future, tuple["Command", int]]()
    done, idle = dict(earlier), False
    while True:
        for command in [c for c in waiting if c.after and done.get(c.after)]:
            waiting.remove(command)
            yield command.name, f"Its segmenter failed: {done[str(command.after)]}"
        if not (waiting or running):
            return
        if pool.client.status != "running":
            raise _lost()
        pool.want(len(waiting) + len(running))
        slots, resources = pool.slots()
        if not slots and not idle:
            log.info("Waiting for a worker.")
        idle = not slots
        ready = [command for command in waiting if command.after is None or command.after in done]
        starting = ready[: max(slots - len(running), 0)]
        if starting and (cause := objection()):
            yield from ((command.name, cause) for command in waiting)
            waiting, starting = [], []
        for command in starting:
            waiting.remove(command)
            here = replace(place, threads=place.threads or pool.threads())
            machine = ["--device", pool.device, "--threads", str(here.threads)]
            words, then = [*command.words, *machine], command.then and [*command.then, *machine]
            task = run_command, here, command.name, words, scenes.get(command.name), then
            saved = _last_saved(place.out / command.name)
            future = pool.client.submit(
                *task, pure=False, resources=resources or None, retries=RETRIES
            )
            running[future] = command, saved
            log.info("Started %s", command.name)
        for future in _ended(list(running)):
            command, saved = running.pop(future)
            failure, interrupted = _outcome(future)
            future.release()  # or Dask would run it again if the worker with its result died
            if interrupted and _last_saved(place.out / command.name) != saved:
                waiting.insert(0, command)
            else:
                done[command.name] = failure
                yield command.name, failure


def _last_saved(run: Path) -> int:
    """When the run last wrote a snapshot, finished a stage or stored a score."""
    try:
        kinds = "*/snapshot.safetensors", "*/done.json", "scores/*.json"
        files = (file for kind in kinds for file in run.glob(kind))
        return max((file.stat().st_mtime_ns for file in files), default=0)
    except OSError:
        return 0


def _ended(futures: list[Future]) -> list[Future]:
    """Wait up to two seconds, after which the slots are counted anew."""
    for _ in range(40):
        if ended := [future for future in futures if future.done()]:
            return ended
        time.sleep(0.05)
    return []


def _outcome(future: Future) -> tuple[str | None, bool]:
    """The cause of a failure, and whether it came from outside."""
    try:
        return future.result(), False
    except CancelledError:
        raise _lost() from None
    except Interrupted as error:
        return str(error), True
    except KilledWorker:
        return "Its worker died again and again.", True
    except Exception as error:  # whatever went wrong on the worker is this command's failure alone
        return f"{type(error).__name__} on the worker: {error}", False


def _lost() -> UserError:
    return UserError(
        "The scheduler is gone, or cancelled the runs. Check it; the same command again resumes."
    )
