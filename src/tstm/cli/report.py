"""tstm report"""

import argparse
from typing import TYPE_CHECKING

from tstm.cli.output import tell
from tstm.core.console import log

if TYPE_CHECKING:
    from tstm.report.write import Report

LISTED = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", metavar="DIR", help="runs, or folders that hold runs")
    parser.add_argument("--out", default="report", metavar="DIR", help="default: report")


def run(args: argparse.Namespace) -> None:
    from tstm.report.write import write_report

    show(write_report(args.folders, args.out))


def show(report: "Report") -> None:
    for line in report.unfinished[:LISTED]:
        log.warning("Unfinished: %s", line)
    if report.unfinished[LISTED:]:
        log.warning("The report lists more unfinished runs.")
    for warning in report.warnings:
        log.warning("%s", warning)
    if report.summary:
        tell(f"{report.summary}\n")
    tell(f"The report is {report.page}, with Markdown, LaTeX and CSV beside it.")
