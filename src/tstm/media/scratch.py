"""A hidden folder for output that is not yet whole, and clearing those that dead writers left."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tstm.core.errors import UserError
from tstm.core.locks import locked

_PREFIX = ".partial-masks-"


@contextmanager
def scratch_folder(out: Path) -> Iterator[Path]:
    """An empty folder on the file system of `out`: inside it if it exists, or else above it."""
    hosts = [folder for folder in (out, *out.absolute().parents) if folder.is_dir()]
    for host in hosts[: 1 + out.is_dir()]:
        for left in [path for path in host.glob(f"{_PREFIX}*") if path.is_dir()]:
            with suppress(UserError, OSError), _owned(left):  # still in use, or not ours to remove
                pass
    with _owned(hosts[0] / f"{_PREFIX}{uuid.uuid4().hex[:12]}") as scratch:
        scratch.mkdir()
        yield scratch


@contextmanager
def _owned(folder: Path) -> Iterator[Path]:
    """Hold the folder's lock, which dies with its process, and remove both at the end."""
    lock = folder.with_name(f"{folder.name}.lock")
    with locked(lock, f"Another process is writing {folder}.", wait=0):
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            lock.unlink(missing_ok=True)
