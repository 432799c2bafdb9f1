"""A report's figures as PDF files, among which the user may keep others."""

import hashlib
import io
import os
import re
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from tstm.core.files import write_bytes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FOLDER = "figures"


class Pdfs:
    """Each file is marked with its own name, so one that was copied or renamed is the user's."""

    def __init__(self, report: Path) -> None:
        self._folder, self._new = report / FOLDER, dict[str, bytes]()
        found = {*self._folder.glob("*")}
        self._earlier = set(filter(_is_ours, found))
        self._taken = {path.name.casefold() for path in found - self._earlier}

    def add(self, title: str, figure: "Figure") -> str:
        """Returns its path within the report. Of `title`, the letters and digits are kept."""
        stem = "-".join(re.findall(r"\w+", title)).encode()[:120].decode(errors="ignore")
        names = (f"{stem}-{number}.pdf" if number > 1 else f"{stem}.pdf" for number in count(1))
        name, content = next(n for n in names if n.casefold() not in self._taken), io.BytesIO()
        about = {"Creator": _mark(name), "CreationDate": None}
        figure.savefig(content, format="pdf", metadata=about)
        self._taken.add(name.casefold())
        self._new[name] = content.getvalue()
        return f"{FOLDER}/{name}"

    def write(self) -> None:
        for path in self._earlier:
            path.unlink(missing_ok=True)
        for name, content in self._new.items():
            write_bytes(self._folder / name, content)


def _mark(name: str) -> str:
    return f"tstm report {hashlib.sha256(os.fsencode(name)).hexdigest()[:10]}"


def _is_ours(path: Path) -> bool:
    readable = path.suffix == ".pdf" and path.is_file() and os.access(path, os.R_OK)
    return readable and _mark(path.name).encode() in path.read_bytes()
