"""Time the planning of 525 runs, and a report on 500 copies of a finished run.

    python benchmarks/many_runs.py RUN

Both times are of the whole command, imports included.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def seconds(*words: str | Path) -> float:
    started = time.monotonic()
    subprocess.run([sys.executable, "-m", "tstm", *words], check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - started


def copy_500_times(run: Path, out: Path) -> None:
    """As 5 tasks, 10 learning rates and 10 seeds. All but the record is linked."""
    record = json.loads((run / "run.json").read_text())
    for task, rate, seed in itertools.product(range(5), range(1, 11), range(10)):
        copy = out / f"{task}-{rate}-{seed}"
        copy.mkdir()
        record["task"], record["settings"]["seed"] = f"task{task}", seed
        record["settings"]["sac"]["lr"] = rate / 1000
        (copy / "run.json").write_text(json.dumps(record))
        for path in run.iterdir():
            if path.name != "run.json":
                (copy / path.name).symlink_to(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a finished run")
    run = parser.parse_args().run.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        out, seeds = Path(scratch), map(str, range(15))
        planning = seconds("sweep", "dmcgb", "--seeds", *seeds, "--dry-run", "--out", out)
        copy_500_times(run, out)
        reporting = seconds("report", out, "--out", out / "report")
    print(f"A dry run of 525 runs: {planning:.1f} s. A report on 500: {reporting:.1f} s.")


if __name__ == "__main__":
    main()
