"""tstm segmenter"""

import argparse

from tstm.cli import settings_flags as flags
from tstm.cli.output import tell
from tstm.cli.settings_flags import parse
from tstm.core.errors import UserError

__all__ = ["configure", "parse", "run"]


def configure(parser: argparse.ArgumentParser) -> None:
    task = f"{flags.TASK}; or, with no environment, a folder of footage in DAVIS layout"
    flags.add_recipe_options(parser, task, ["seed", "labels", "env.size", "backgrounds"])
    flags.add_run_options(parser)
    parser.set_defaults(recipe=None)
    parser.epilog = f"Footage of real size has the default recipe `footage`. {parser.epilog}"


def run(args: argparse.Namespace) -> None:
    from tstm.labels.davis_layout import is_footage

    recipe = args.recipe if is_footage(args.task) else args.recipe or "quick"
    args.recipe = recipe or "quick"
    if args.settings:
        if is_footage(args.task):
            raise UserError(
                "--settings lists a task's settings. Name a task in place of the folder."
            )
        return flags.print_settings(args)
    flags.refuse_slips(args, "footage" if is_footage(args.task) else None)
    from tstm.run.train import train_segmenter

    result = train_segmenter(
        args.task,
        recipe=recipe,
        seed=args.seed,
        settings=args.overrides,
        out=args.out,
        device=args.device,
        threads=args.threads,
    )
    tell(f"The segmenter is in {result.path}")
    tell(f"  {result.path / 'mask_check' / 'masks.png'}")
