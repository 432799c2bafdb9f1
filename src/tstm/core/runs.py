"""A run folder: its record, its lock and its stages."""

import difflib
import platform
from contextlib import AbstractContextManager
from importlib import metadata
from pathlib import Path
from typing import Any

from tstm.core.errors import UserError
from tstm.core.files import check_format, damaged, read_json, write_json
from tstm.core.locks import locked
from tstm.core.upgrade import FORMAT, upgrade

EVALUATION_FORMAT = 1
LOCK = ".lock"
SNAPSHOT, WEIGHTS = "snapshot.safetensors", "weights.safetensors"
"""In a stage's folder."""


class RunFolder:
    """`run.json` says what the run is. A stage has a folder, finished once it has `done.json`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_file = path / "run.json"
        self.policy_file = path / "policy.safetensors"
        self.evaluation_file = path / "evaluation.json"
        self.scores_folder = path / "scores"
        self.preview_file = path / "preview.gif"

    def record(self) -> dict[str, Any]:
        if not self.record_file.is_file():
            found = "has no run.json" if self.path.exists() else "does not exist"
            others = [str(file.parent) for file in self.path.parent.glob("*/run.json")]
            nearest = difflib.get_close_matches(str(self.path), others, n=1)
            example = f", such as {nearest[0]}" if nearest else ""
            fix = f"Name a folder that `tstm train` or `tstm segmenter` wrote{example}"
            raise UserError(f"{self.path} {found}. {fix}.")
        record = read_json(self.record_file)
        check_format(self.record_file, record.get("format"), FORMAT)
        if not (isinstance(record.get("task"), str) and isinstance(record.get("settings"), dict)):
            raise damaged(self.record_file, "it lacks the task or the settings")
        for owner in (record, record.get("segmenter_origin", {})):
            if "settings" in owner:
                owner["settings"] = upgrade(owner["settings"], record["format"], self.record_file)
        return record | {"format": FORMAT}

    def create(self, record: dict[str, Any]) -> None:
        write_json(self.record_file, {"format": FORMAT, **record, "versions": versions()})

    def amend(self, entries: dict[str, Any]) -> None:
        write_json(self.record_file, self.record() | entries)

    def evaluation(self) -> dict[str, Any]:
        """The run's own scores; empty if it has none."""
        return _read_scores(self.evaluation_file) if self.evaluation_file.exists() else {}

    def all_scores(self) -> list[dict[str, Any]]:
        """Under any conditions. Each is as `evaluation`, with one scene."""
        return [_read_scores(path) for path in sorted(self.scores_folder.glob("[!.]*.json"))]

    def check_usable(self) -> None:
        """Refuse a place that holds something other than a run."""
        if self.record_file.exists() or not self.path.exists():
            return
        if self.path.is_file() or any(not p.name.startswith(".") for p in self.path.iterdir()):
            raise UserError(f"{self.path} exists and is not a tstm run. Choose another --out.")

    def locked(self) -> AbstractContextManager[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        busy = f"Another process is working in {self.path}. Wait for it, or choose another --out."
        return locked(self.path / LOCK, busy)

    def stage_summary(self, stage: str) -> dict[str, Any] | None:
        """What a finished stage reported; None if it has not finished."""
        path = self.path / stage / "done.json"
        return read_json(path) if path.exists() else None

    def finish_stage(self, stage: str, summary: dict[str, Any]) -> None:
        write_json(self.path / stage / "done.json", summary)

    def stage_summaries(self) -> dict[str, dict[str, Any]]:
        return {path.parent.name: read_json(path) for path in sorted(self.path.glob("*/done.json"))}


def _read_scores(path: Path) -> dict[str, Any]:
    content = read_json(path)
    check_format(path, content.get("format"), EVALUATION_FORMAT)
    if not isinstance(content.get("scenes"), dict):
        raise damaged(path, "it lists no scenes")
    return content


def versions() -> dict[str, str]:
    libraries = ("torch", "numpy", "mujoco", "dm_control", "metaworld", "gymnasium")
    own = {"tstm": metadata.version("tstm"), "python": platform.python_version()}
    found = (next(iter(metadata.distributions(name=name)), None) for name in libraries)
    return own | {name: one.version for name, one in zip(libraries, found, strict=True) if one}
