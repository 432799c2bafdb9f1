"""tstm export"""

import argparse
import json
import textwrap

from tstm.cli.output import tell
from tstm.cli.settings_flags import add_trust_option


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run of `train` or of `segmenter`")
    parser.add_argument("--out", required=True, metavar="FILE.onnx", help="the file to write")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace a file with other content"
    )
    add_trust_option(parser)
    parser.add_argument(
        "--no-cache",
        action="store_true",
        help="frames as the only input: the same actions, more slowly",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    from tstm.exporting.write import export

    result = export(
        args.run, args.out, cache=not args.no_cache, overwrite=args.overwrite, trust=args.trust
    )
    if args.json:
        return tell(json.dumps(result))
    tell(f"Wrote {result['out']} ({result['bytes'] / 1e6:.1f} MB).")
    for side in ("inputs", "outputs"):
        tell(f"{side.title()}:")
        for name, text in result[side].items():
            tell(textwrap.fill(f"  {name:<11} {text}", 100, subsequent_indent=" " * 14))
