"""`python -m tstm`, for as long as its input stays open.

A worker that is killed cannot stop its run, which would go on and race the retry. The kill does
close the pipe between them.
"""

import os
import runpy
import signal
import threading


def _end_with(pipe: int) -> None:
    while os.read(pipe, 1):
        pass
    os.killpg(os.getpid(), signal.SIGKILL)  # every file of a run is written atomically


if __name__ == "__main__":
    threading.Thread(target=_end_with, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    runpy.run_module("tstm", run_name="__main__")
