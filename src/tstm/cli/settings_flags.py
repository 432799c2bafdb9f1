"""Every setting as a flag, such as --sac.lr 3e-4."""

import argparse
import difflib
import textwrap
from typing import Any

from tstm.cli.output import tell
from tstm.core.errors import UserError
from tstm.core.names import canonical


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """The options of every command that builds a run from a recipe."""
    parser.epilog = (
        "Every setting of a recipe is also a flag, such as --sac.lr 3e-4, --labels motion or "
        "--backgrounds DIR. Add --settings to list them all with their values."
    )
    parser.add_argument(
        "task",
        metavar="TASK",
        help="reach, a dm_control task such as walker_walk, or a Gymnasium id",
    )
    parser.add_argument(
        "--recipe", default="quick", help="quick (default), paper, code, smoke, or a TOML file"
    )
    parser.add_argument("--seed", type=int, metavar="N", help="default: 0")
    parser.add_argument("--out", metavar="RUN", help="default: a folder under runs/")
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda, cuda:N or mps")
    parser.add_argument(
        "--threads", type=int, metavar="N", help="cores to use; default: all, up to 16"
    )
    parser.add_argument(
        "--settings", action="store_true", help="list the resolved settings, and stop"
    )


def add_trust_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="MODULE",
        help="let someone else's run import this module; repeat it for several",
    )


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """Parse the command's own options, and gather the other flags in `overrides`."""
    own = {flag for action in parser._actions for flag in action.option_strings}
    overrides: dict[str, Any] = {}
    rest, words = [], list(words)
    while words:
        word = words.pop(0)
        flag, equals, value = word.partition("=")
        if not flag.startswith("--") or flag in own:
            rest.append(word)
            continue
        name = canonical(flag[2:])
        if not equals:
            value = words.pop(0) if words and not words[0].startswith("--") else "true"
            while value[-1:].isdecimal() and words and words[0].isdecimal():  # a tuple
                value += f",{words.pop(0)}"
        _refuse_near_option(flag, own)
        overrides[name] = value
    args = parser.parse_args(rest)
    args.overrides = overrides
    return args


def refuse_slips(args: argparse.Namespace, named: dict[str, Any], task: str | None = None) -> None:
    """Before the heavy imports. `task` stands in for one that is not to be looked up."""
    from tstm.envs.tasks import find_task
    from tstm.recipes.resolve import refuse_typos

    given = args.overrides | {name: value for name, value in named.items() if value is not None}
    refuse_typos(task or find_task(args.task).name, args.recipe, given)


def print_settings(args: argparse.Namespace, named: dict[str, Any]) -> None:
    from tstm.core.runs import flatten
    from tstm.envs.tasks import find_task
    from tstm.recipes.resolve import all_settings, applies_to, resolve_recipe

    given = args.overrides | {name: value for name, value in named.items() if value is not None}
    recipe, known = resolve_recipe(find_task(args.task).name, args.recipe, given), all_settings()
    for name, value in flatten(recipe.stored()).items():
        if not applies_to(recipe.method, name):
            continue
        shown = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        if value is None or isinstance(value, bool):
            shown = shown.lower()
        tell(f"--{name.replace('_', '-')} {shown}")
        if name in known and (about := known[name].description):
            tell(textwrap.fill(about, 100, initial_indent=" " * 6, subsequent_indent=" " * 6))


def _refuse_near_option(flag: str, own: set[str]) -> None:
    """A misspelt option of the command should not be answered with the nearest setting."""
    for nearest in difflib.get_close_matches(flag, own, n=1, cutoff=0.8) if "." not in flag else ():
        raise UserError(f"Unknown option '{flag}'. Did you mean '{nearest}'?")
