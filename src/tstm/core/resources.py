"""What this process may use: cores, memory and disk, job limits included."""

import math
import os
import re
import resource
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tstm.core.errors import UserError

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
MOST_THREADS = 16
"""That a run takes unless it is given more."""
_workers_peak = 0


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for group in (*_control_groups(""), *_control_groups("cpu")):
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        match [number for name in names for number in _numbers(group / name)]:
            case [quota, period] if quota > 0:
                limits.append(math.ceil(quota / period))
    return min(limits)


def available_memory() -> int:
    """Bytes that can still be allocated, under a container's or a cluster job's limit too."""
    limits = [psutil.virtual_memory().available]
    own = psutil.Process().memory_info()
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        for group in _control_groups(controller):
            limits += [limit - own.rss for limit in _numbers(group / name)]
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space != resource.RLIM_INFINITY:
        limits.append(address_space - own.vms)
    return max(min(limits), 0)


def peak_memory() -> int:
    """The most bytes that this process has held, plus the most that its workers held together."""
    note_workers()
    usage = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    own = _own_peak(os.getpid()) or usage * (1 if sys.platform == "darwin" else 1024)
    return own + _workers_peak


def note_workers() -> None:
    """Count the living children toward `peak_memory`. Call it before one of them ends.

    A fork that runs no other program is left out, since it shares this process's pages.
    """
    global _workers_peak
    parent, total = psutil.Process(), 0
    for child in parent.children():
        with suppress(psutil.Error):
            if child.cmdline() != parent.cmdline():
                total += _own_peak(child.pid) or child.memory_info().rss
    _workers_peak = max(_workers_peak, total)


def _own_peak(pid: int) -> int | None:
    """On Linux, where rusage would charge a process with its parent's memory at the fork."""
    with suppress(OSError):
        if found := re.search(rb"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_bytes()):
            return 1024 * int(found[1])
    return None


def free_disk(path: Path) -> int:
    """Free bytes where `path` is or will be."""
    path = path.absolute()
    return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free


def format_bytes(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def _control_groups(controller: str) -> list[Path]:
    """This process's control group and all above it. Version 2 has the empty controller name."""
    try:
        lines = MEMBERSHIP.read_text().splitlines()
    except OSError:
        return []
    for _, controllers, name in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            return [CGROUPS / controller / group for group in (own, *own.parents)]
    return []


def _numbers(path: Path) -> list[int]:
    try:
        return [int(word) for word in path.read_text().split()]
    except (OSError, ValueError):  # no such file, or "max"
        return []


def count_threads(threads: int | None) -> int:
    if threads is not None and not 1 <= threads <= 1024:
        raise UserError(f"--threads must be from 1 to 1024, not {threads}.")
    return threads or min(usable_cores(), MOST_THREADS)
