"""Read a text file as people save it."""

import codecs
import tomllib
from pathlib import Path
from typing import Any

from tstm.core.errors import UserError

MAX_BYTES = 1 << 20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark starts this one
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(path: Path) -> str:
    """Any Unicode byte-order mark and any line ends. Text that is not UTF-8 is Windows-1252."""
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} is over 1 MB, the limit for a settings file. Check the path.")
    marked = [encoding for mark, encoding in _MARKS.items() if content.startswith(mark)]
    for encoding in marked[:1] or ["utf-8-sig", "cp1252"]:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise UserError(f"{path} is not a text file that tstm can read. Save it as UTF-8.")


def parse_toml(text: str, origin: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        if "\N{NO-BREAK SPACE}" in text:  # as pasted from a web page
            return parse_toml(text.replace("\N{NO-BREAK SPACE}", " "), origin)
        raise UserError(f"{origin} is not valid TOML: {error}. Correct that line.") from None
