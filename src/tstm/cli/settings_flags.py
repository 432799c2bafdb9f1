"""Every setting as an option, such as --sac.lr 3e-4."""

import argparse
import difflib
import re
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tstm.cli.output import tell
from tstm.core.errors import UserError
from tstm.core.names import canonical

if TYPE_CHECKING:
    from tstm.recipes.tree import Recipe

FIRST = {
    "steps": ("N", "agent steps of RL"),
    "seed": ("N", "default: 0"),
    "method": ("NAME", "tstm (default), a baseline, or module:Class"),
    "labels": ("SOURCE", "simulator, motion, flow, or a folder in DAVIS layout"),
    "env.size": ("N", "side of a frame in pixels"),
    "env.action_repeat": ("N", "control steps for which an action is held"),
    "env.cameras": ("A,B", "images in your Dict observation, or cameras of your MuJoCo model"),
    "env.state": ("A,B", "entries of your observation that the policy reads as numbers"),
    "demos": ("SOURCE", "demonstrations: a Minari data set, or expert:20"),
    "backgrounds": ("DIR", "images or videos to train against; default: generated"),
    "sac.discount": ("X", "for one agent step; nearer to 1 looks further ahead"),
    "evaluation.episodes": ("N", "in each scene"),
}
"""The settings that matter first. Help shows them without loading the tree, which takes a while."""
TASK = "reach, a task such as walker_walk or metaworld_door_open, or a Gymnasium id"
_NAMED = {"steps": int, "seed": int, "method": str}
"""Parameters of their own in `tstm.train`, and so not among the `overrides`."""
_TRUTH = re.compile(r"(true|false|yes|no|on|off|[tfyn01])(,|$)", re.IGNORECASE)


class _Setting(argparse.Action):
    """Takes its value from the words after it. What follows that is the command's subject."""

    def __call__(self, _: object, args: argparse.Namespace, words: Any, flag: Any = None) -> None:
        if not words or (self.const and not args.subjects and not _TRUTH.match(words[0])):
            words = ["true", *words]
        value, *rest = words
        while value[-1:].isdecimal() and rest and rest[0].isdecimal():  # a tuple, or a sweep's axis
            value += f",{rest.pop(0)}"
        args.overrides[self.dest] = value
        args.subjects += rest


def flag(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


def add_subject(parser: argparse.ArgumentParser, name: str, metavar: str, about: str) -> None:
    """The one positional argument. A setting may hand it over, so `parse` requires it."""
    parser.add_argument("subjects", action="append", metavar=metavar, help=about).required = False
    parser.set_defaults(subject=(name, metavar))


def add_recipe_options(
    parser: argparse.ArgumentParser,
    task: str,
    shown: Iterable[str],
    defaults: str = "quick (default)",
) -> None:
    add_subject(parser, "task", "TASK", task)
    parser.add_argument(
        "--recipe", default="quick", help=f"{defaults}, paper, code, smoke, or a TOML file"
    )
    for name in shown:
        value, about = FIRST[name]
        how: Any = {"type": _NAMED[name]} if name in _NAMED else {"action": _Setting, "nargs": 1}
        parser.add_argument(flag(name), metavar=value, help=about, **how)


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Every other setting of a recipe is a flag too, such as --sac.lr 3e-4. Add --settings to "
        "list them all with their values."
    )
    parser.add_argument(
        "--settings", action="store_true", help="list every setting with its value, and stop"
    )
    parser.add_argument("--out", metavar="RUN", help="default: a folder under runs/")
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda, cuda:N or mps")
    add_threads_option(parser)


def add_threads_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads", type=int, metavar="N", help="cores to use; default: all, up to 16"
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
    """With an option for each setting. Those that are given end up in `overrides`."""
    if {"-h", "--help"} & set(words):
        parser.parse_args(["--help"])  # exits
    _add_settings(parser, words)
    joined: list[str] = []
    for word in words:  # argparse knows -2 and -.5 for values, and takes -1e-3 for a flag
        glued = joined and re.match(r"--[^=]+ -(?!-|\d*\.?\d+$)", f"{joined[-1]} {word}")
        joined.append(f"{joined.pop()}={word}" if glued else word)
    args = parser.parse_args(joined, argparse.Namespace(overrides={}, subjects=[]))
    name, metavar = args.subject
    if not args.subjects:
        parser.error(f"the following arguments are required: {metavar}")
    if args.subjects[1:]:
        parser.error(f"unrecognized arguments: {' '.join(args.subjects[1:])}")
    setattr(args, name, args.subjects[0])
    return args


def _add_settings(parser: argparse.ArgumentParser, words: list[str]) -> None:
    from tstm.recipes.resolve import ALIASES, all_settings

    own, known = set(re.findall(r"--[\w.-]+", parser.format_usage())), all_settings()
    switches = {
        flag(name) for name, field in known.items() if field.annotation in (bool, bool | None)
    }
    generated = set(map(flag, [*known, *ALIASES])) - own
    # Those of a module:Class method, and slips, which the recipe answers with its nearest setting.
    others = {found[0] for word in words if (found := re.match("--[^=]+", word))} - generated - own
    if others & {"--scene", "--scenes"}:
        raise UserError(
            f"`{parser.prog}` takes no scenes. Score others with `tstm eval RUN --scenes NAME`, "
            "or list them under `scenes` in a sweep file."
        )
    undotted = [option for option in (*own, "--help") if "." not in option]
    for option in sorted(other for other in others if "." not in other):
        for nearest in difflib.get_close_matches(option, undotted, n=1, cutoff=0.8):
            raise UserError(f"Unknown option '{option}'. Did you mean '{nearest}'?")
    for option in generated | others:
        switch = option in switches
        how: Any = {"nargs": "*" if switch or option in others else "+", "const": switch}
        name = canonical(option[2:])
        parser.add_argument(option, action=_Setting, dest=name, default=argparse.SUPPRESS, **how)


def _given(args: argparse.Namespace) -> dict[str, Any]:
    named = {name: value for name in _NAMED if (value := vars(args).get(name)) is not None}
    return args.overrides | named


def refuse_slips(args: argparse.Namespace, task: str | None = None) -> None:
    """Before the heavy imports. `task` stands in for one that is not to be looked up."""
    from tstm.envs.tasks import find_task
    from tstm.recipes.resolve import refuse_typos

    refuse_typos(task or find_task(args.task).name, args.recipe, _given(args))


def print_settings(args: argparse.Namespace, kind: str, segmenter: str | None = None) -> None:
    """Those that the command would train with, in a new run or in the one that it resumes."""
    from tstm.core.runs import RunFolder
    from tstm.envs.tasks import find_task
    from tstm.run.locate import locate

    source = None if segmenter is None else RunFolder(Path(segmenter).expanduser())
    given = _given(args) | ({"method": "tstm"} if kind == "segmenter" else {})
    _, recipe, _ = locate(kind, find_task(args.task), args.recipe, given, args.out, source)
    print_recipe(recipe)


def print_recipe(recipe: "Recipe") -> None:
    from tstm.recipes.resolve import all_settings, applies_to

    known = all_settings()
    for name, value in recipe.listed().items():
        if not applies_to(recipe.method, name):
            continue
        shown = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        if value in (None, []) or isinstance(value, bool):
            shown = shown.lower() or "none"
        tell(f"{flag(name)} {shown}")
        if name in known and (about := known[name].description):
            tell(textwrap.fill(about, 100, initial_indent=" " * 6, subsequent_indent=" " * 6))
