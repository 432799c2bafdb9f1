"""tstm bench"""

import argparse
import dataclasses
import json

from tstm.bench.options import PARTS, Options
from tstm.cli.output import tell

NUMBERS = {
    "repeats": "timings behind each median",
    "batch": "transitions in an update",
    "size": "side of a frame in pixels",
    "episodes": "episodes in an evaluation",
    "frames": "frames in the smaller of two replays",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--parts", nargs="+", metavar="NAME", help=f"any of {', '.join(PARTS)}; default: all"
    )
    parser.add_argument("--methods", nargs="+", metavar="NAME", help="default: all")
    parser.add_argument("--task", help=f"default: {Options.task}")
    for name, about in NUMBERS.items():
        described = f"{about}; default: {getattr(Options, name)}"
        parser.add_argument(f"--{name}", type=int, metavar="N", help=described)
    parser.add_argument(
        "--episode-steps", type=int, metavar="N", help="a shorter time limit; default: the task's"
    )
    parser.add_argument("--device", help="auto, cpu, cuda, cuda:N or mps; default: auto")
    parser.add_argument(
        "--threads", type=int, metavar="N", help="cores for each side; default: all, up to 16"
    )
    for name in ("autocast", "compile", "cuda_graphs"):
        parser.add_argument(
            f"--{name.replace('_', '-')}",
            action="append_const",
            const=name,
            dest="speedups",
            help=f"turn on sac.{name} for the product's updates",
        )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    given = {field.name: getattr(args, field.name) for field in dataclasses.fields(Options)}
    given |= {name: tuple(value) for name, value in given.items() if isinstance(value, list)}
    options = Options(**{name: value for name, value in given.items() if value is not None})

    from tstm.bench.run import benchmark
    from tstm.bench.text import describe

    result = benchmark(options)
    tell(json.dumps(result) if args.json else describe(result))
