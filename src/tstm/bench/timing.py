"""Clocks, and the side-by-side method behind every ratio."""

import os
import re
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tstm.core.console import progress
from tstm.core.resources import peak_memory


class Time(NamedTuple):
    """Seconds on the wall clock, and of CPU time in this process and the workers that it ended."""

    wall: float
    cpu: float


def timed(work: Callable[[], object], device: torch.device, times: int = 1) -> Time:
    """The mean of `times` calls in a row, with the device's queue drained before and after."""
    before = _now(device)
    for _ in range(times):
        work()
    return Time(*((end - start) / times for start, end in zip(before, _now(device), strict=True)))


def _now(device: torch.device) -> Time:
    if device.type in ("cuda", "mps"):
        torch.accelerator.synchronize(device)
    used = os.times()
    return Time(
        time.perf_counter(), time.process_time() + used.children_user + used.children_system
    )


def median(samples: list[Time]) -> Time:
    return Time(*map(statistics.median, zip(*samples, strict=True)))


def side_by_side(
    label: str, baseline: Callable[[], Time], tuned: Callable[[], Time], repeats: int
) -> dict[str, Any]:
    """Time the two in turn, so that a change in the machine's load meets both. Warm them first."""
    samples: dict[str, list[Time]] = {"baseline": [], "tuned": []}
    with progress(label, 2 * repeats, "timings") as bar:
        for _ in range(repeats):
            for side, measure in (("baseline", baseline), ("tuned", tuned)):
                samples[side].append(measure())
                bar.update()
    plain, ours = median(samples["baseline"]), median(samples["tuned"])
    result: dict[str, Any] = {"ratio": plain.wall / ours.wall, "cpu_ratio": plain.cpu / ours.cpu}
    for side, middle in (("baseline", plain), ("tuned", ours)):
        every = [sample._asdict() for sample in samples[side]]
        result[side] = {"seconds": middle.wall, "cpu_seconds": middle.cpu, "samples": every}
    return result


def own_peak_memory() -> int:
    """The most bytes that this process has held. On Linux, rusage would count its parent's too."""
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return 1024 * int(found[1])
    return peak_memory()


def matrix_peak(device: torch.device) -> Time:
    """Seconds for each operation of a large fp32 matrix product, at the best of several tries."""
    side = 1024 if device.type == "cpu" else 8192
    matrix = torch.full((side, side), 0.5, device=device)
    tries = [timed(lambda: matrix @ matrix, device) for _ in range(12)]
    return Time(*(min(clock) / (2 * side**3) for clock in zip(*tries, strict=True)))
