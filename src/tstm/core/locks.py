"""One process at a time in a folder."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from tstm.core.console import log
from tstm.core.errors import Busy

LEASE_SECONDS = 30
"""How long a holder may be silent. Every process that shares a lock must agree on it."""
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)


@contextmanager
def locked(path: Path, busy: str, wait: float = 2) -> Iterator[None]:
    """Hold the lock file `path`. If another process keeps it for `wait` seconds, say `busy`.

    Where the file system has no `flock`, a lease stands in: a file that its holder keeps touching.
    """
    lease = path.with_name(f"{path.name}.lease")
    with ExitStack() as held:
        try:
            # filelock's own stand-in is a file that only its holder's machine can break.
            lock = filelock.FileLock(path, fallback_to_soft=False)
            held.enter_context(lock.acquire(timeout=wait))
            leased = lease.exists()  # by a node that mounts this folder without flock
        except filelock.Timeout:
            raise Busy(busy) from None
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            leased = True
        if leased:
            held.enter_context(_lease(lease, busy, wait))
        yield


def _lease(path: Path, busy: str, wait: float) -> filelock.AcquireReturnProxy:
    def end(_: object) -> None:
        """As after being suspended. Unwinding would write among the new holder's files."""
        print(f"Error: This process lost its lock {path}. {busy}", file=sys.stderr, flush=True)
        os._exit(2)

    lease = filelock.SoftFileLease(
        path, lease_duration=LEASE_SECONDS, heartbeat_interval=LEASE_SECONDS / 30, on_compromise=end
    )
    try:
        return lease.acquire(timeout=wait)
    except filelock.Timeout:
        silent = (_touched(path), None)
    log.info("Waiting up to %g seconds to see whether the holder of %s lives.", LEASE_SECONDS, path)
    try:
        return lease.acquire(2 * LEASE_SECONDS, cancel_check=lambda: _touched(path) not in silent)
    except filelock.Timeout:
        raise Busy(busy) from None


def _touched(path: Path) -> int | None:
    try:
        with path.open("rb") as file:  # opening it gets past NFS's cache of attributes
            return os.fstat(file.fileno()).st_mtime_ns
    except OSError:
        return None
