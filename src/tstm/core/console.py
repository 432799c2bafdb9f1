"""Messages and progress bars. Both go to stderr, which keeps stdout for results."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

log = logging.getLogger("tstm")


@contextmanager
def muted() -> Iterator[None]:
    """For a trial of work whose messages will come when it is really done."""
    before, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = before


def time_stamp() -> str:
    """What starts a line of progress in a log file. A terminal needs none."""
    return "" if sys.stderr.isatty() else time.strftime("%Y-%m-%d %H:%M:%S ")


class _Lines(tqdm):
    """A bar for a log file: each drawing is a line of its own."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:
            print(f"{time_stamp()}{self}", file=sys.stderr, flush=True)
        return False

    def clear(self, nolock: bool = False) -> None:
        pass

    def close(self) -> None:
        if not self.disable:
            self.display()
            self.leave = False
            super().close()


def progress(label: str, total: int | None, unit: str, done: int = 0) -> tqdm:
    """A bar with time left. A log file gets a line twice a minute."""
    common: dict[str, Any] = {"desc": label, "total": total, "initial": done, "unit": f" {unit}"}
    common |= {"smoothing": 0.05} | ({"disable": True} if log.disabled else {})
    if sys.stderr.isatty():
        return tqdm(**common, mininterval=0.2, dynamic_ncols=True)
    return _Lines(**common, mininterval=30, miniters=1, ncols=0)  # or tqdm's thread adds lines
