"""tstm export"""

import argparse
import json
import textwrap


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument("--out", required=True, metavar="FILE.onnx", help="replaced if it exists")
    parser.add_argument(
        "--no-cache",
        action="store_true",
        help="frames as the only input: the same actions, more slowly",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    from tstm.workflow.export import export

    result = export(args.run, args.out, cache=not args.no_cache)
    if args.json:
        return print(json.dumps(result))
    print(f"Wrote {result['out']} ({result['bytes'] / 1e6:.1f} MB).")
    for side in ("inputs", "outputs"):
        print(f"{side.title()}:")
        for name, text in result[side].items():
            print(textwrap.fill(f"  {name:<11} {text}", 100, subsequent_indent=" " * 14))
