"""Messages and progress bars. Both go to stderr, which keeps stdout for results."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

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


def progress(label: str, total: int | None, unit: str, done: int = 0) -> tqdm:
    """A bar with time left. In a log file it is redrawn only twice a minute."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=f" {unit}",
        mininterval=interval,
        maxinterval=max(interval, 10),
        dynamic_ncols=True,
        smoothing=0.05,
    )
