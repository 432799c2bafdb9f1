"""Stdout holds a command's result and nothing else, whatever a simulator prints."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

_results: list[TextIO] = []


def tell(text: str) -> None:
    try:
        print(text, file=_results[-1] if _results else sys.stdout, flush=True)
    except BrokenPipeError:
        raise ReaderGone from None


@contextmanager
def results_alone(restore: bool) -> Iterator[None]:
    """Send what Python, C or a child process prints to stderr. Without `restore` that lasts, for
    what is printed at exit."""
    stdout = sys.stdout
    stdout.flush()
    kept = os.dup(1)
    is_real = stdout is sys.__stdout__
    own = os.fdopen(kept, "w", encoding=stdout.encoding, errors=stdout.errors)
    _results.append(own if is_real else stdout)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    try:
        yield
    finally:
        _results.pop()
        if restore:
            stdout.flush()
            ctypes.CDLL(None).fflush(None)
            os.dup2(kept, 1)
            sys.stdout = stdout
        with suppress(BrokenPipeError):
            own.close()


class ReaderGone(Exception):
    """As in `tstm ... | head`."""
