"""A script that runs `tstm` in forks of itself, which meet with accidents.

    python mishaps.py MISHAP ARGS...

Forking spares each life the import of torch. One JSON object on stdout tells what happened.
"""

import json
import os
import resource
import signal
import sys
import tempfile
from pathlib import Path

import psutil
import torch._dynamo  # noqa: F401  (which the first optimiser of each life would import)

import tstm.run.train  # noqa: F401
from tstm.cli.main import main
from tstm.core.metrics import MetricsLog


def live(words, prepare):
    """The exit status of one life, and the notes that it left."""
    with tempfile.TemporaryFile("w+") as notes:
        if (child := os.fork()) == 0:
            os.dup2(2, 1)
            prepare(lambda note: print(json.dumps(note), file=notes, flush=True))
            os._exit(main(words))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        notes.seek(0)
        return status, [json.loads(line) for line in notes]


def kill_in_every_write(words):
    """SIGKILL halfway through creating each file, and through first replacing each snapshot."""
    kills, rename = [], Path.replace

    def prepare(note):
        def replace(partial, path):
            event = [str(path), path.exists()]
            again = path.exists() and path.stem != "snapshot"
            if not (event in kills or again):
                os.truncate(partial, partial.stat().st_size // 2)
                note(event)
                os.kill(os.getpid(), signal.SIGKILL)
            return rename(partial, path)

        Path.replace = replace

    for _ in range(200):
        status, notes = live(words, prepare)
        if status != -signal.SIGKILL:
            break
        kills += notes
    return {"status": status, "kills": kills}


def signal_in_rl(words, number):
    """Send the signal between snapshots, and see whether the workers end too."""

    def prepare(note):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        write = MetricsLog.write

        def write_and_signal(log, row):
            write(log, row)
            if row.get("episode") == 2:
                note([worker.pid for worker in psutil.Process().children(recursive=True)])
                os.kill(os.getpid(), number)

        MetricsLog.write = write_and_signal

    status, (workers,) = live(words, prepare)
    return {"status": status, "workers": workers}


def limit_file_size(words):
    """The system itself refuses a file of the size of an RL snapshot, as a full disk would."""

    def prepare(note):
        write = MetricsLog.write

        def write_and_limit(log, row):
            write(log, row)
            if row.get("episode") == 3:
                resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

        MetricsLog.write = write_and_limit

    return {"status": live(words, prepare)[0]}


if __name__ == "__main__":
    mishaps = {
        "kill_in_every_write": kill_in_every_write,
        "kill": lambda words: signal_in_rl(words, signal.SIGKILL),
        "ctrl_c": lambda words: signal_in_rl(words, signal.SIGINT),
        "full_disk": limit_file_size,
    }
    print(json.dumps(mishaps[sys.argv[1]](sys.argv[2:])))
