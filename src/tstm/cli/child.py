"""A sweep's command: `tstm`, for as long as its input stays open.

A worker that is killed cannot stop its run, which would go on and race the retry. The kill does
close the pipe between them.

Stdout gets the cause of a failure, and stderr all else. A locked folder has its own exit status.
"""

import os
import signal
import sys
import threading

from tstm.cli.main import main, refuse
from tstm.core.errors import Busy, UserError


def _end_with(pipe: int) -> None:
    while os.read(pipe, 1):
        pass
    os.killpg(os.getpid(), signal.SIGKILL)  # every file of a run is written atomically


def _run(causes: int) -> int:
    def refused(error: UserError) -> int:
        os.write(causes, str(error).encode(errors="replace"))
        status = refuse(error)
        return os.EX_TEMPFAIL if isinstance(error, Busy) else status

    try:
        return main(refused=refused)
    except Exception as error:
        os.write(causes, f"{type(error).__name__}: {error}".encode(errors="replace"))
        raise


if __name__ == "__main__":
    threading.Thread(target=_end_with, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    stdout = os.dup(1)
    os.dup2(2, 1)
    sys.exit(_run(stdout))
