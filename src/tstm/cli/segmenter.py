"""tstm segmenter"""

import argparse

from tstm.cli.output import tell
from tstm.cli.settings_flags import add_run_options, parse, print_settings, refuse_slips
from tstm.core.errors import UserError

__all__ = ["configure", "parse", "run"]


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    task = next(action for action in parser._actions if action.dest == "task")
    task.help = f"{task.help}; or, with no environment, a folder of footage in DAVIS layout"


def run(args: argparse.Namespace) -> None:
    from tstm.labels.davis_layout import is_footage

    if args.settings:
        if is_footage(args.task):
            raise UserError(
                "--settings lists a task's settings. Name a task in place of the folder."
            )
        return print_settings(args, {"seed": args.seed})
    refuse_slips(args, {"seed": args.seed}, "footage" if is_footage(args.task) else None)
    from tstm.run.train import train_segmenter

    result = train_segmenter(
        args.task,
        recipe=args.recipe,
        seed=args.seed,
        settings=args.overrides,
        out=args.out,
        device=args.device,
        threads=args.threads,
    )
    tell(f"The segmenter is in {result.path}")
    tell(f"  {result.path / 'mask_check' / 'masks.png'}")
