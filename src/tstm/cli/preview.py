"""tstm preview"""

import argparse

from tstm.cli.output import tell
from tstm.cli.settings_flags import TASK, add_recipe_options, parse, refuse_slips

__all__ = ["configure", "parse", "run"]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "It takes the setting flags of `tstm train`, such as --env.flip, --env.channel-order bgr, "
        "--env.size 64 or --labels motion."
    )
    add_recipe_options(parser, TASK, ["seed"])
    parser.add_argument("--out", default="preview.png", metavar="PNG", help="default: preview.png")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace a file that is no preview"
    )


def run(args: argparse.Namespace) -> None:
    refuse_slips(args)
    from tstm.tools.preview import preview

    found = preview(
        args.task,
        args.out,
        recipe=args.recipe,
        seed=args.seed,
        settings=args.overrides,
        overwrite=args.overwrite,
    )
    bounds = zip(found["action_low"], found["action_high"], strict=True)
    ranges = [f"{low:g} to {high:g}" for low, high in bounds]
    tell(f"{found['task']}: frames of {found['size']}x{found['size']}")
    if found["cameras"]:
        tell(f"Cameras: {', '.join(found['cameras'])}")
    if found["state_size"]:
        tell(f"State: {found['state_size']} numbers")
    tell(f"Actions: {len(ranges)}, from {', '.join(ranges if len({*ranges}) > 1 else ranges[:1])}")
    tell("Episode: {episode_steps} agent steps of {action_repeat} control step(s)".format(**found))
    if found["coverage"] is not None:
        tell(f"Masks: from {found['labels']}, {found['coverage']:.1%} of a frame")
    if len(found["parts"]) > 1:
        tell(f"Parts, each in its own colour: {', '.join(map(str, found['parts']))}")
    tell(f"Look at {found['out']}")
