"""A stage's metrics, as JSON lines and as TensorBoard events."""

import json
import os
import time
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
        from tensorboard.summary.writer.record_writer import RecordWriter

        kept = read_metrics(folder)[:keep]
        write_bytes(folder / LINES, "".join(json.dumps(row) + "\n" for row in kept).encode())
        self.axis, self.rows = axis, len(kept)
        self._lines = (folder / LINES).open("a")
        self._events = RecordWriter((folder / EVENTS).open("wb"))
        self._write_event(file_version="brain.Event:2")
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
        self._lines.close()
        self._events.close()

    def _plot(self, row: dict[str, float]) -> None:
        values = [{"tag": name, "simple_value": row[name]} for name in row if name != self.axis]
        self._write_event(step=int(row[self.axis]), summary={"value": values})

    def _write_event(self, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        self._events.write(Event(wall_time=time.time(), **fields).SerializeToString())
