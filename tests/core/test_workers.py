"""A worker keeps its state, and each way that it can fail reaches the parent."""

import os
import signal
import sys

import pytest

from tstm.core.errors import UserError
from tstm.core.workers import Worker


def test_a_module_in_the_working_folder_does_not_hide_the_standard_one(tmp_path, monkeypatch):
    (tmp_path / "queue.py").write_text("raise SystemExit(7)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [entry for entry in sys.path if entry])
    with Worker("text") as worker:
        worker.start("upper")
        assert worker.result() == "TEXT"


def test_answers_errors_and_death():
    class Tally:
        total = 0

        def add(self, number):
            print("noise on stdout", flush=True)
            if number < 0:
                raise UserError("Give a positive number.")
            self.total += number
            return self.total

        def die(self):
            os.kill(os.getpid(), signal.SIGKILL)

    def call(*request):
        worker.start(*request)
        return worker.result()

    with Worker(Tally()) as worker:
        assert call("add", 2) == 2
        with pytest.raises(UserError, match="Give a positive number"):
            call("add", -1)
        with pytest.raises(RuntimeError, match="TypeError"):
            call("add", "one")
        assert call("add", 3) == 5
        for _ in range(2):
            with pytest.raises(UserError, match="ended with SIGKILL"):
                call("die")
