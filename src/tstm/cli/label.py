"""tstm label"""

import argparse
import json
import math
from collections.abc import Callable
from typing import Any

from tstm.cli.output import tell
from tstm.cli.settings_flags import add_threads_option
from tstm.core.errors import UserError

_MOST_JUMPS = 5


def _numbers(form: str) -> Callable[[str], tuple[float, ...]]:
    def read(text: str) -> tuple[float, ...]:
        try:
            numbers = tuple(map(float, text.strip(" []()").replace(",", " ").split()))
        except ValueError:
            numbers = ()
        if len(numbers) != len(form.split(",")) or not all(map(math.isfinite, numbers)):
            raise argparse.ArgumentTypeError(f"'{text}' is not {form} in pixels")
        return numbers

    return read


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Each --box or --point is one object, numbered from 1 in their order. With none, a window "
        "opens. Repeat the command with the same --out to resume, to add another clip, or to mend "
        "a bad frame with a prompt on it."
    )
    parser.add_argument("input", metavar="INPUT", help="a video or a folder of frames")
    parser.add_argument("--out", required=True, metavar="DIR", help="the mask data set")
    for flag, into, form, about in (
        ("--box", "prompts", "X0,Y0,X1,Y1", "two corners around an object"),
        ("--point", "prompts", "X,Y", "a point on an object"),
        ("--exclude", "exclude", "X,Y", "a point that is not on the object"),
    ):
        parser.add_argument(
            flag, action="append", dest=into, type=_numbers(form), metavar=form, help=about
        )
    for flag, about in (
        ("--frame", "the frame that the prompts are on, from 0; default: the first"),
        ("--object", "all prompts are of this one object"),
    ):
        parser.add_argument(flag, action="append", type=int, metavar="N", help=about)
    parser.add_argument(
        "--drop", action="store_true", help="remove the prompt that --frame and --object name"
    )
    parser.add_argument(
        "--count", type=int, metavar="N", help="frames to label; default: 32 to 100, by length"
    )
    parser.add_argument(
        "--model",
        metavar="NAME",
        help="a folder or hub name; default: facebook/sam2.1-hiera-tiny",
    )
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda, cuda:N or mps")
    add_threads_option(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    joined: list[str] = []
    for word in words:  # argparse would take -5,10 for a flag
        glued = joined[-1:] in (["--box"], ["--point"], ["--exclude"]) and not word.startswith("--")
        joined.append(f"{joined.pop()}={word}" if glued else word)
    args = parser.parse_args(joined)
    for name in ("frame", "object"):
        first, *more = dict.fromkeys(getattr(args, name) or [None])
        if more:
            raise UserError(
                f"A command takes one --{name}. For another, repeat it with the same --out."
            )
        setattr(args, name, first)
    return args


def run(args: argparse.Namespace) -> None:
    from tstm.tools.label.command import label

    names = "frame", "object", "drop", "count", "model", "device", "threads"
    options = {name: getattr(args, name) for name in names}
    result = label(args.input, args.out, args.prompts or (), exclude=args.exclude or (), **options)
    if args.json:
        return tell(json.dumps(result))
    tell(f"{len(result['frames'])} model-labelled frames of {args.input} are in {args.out}.")
    for number, count in result["found"].items():
        tell(f"  Object {number} is in {count} of them.")
        _tell_jumps([jump for jump in result["jumps"] if jump["object"] == number])
    _tell_prompts(result["prompts"])
    tell(f"Check them in {result['sheet']}")


def _tell_jumps(jumps: list[dict[str, Any]]) -> None:
    for jump in jumps[:_MOST_JUMPS]:
        (before, frame), (old, new) = jump["frames"], jump["shares"]
        tell(f"    Look at frame {frame}: it covers {new:.1%}, after {old:.1%} of frame {before}.")
    if more := [str(jump["frames"][1]) for jump in jumps[_MOST_JUMPS:]]:
        tell(f"    Its area also jumps at {', '.join(more)}.")


def _tell_prompts(prompts: list[dict[str, Any]]) -> None:
    """Once an object has several, since then the command does not show them all."""
    from tstm.tools.label.prompts import Prompt, as_flags

    if len(prompts) > len({prompt["object"] for prompt in prompts}):
        tell("These prompts are in force. --drop, with its --frame and --object, removes one.")
        for prompt in prompts:
            tell(f"  {as_flags(Prompt(**prompt))}")
