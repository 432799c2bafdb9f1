"""One process at a time in a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from tstm.core.errors import UserError


@contextmanager
def locked(path: Path, busy: str, wait: float = 2) -> Iterator[None]:
    """Hold the lock file `path`. If another process keeps it for `wait` seconds, say `busy`."""
    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=wait)
    except filelock.Timeout:
        raise UserError(busy) from None
    try:
        yield
    finally:
        lock.release()
