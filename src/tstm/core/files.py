"""Writes that a kill or a full disk cannot leave half done, and reads that name the damage."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tstm.core.errors import UserError


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary name with the same suffix; on success it replaces `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):  # a failed write names no file
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, (json.dumps(content, indent=2) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path, error) from error
    if not isinstance(content, dict):
        raise damaged(path, "it holds no JSON object")
    return content


def file_digest(path: Path) -> str:
    """SHA-256 of a file, or of the first 32 MB of a larger one."""
    with path.open("rb") as file:
        return hashlib.sha256(file.read(32 << 20)).hexdigest()


def damaged(path: Path, cause: object, fix: str = "Restore it from a copy.") -> UserError:
    return UserError(f"{path} is damaged ({cause}). {fix}")


def check_format(path: Path, found: object, supported: int) -> None:
    """Refuse a file whose format version this release cannot read."""
    if not isinstance(found, int):
        raise damaged(path, "it states no format version")
    if found > supported:
        raise UserError(
            f"{path} has format {found}, and this tstm reads up to {supported}. Upgrade tstm."
        )
