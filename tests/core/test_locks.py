"""Locks on a file system without `flock`, between processes that seem to be on different nodes."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tstm.core import locks
from tstm.core.errors import UserError

LEASE = 2.0
HOLDER = f"""
import errno, fcntl, pathlib, socket, sys
def flock(*_): raise OSError(errno.ENOSYS, "no flock")
fcntl.flock, socket.gethostname = flock, lambda: "another-node"
from tstm.core import locks
locks.LEASE_SECONDS = {LEASE}
with locks.locked(pathlib.Path(sys.argv[1]), "Busy."):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", LEASE)
    return tmp_path / ".lock"


def refuse_flock(monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)


@contextmanager
def held_elsewhere(path):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", HOLDER, path], text=True, **pipes) as holder:
        try:
            assert holder.stdout.readline() == "held\n"
            yield holder
        finally:
            holder.kill()


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, None])
def test_a_live_holder_excludes_and_a_killed_one_does_not(path, monkeypatch, code):
    if code:  # or else this node has flock
        refuse_flock(monkeypatch, code)
    with held_elsewhere(path), pytest.raises(UserError, match="Busy"):  # noqa: SIM117
        with locks.locked(path, "Busy.", wait=0):
            pass
    (left,) = path.parent.glob("*.lease")
    assert "another-node" in left.read_text()
    with locks.locked(path, "Busy.", wait=0):
        assert "another-node" not in left.read_text()
    assert not left.exists()


def test_a_holder_that_wakes_to_find_its_lock_taken_ends(path, monkeypatch):
    refuse_flock(monkeypatch, errno.ENOSYS)
    with held_elsewhere(path) as holder:
        holder.send_signal(signal.SIGSTOP)
        with locks.locked(path, "Busy.", wait=0):
            holder.send_signal(signal.SIGCONT)
            assert holder.wait(timeout=100) == 2
        assert "lost its lock" in holder.stderr.read()


def test_another_fault_of_the_file_system_is_not_taken_for_a_lack_of_flock(path, monkeypatch):
    refuse_flock(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match="Input/output"), locks.locked(path, "Busy."):
        pass
