"""Time one sweep on one worker and on two, with a thread each. It needs two idle cores.

    python benchmarks/sweep_scaling.py [--seeds 4] [--steps 2000]

The times are of the whole command, from planning to the report. Those two use one core, so very
short runs understate what a real sweep gains.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tstm.core.resources import usable_cores


def timed_sweep(out: Path, workers: int, seeds: int, steps: int) -> float:
    command = [sys.executable, "-m", "tstm", "sweep", "reach", "--recipe", "smoke"]
    command += ["--methods", "tstm", "--seeds", *map(str, range(seeds)), "--steps", str(steps)]
    command += ["--device", "cpu", "--threads", "1", "--workers", str(workers), "--out", str(out)]
    started = time.monotonic()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - started


def scores(out: Path) -> list[dict]:
    return [json.loads(path.read_text()) for path in sorted(out.rglob("evaluation.json"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4, help="an even number; default: 4")
    parser.add_argument("--steps", type=int, default=2000, help="agent steps of each run")
    args = parser.parse_args()
    if usable_cores() < 2:
        sys.exit("This needs two cores.")
    load = psutil.cpu_percent(interval=2)
    with tempfile.TemporaryDirectory() as scratch:
        folders = {workers: Path(scratch, str(workers)) for workers in (1, 2)}
        one, two = (timed_sweep(out, n, args.seeds, args.steps) for n, out in folders.items())
        same = scores(folders[1]) == scores(folders[2])
    print(f"{args.seeds} segmenters and {args.seeds} runs of {args.steps} agent steps on reach")
    print(f"{usable_cores()} cores, {load:.0f}% busy beforehand")
    print(f"1 worker: {one:.1f} s. 2 workers: {two:.1f} s. Speed-up: {one / two:.2f}")
    print(f"The scores are {'the same' if same else 'DIFFERENT'}.")
    sys.exit(not same)


if __name__ == "__main__":
    main()
