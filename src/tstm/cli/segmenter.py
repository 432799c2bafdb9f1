"""tstm segmenter"""

import argparse
from pathlib import Path

from tstm.cli import settings_flags as flags
from tstm.cli.output import tell
from tstm.cli.settings_flags import parse

__all__ = ["configure", "parse", "run"]


def configure(parser: argparse.ArgumentParser) -> None:
    task = f"{flags.TASK}; or a folder of footage in DAVIS layout, as `tstm label` writes"
    defaults = "quick (default), footage (default for a folder of frames over 160 pixels)"
    flags.add_recipe_options(parser, task, ["seed", "labels", "env.size", "backgrounds"], defaults)
    flags.add_run_options(parser)
    parser.set_defaults(recipe=None)


def run(args: argparse.Namespace) -> None:
    from tstm.labels.davis_layout import is_footage

    footage = is_footage(args.task)
    recipe = args.recipe if footage else args.recipe or "quick"
    args.recipe = recipe or "quick"
    if args.settings and not footage:
        return flags.print_settings(args, "segmenter")
    flags.refuse_slips(args, "footage" if footage else None)
    if args.settings:
        from tstm.run.footage import locate_footage

        folder = Path(args.task).expanduser().resolve()
        _, chosen, _ = locate_footage(folder, recipe, args.seed, args.overrides, args.out)
        return flags.print_recipe(chosen)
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
