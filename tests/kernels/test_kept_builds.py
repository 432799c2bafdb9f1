"""The cache of compiled kernels, which the nodes of a cluster may share."""

import shutil
from pathlib import Path

import pytest

from tstm.kernels import library

pytestmark = pytest.mark.skipif(shutil.which("gcc") is None, reason="needs gcc")


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Load as a new process would. A copy stands in for seconds of gcc."""
    good, compiler = library.library()._name, tmp_path / "cc"
    compiler.write_text(f'#!/bin/sh\nfor last; do :; done\n[ $# = 1 ] || cp "{good}" "$last"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return lambda: Path(library._load.__wrapped__(str(compiler))._name)


def test_a_node_that_builds_at_the_same_time_replaces_no_file(load, monkeypatch):
    first = load()
    inode = first.stat().st_ino
    assert load() == first
    monkeypatch.setattr(library, "_load_kept", lambda _: None)  # it has not seen that file yet
    assert load().parent == first.parent
    assert first.stat().st_ino == inode and len(list(first.parent.iterdir())) == 2


def test_a_damaged_build_is_passed_over(load):
    damaged = load()
    damaged.unlink()  # this process has it mapped
    damaged.write_bytes(b"\x7fELF")
    assert load() == load() != damaged
    assert damaged.read_bytes() == b"\x7fELF"
