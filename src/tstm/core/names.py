"""Names as people type them."""

import difflib
from collections.abc import Iterable

from tstm.core.errors import UserError


def canonical(name: str) -> str:
    """Names ignore letter case and take `-` for `_`."""
    return name.strip().lower().replace("-", "_")


def choose(name: str, known: Iterable[str], what: str, hint: str = "") -> str:
    """The entry of `known` that `name` means; otherwise refuse, naming the nearest one."""
    entries = {canonical(entry): entry for entry in known}
    if canonical(name) in entries:
        return entries[canonical(name)]
    message = f"Unknown {what} '{name}'."
    for nearest in difflib.get_close_matches(canonical(name), entries, n=1, cutoff=0.5):
        message += f" Did you mean '{entries[nearest]}'?"
    if 0 < len(entries) <= 12:
        message += f" Choose from: {', '.join(entries.values())}."
    raise UserError(f"{message} {hint}".rstrip())
