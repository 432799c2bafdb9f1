"""Limits of a container or cluster job count, and so do those of the groups above it."""

import subprocess
import sys

import psutil
import pytest

from tstm.core import resources


@pytest.fixture
def groups(tmp_path, monkeypatch):
    def write(membership, files):
        for name, content in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content + "\n")

    monkeypatch.setattr(resources, "CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "MEMBERSHIP", tmp_path / "membership")
    return write


@pytest.mark.parametrize("version", [1, 2])
def test_a_jobs_limits_hold_for_its_steps(groups, version):
    limit = str(psutil.Process().memory_info().rss + 50_000_000)
    if version == 2:
        files = {"job/memory.max": limit, "job/step/memory.max": "max"}
        groups("0::/job/step", files | {"job/cpu.max": "100 100", "job/step/cpu.max": "max 100"})
    else:
        files = {"cpu/job/cpu.cfs_quota_us": "100", "cpu/job/step/cpu.cfs_quota_us": "-1"}
        files |= {f"cpu/{group}/cpu.cfs_period_us": "100" for group in ("job", "job/step")}
        files |= {"memory/job/memory.limit_in_bytes": limit}
        groups("4:memory:/job/step\n3:cpu,cpuacct:/job/step", files)
    assert resources.available_memory() == pytest.approx(50e6, rel=0.2)
    assert resources.usable_cores() == 1


def test_without_limits_the_machine_counts(groups):
    groups("0::/", {"memory.max": "max", "cpu.max": "max 100000"})
    assert 100e6 < resources.available_memory() <= psutil.virtual_memory().total
    assert 1 <= resources.usable_cores() <= psutil.cpu_count()


PEAKS = """
import os, subprocess
from tstm.core.resources import peak_memory
from tstm.core.workers import Worker

class Hoard:
    def fill(self):
        return len(b"x" * 100_000_000)

held = b"x" * 200_000_000
print(peak_memory())
subprocess.run(["true"])
reading, writing = os.pipe()
if not os.fork():
    os.close(writing)
    os._exit(len(os.read(reading, 1)))
print(peak_memory())
with Worker(Hoard()) as first, Worker(Hoard()) as second:
    for worker in (first, second):
        worker.start("fill")
        worker.result()
print(peak_memory())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a worker's peak is not on record")
def test_peak_memory_counts_workers_and_no_page_twice():
    printed = subprocess.check_output([sys.executable, "-c", PEAKS], text=True)
    alone, after_forks, after_workers = map(int, printed.split())
    assert 200e6 < alone <= after_forks < 260e6
    assert 200e6 < after_workers - alone < 320e6
