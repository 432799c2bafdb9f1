"""`sweep.json`: the runs that a folder is meant to hold, so that a report misses none."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from tstm.core.files import check_format, damaged, read_json, write_json
from tstm.core.upgrade import FORMAT, upgrade

NAME = "sweep.json"


class Entry(BaseModel):
    sweep: str
    task: str
    recipe: str
    variant: str
    scenes: list[str]
    """Those in which a finished run has been evaluated."""
    settings: dict[str, Any]
    overrides: list[str] | None = None
    """The settings that the sweep gave, rather than the recipe."""
    failure: str | None = None


def read_manifest(folder: Path) -> dict[str, Entry]:
    """Entries by the run's path inside `folder`."""
    path = folder / NAME
    if not path.exists():
        return {}
    content = read_json(path)
    check_format(path, content.get("format"), FORMAT)
    try:
        for entry in content["runs"].values():
            entry["settings"] = upgrade(entry["settings"], content["format"], path)
        return {name: Entry(**entry) for name, entry in content["runs"].items()}
    except (KeyError, TypeError, AttributeError, ValidationError):
        raise damaged(path, "it lists no runs", "Delete it, and run the sweep again.") from None


def write_manifest(folder: Path, entries: dict[str, Entry]) -> None:
    runs = {name: entry.model_dump() for name, entry in entries.items()}
    write_json(folder / NAME, {"format": FORMAT, "runs": runs})
