"""Limits of a container or cluster job count, and so do those of the groups above it."""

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
