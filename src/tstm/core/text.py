"""Read a text file as people save it."""

import tomllib
from math import inf
from pathlib import Path
from typing import Any

from tstm.core.errors import UserError

MAX_BYTES = 1 << 20
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
"""In order of preference. The library's own ranking misreads short files, even valid UTF-8."""


def read_text(path: Path, any_size: bool = False) -> str:
    """Any Unicode byte-order mark and any line ends. Text that is not UTF-8 is Windows-1252."""
    from charset_normalizer import from_bytes

    with path.open("rb") as file:
        content = file.read(-1 if any_size else MAX_BYTES + 1)
    if len(content) > MAX_BYTES and not any_size:
        raise UserError(f"{path} is over 1 MB, the limit for a settings file. Check the path.")
    fits = from_bytes(content, cp_isolation=_ENCODINGS, threshold=inf, preemptive_behaviour=False)
    text = str(min(fits, key=lambda fit: _ENCODINGS.index(fit.encoding)))
    if "\0" in text:
        raise UserError(f"{path} is not a text file that tstm can read. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_toml(text: str, origin: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        if "\N{NO-BREAK SPACE}" in text:  # as pasted from a web page
            return parse_toml(text.replace("\N{NO-BREAK SPACE}", " "), origin)
        raise UserError(f"{origin} is not valid TOML: {error}. Correct that line.") from None
