"""Atomic writes, text as people save it, metrics, and run folders."""

import errno
import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tstm.core.errors import UserError
from tstm.core.files import atomic_path
from tstm.core.metrics import MetricsLog, read_metrics
from tstm.core.runs import RunFolder
from tstm.core.text import read_text


def test_a_failed_write_keeps_the_old_file_and_names_it(tmp_path):
    path = tmp_path / "file.txt"
    path.write_text("old")
    with pytest.raises(OSError) as failure, atomic_path(path) as partial:
        partial.write_text("ne")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert failure.value.filename == str(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_in_any_common_form(tmp_path, encoding, newline):
    (tmp_path / "file").write_text("größe\n€\n", encoding, newline=newline)
    assert read_text(tmp_path / "file") == "größe\n€\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"\x89PNG\0\0", "not a text file"), (b"#" * 2_000_000, "over 1 MB")],
    ids=["binary", "huge"],
)
def test_what_is_no_settings_file_is_refused(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_text(tmp_path / "file")


def test_reopened_metrics_hold_each_row_once_in_both_formats(tmp_path):
    with MetricsLog(tmp_path, "step") as log:
        for step in (1, 2, 3):
            log.write({"step": step, "loss": step / 2})
    with (tmp_path / "metrics.jsonl").open("a") as lines:
        lines.write('{"step": 4, "lo')
    assert len(read_metrics(tmp_path)) == 3
    with MetricsLog(tmp_path, "step", keep=2) as log:
        log.write({"step": 3, "loss": 8.0})
    expected = [(1, 0.5), (2, 1.0), (3, 8.0)]
    assert [(row["step"], row["loss"]) for row in read_metrics(tmp_path)] == expected
    events = EventAccumulator(str(tmp_path)).Reload().Scalars("loss")
    assert [(event.step, event.value) for event in events] == expected


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ('{"format": 1, "ta', "is damaged"),
        ("[]", "is damaged"),
        ('{"format": 1}', "lacks the task"),
        (json.dumps({"format": 99, "task": "reach", "settings": {}}), "Upgrade tstm"),
    ],
)
def test_a_record_that_cannot_be_read_is_refused(tmp_path, record, message):
    (tmp_path / "run.json").write_text(record)
    with pytest.raises(UserError, match=message):
        RunFolder(tmp_path).record()
