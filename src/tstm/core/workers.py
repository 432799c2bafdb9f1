"""An object that lives in a child process, to use another core.

The child is a fresh interpreter, so it inherits no OpenGL or CUDA state and the caller's script
needs no `__main__` guard. It ends when its input closes, so a killed parent leaves nothing behind.
"""

import multiprocessing.connection
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from typing import IO, Any, Self

import cloudpickle

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.resources import note_workers
from tstm.core.source_files import edited_since_read

ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}
WORKER_MEMORY = 600e6
"""Bytes that a worker with torch and a simulator takes."""


def is_portable(target: object) -> bool:
    """Whether a worker can be given a copy. If not, it warns that one process does the work."""
    if edited_since_read():
        log.warning(
            "Your code was changed after this process loaded it, so one core does the work."
        )
        return False
    try:
        cloudpickle.dumps(target)
    except Exception as error:  # an object's own __reduce__ may raise anything
        log.warning(
            "The environment's factory cannot be sent to another process (%s), so one core does "
            "the work. To use more, make all that it needs inside the function.",
            error,
        )
        return False
    return True


class WorkerDied(UserError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"A worker process ended with {cause}. If memory ran out, free some or pass "
            "--threads 1. The same command again resumes."
        )
        self.cause = cause


class Worker:
    """Holds a copy of `target`. `start` calls one of its methods; `result` waits for the answer."""

    def __init__(self, target: object) -> None:
        payload = cloudpickle.dumps(target)
        search_path = os.pathsep.join(entry or os.curdir for entry in sys.path)
        self._process = subprocess.Popen(
            # Without -P, a queue.py in the working folder would hide the standard library's.
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | ONE_THREAD | {"PYTHONPATH": search_path},
            process_group=0,  # Ctrl-C is the parent's to handle
        )
        self._send(payload)

    def start(self, method: str, *arguments: Any) -> None:
        self._send(cloudpickle.dumps((method, arguments)))

    def result(self, seconds: float | None = None) -> Any:
        """After `seconds` without an answer, the worker is killed."""
        assert self._process.stdout is not None
        if seconds and not multiprocessing.connection.wait(
            [self._process.stdout.fileno()], seconds
        ):
            self._process.kill()
        try:
            failure, value = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise self._died() from None
        if failure:
            raise failure(value)
        return value

    def call(self, method: str, *arguments: Any, seconds: float | None = None) -> Any:
        self.start(method, *arguments)
        return self.result(seconds)

    def close(self) -> None:
        note_workers()
        self._process.kill()
        with suppress(BrokenPipeError):
            self._process.__exit__(None, None, None)
        self._process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, payload: bytes) -> None:
        assert self._process.stdin is not None
        try:
            pickle.dump(payload, self._process.stdin)
            self._process.stdin.flush()
        except BrokenPipeError:
            raise self._died() from None

    def _died(self) -> WorkerDied:
        status = self._process.wait()
        return WorkerDied(signal.Signals(-status).name if status < 0 else f"status {status}")


def serve() -> None:
    """The child's side."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever an environment prints must not land among the answers
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(sys.stdin.buffer, inbox), daemon=True).start()
    pickled_target, target = inbox.get(), None
    while True:
        answer: tuple[type[Exception] | None, Any]
        request = inbox.get()
        try:
            target = pickle.loads(pickled_target) if target is None else target
            method, arguments = pickle.loads(request)
            answer = None, getattr(target, method)(*arguments)
        except (UserError, OSError) as error:
            plain = type(error).__init__ is UserError.__init__
            answer = type(error) if plain else UserError, str(error)
        except Exception:
            answer = RuntimeError, f"A worker failed:\n{traceback.format_exc()}"
        try:
            pickle.dump(answer, answers)
            answers.flush()
        except BrokenPipeError:
            os._exit(0)


def _listen(requests: IO[bytes], inbox: queue.SimpleQueue[bytes]) -> None:
    try:
        while True:
            inbox.put(pickle.load(requests))
    finally:
        os._exit(0)
