"""tstm train"""

import argparse
import json

from tstm.cli import settings_flags as flags
from tstm.cli.output import tell
from tstm.cli.settings_flags import parse
from tstm.core.names import canonical

__all__ = ["configure", "parse", "run"]


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_recipe_options(parser, flags.TASK, flags.FIRST)
    flags.add_run_options(parser)
    parser.add_argument(
        "--data", metavar="DIR", help="the benchmark's videos; default: $TSTM_DATA, then your cache"
    )
    parser.add_argument(
        "--segmenter", metavar="RUN", help="take over this run's teacher and student"
    )
    parser.add_argument(
        "--snapshot-seconds",
        type=float,
        default=30,
        metavar="S",
        help="least time between snapshots; default: 30",
    )
    parser.add_argument(
        "--accept-edits",
        action="store_true",
        help="go on with an unfinished run although its environment or method was edited",
    )
    parser.add_argument("--no-eval", action="store_true", help="stop after training")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    if args.settings:
        return flags.print_settings(args, "policy", args.segmenter)
    flags.refuse_slips(args)
    from tstm.core.runs import RunFolder
    from tstm.report.scores import score_table
    from tstm.run.train import train

    result = train(
        args.task,
        method=args.method,
        seed=args.seed,
        steps=args.steps,
        recipe=args.recipe,
        settings=args.overrides,
        out=args.out,
        data=args.data,
        segmenter=args.segmenter,
        device=args.device,
        threads=args.threads,
        evaluate=not args.no_eval,
        snapshot_seconds=args.snapshot_seconds,
        accept_edits=args.accept_edits,
    )
    seconds = sum(stage["seconds"] for stage in RunFolder(result.path).stage_summaries().values())
    if args.json:
        about = {"run": str(result.path), "training_seconds": round(seconds, 1)}
        return tell(json.dumps(about | (result.scores or {})))
    if result.scores:
        tell(f"\n{score_table(result.scores, RunFolder(result.path))}\n")
    if canonical(args.recipe) == "smoke":
        tell("The recipe smoke only checks that every stage runs. It learns nothing.")
    tell(f"Trained in {seconds / 60:.1f} minutes. The run is in {result.path}")
    for name in ("curve.png", "preview.gif"):
        if (result.path / name).exists():
            tell(f"  {result.path / name}")
