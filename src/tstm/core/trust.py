"""A run names a user's code as `module:Name`, and importing a module runs it.

So a name from a run's files is followed only if this user gave it: now, or when they trained that
run. That is remembered in the user's own state folder, where no run folder can put it.
"""

import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import platformdirs

from tstm.core.errors import UserError
from tstm.core.files import file_digest, read_json, write_json
from tstm.core.source_files import ALL, reached
from tstm.core.user_code import is_own, locate

Trusted = str | Iterable[str]
"""Modules, each alone or as `module:Name`."""


def remember(record_file: Path, names: Iterable[str]) -> None:
    """This user has named these for the run."""
    if marks := {name: _marks(_module(name)) for name in names if ":" in name}:
        with suppress(OSError):  # a read-only home: they will be asked to name the module
            write_json(_entry(record_file), marks)


def require(name: str, origin: Path, trusted: Trusted) -> None:
    """Refuse a name from a run folder or an exported file that this user never gave."""
    module = _module(name)
    if ":" not in name or module in map(_module, listed(trusted)) or _is_imported(module):
        return
    with suppress(OSError, UserError):
        if set(read_json(_entry(origin / "run.json")).get(name, ())) & set(_marks(module)):
            return
    fix = f"If you trust it, pass --trust {shlex.quote(module)}, or in Python trust={module!r}."
    if (path := locate(module)) is None:
        raise UserError(
            f"{origin} needs the code {name!r}, which cannot be imported from here. Install it, "
            f"or run from the folder that holds it. If it is someone else's, read it first. {fix}"
        )
    raise UserError(
        f"{origin} needs the code {name!r}, and importing it would run {path}, which you have "
        f"not named for this run. {fix}"
    )


def listed(trusted: Trusted) -> list[str]:
    return [trusted] if isinstance(trusted, str) else list(trusted)


def _module(name: str) -> str:
    return name.strip().partition(":")[0]


def _is_imported(module: str) -> bool:
    """By the user's own program. Python's and the libraries' modules are loaded unasked."""
    path = getattr(sys.modules.get(module), "__file__", None)
    return is_own(Path(path)) if path else module == "__main__"


def _marks(module: str) -> list[str]:
    """A module is still the same one if its place is, or else its content. Empty if it is gone."""
    if (path := locate(module)) is None:
        return []
    files = sorted({file_digest(file) for file, _ in reached(module, ALL) if file.is_file()})
    return [str(path.resolve()) if is_own(path) else "installed", " ".join(files) or str(path)]


def _entry(record_file: Path) -> Path:
    return platformdirs.user_state_path("tstm") / "trained" / f"{file_digest(record_file)}.json"
