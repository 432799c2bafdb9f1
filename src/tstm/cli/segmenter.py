"""tstm segmenter"""

import argparse

from tstm.cli.settings_flags import add_run_options, parse, print_settings

__all__ = ["configure", "parse", "run"]


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.settings:
        return print_settings(args, {"seed": args.seed})
    from tstm.workflow.train import train_segmenter

    result = train_segmenter(
        args.task,
        recipe=args.recipe,
        seed=args.seed,
        settings=args.overrides,
        out=args.out,
        device=args.device,
        threads=args.threads,
    )
    print(f"The segmenter is in {result.path}")
