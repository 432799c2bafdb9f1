"""Atomic writes, text as people save it, metrics, and run folders."""

import errno
import json
import resource
import threading

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["ö", "€", 'a = "café"', "# ™\nsteps = 2", "# coding: cp1252\né"])
def test_a_short_text_with_one_accent_is_not_guessed_at(tmp_path, encoding, text):
    (tmp_path / "file").write_text(text, encoding)
    assert read_text(tmp_path / "file") == text


def test_a_long_list_in_a_foreign_code_page_keeps_its_plain_names(tmp_path):
    (tmp_path / "file").write_text("bear\n" * 300_000 + "あ、\n", "shift_jis")
    assert read_text(tmp_path / "file", any_size=True).count("bear\n") == 300_000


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
    (events,) = tmp_path.glob("events.*")
    assert events.name == "events.out.tfevents.tstm"
    events.with_suffix(".1.host.2.0").write_bytes(events.read_bytes())  # as a kill leaves it
    with MetricsLog(tmp_path, "step", keep=2) as log:
        log.write({"step": 3, "loss": 8.0})
    expected = [(1, 0.5), (2, 1.0), (3, 8.0)]
    assert [(row["step"], row["loss"]) for row in read_metrics(tmp_path)] == expected
    events = EventAccumulator(str(tmp_path)).Reload().Tensors("loss")
    assert [(event.step, make_ndarray(event.tensor_proto)) for event in events] == expected


def test_a_disk_that_the_events_fill_is_reported_once(tmp_path, monkeypatch):
    printed, limits = [], resource.getrlimit(resource.RLIMIT_FSIZE)
    monkeypatch.setattr(threading, "excepthook", printed.append)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError) as failure, MetricsLog(tmp_path, "step") as log:
            for step in range(500):
                log.write({"step": step, "loss": 1})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failure.value.errno == errno.EFBIG and not printed
    assert (tmp_path / "metrics.jsonl").stat().st_size < 20_000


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
