"""A stage's metrics, as JSON lines and as TensorBoard events."""

import json
import os
import threading
from pathlib import Path
from typing import Any, Self

from tstm.core.files import write_bytes

LINES = "metrics.jsonl"
EVENTS = "events.out.tfevents.tstm"


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """The rows of a stage. A last line that a kill cut short is left out."""
    path = folder / LINES
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            rows.append(json.loads(line))
        except ValueError:
            break
    return rows


class MetricsLog:
    """Appends rows. Opening keeps only the first `keep`, so a resumed run doubles none."""

    def __init__(self, folder: Path, axis: str, keep: int = 0) -> None:
        from tensorboard.summary import Writer

        kept = read_metrics(folder)[:keep]
        write_bytes(folder / LINES, "".join(json.dumps(row) + "\n" for row in kept).encode())
        self.axis, self.rows = axis, len(kept)
        self._lines = (folder / LINES).open("a")
        for stale in folder.glob("*.tfevents.*"):
            stale.unlink()
        self._report, threading.excepthook = threading.excepthook, self._hush
        self._events = Writer(str(folder))
        (self._file,) = folder.glob("*.tfevents.*")
        for row in kept:
            self._plot(row)

    def write(self, row: dict[str, float]) -> None:
        """`row` holds the axis and any named numbers."""
        self._lines.write(json.dumps(row) + "\n")
        self._plot(row)
        self._lines.flush()
        self._events.flush()
        self.rows += 1

    def sync(self) -> int:
        """Put the rows on disk and return their number, for a snapshot to record."""
        os.fsync(self._lines.fileno())
        return self.rows

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._events.close()
        threading.excepthook = self._report
        self._lines.close()
        self._file.rename(self._file.with_name(EVENTS))  # TensorBoard's name holds the host's

    def _plot(self, row: dict[str, float]) -> None:
        for name in row:
            if name != self.axis:
                self._events.add_scalar(name, row[name], int(row[self.axis]))

    def _hush(self, failure: threading.ExceptHookArgs) -> None:
        """On a full disk, TensorBoard's thread would also print the error that `write` raises."""
        if not type(failure.thread).__module__.startswith("tensorboard."):
            self._report(failure)
