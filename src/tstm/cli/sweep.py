"""tstm sweep"""

import argparse
import sys
from pathlib import Path

from tstm.cli.output import tell
from tstm.cli.report import show
from tstm.cli.settings_flags import add_subject, parse
from tstm.core.errors import UserError
from tstm.sweep.grid import BUILT_IN, read_sweep

__all__ = ["configure", "parse", "run"]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Any setting is also a flag for all runs, such as --steps 5000. A flag for an axis of the "
        "sweep's grid replaces its values, such as --window 1,5. The same command again resumes."
    )
    add = parser.add_argument
    add_subject(parser, "sweep", "NAME_OR_FILE", f"a TOML file, or one of {', '.join(BUILT_IN)}")
    add("--out", metavar="DIR", help="default: a folder under runs/")
    add("--recipe", help="quick, paper, code, smoke or a TOML file; default: the file's, or quick")
    add("--dry-run", action="store_true", help="list the runs with memory, disk and time, and stop")
    for axis in ("tasks", "methods", "seeds"):
        add(f"--{axis}", nargs="+", metavar=axis[:-1].upper(), help="in place of the sweep's own")
    add("--variants", nargs="+", metavar="NAME", help="only these of the sweep's variants")
    add("--workers", type=int, metavar="N", help="runs at once; default: one a core, or one a GPU")
    add("--scheduler", metavar="ADDRESS", help="use the workers of this Dask scheduler")
    add("--slurm", metavar="FILE", help="hold --workers Slurm jobs, as FILE describes them")
    add("--device", default="auto", help="auto (default: CUDA for large networks), cpu, cuda, mps")
    add("--threads", type=int, metavar="N", help="cores a run; default: 1, a GPU's or a job's")
    add("--data", metavar="DIR", help="the benchmark's videos; default: $TSTM_DATA, or your cache")
    add("--snapshot-seconds", type=float, metavar="S", help="as for tstm train")


def run(args: argparse.Namespace) -> int:
    sweep = read_sweep(args.sweep).narrowed(vars(args), args.overrides)
    if args.snapshot_seconds is not None and not args.snapshot_seconds >= 0:
        raise UserError(f"--snapshot-seconds must be 0 or more, not {args.snapshot_seconds}.")
    from tstm.envs.data import data_folder
    from tstm.recipes.resolve import recipe_name
    from tstm.sweep.plan import make_plan

    data = data_folder(None if args.data is None else Path(args.data))
    out = Path(args.out or f"runs/{sweep.name}-{recipe_name(sweep.recipe)}").expanduser()
    plan = make_plan(sweep, out, data)  # it refuses a slip before the heavy imports
    from tstm.report.write import write_report
    from tstm.sweep.describe import describe_plan
    from tstm.sweep.machines import Machines
    from tstm.sweep.run import run_plan

    machines = Machines.choose(args.workers, args.threads, args.device, args.scheduler, args.slurm)
    if args.dry_run:
        tell(describe_plan(plan, machines))
        return 0
    options = ["--data", str(data.resolve())] if data.is_dir() else []
    if args.snapshot_seconds is not None:
        options += ["--snapshot-seconds", str(args.snapshot_seconds)]
    failures = run_plan(plan, machines, options)
    try:
        show(write_report(out, out / "report"))
    finally:
        if failures:
            listed = "".join(f"  {name}: {cause}\n" for name, cause in failures.items())
            heading = f"\n{len(failures)} of {len(plan.runs)} run(s) failed:"
            print(f"{heading}\n{listed}The same command tries them again.", file=sys.stderr)
    return 1 if failures else 0
