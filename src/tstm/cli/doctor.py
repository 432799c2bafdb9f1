"""tstm doctor"""

import argparse
import dataclasses
import json

from tstm.cli.output import tell


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", metavar="DIR", help="the benchmark's videos; default: $TSTM_DATA, then your cache"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    from tstm.tools.doctor import doctor

    checks = doctor(args.data)
    failed = [check.name for check in checks if check.status == "failed"]
    if args.json:
        tell(json.dumps({"ok": not failed, "checks": [dataclasses.asdict(c) for c in checks]}))
    else:
        for check in checks:
            tell(f"{check.status:<8} {check.name:<10} {check.found}")
            if check.fix:
                tell(f"{'':<19} {check.fix}")
        tell(f"\nMend {' and '.join(failed)} first." if failed else "\nReady: tstm train reach")
    return 2 if failed else 0
