"""From run folders to a report's folder."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata, resources
from pathlib import Path
from urllib.parse import quote

import jinja2

from tstm.core.errors import UserError
from tstm.core.files import write_bytes
from tstm.report import formats
from tstm.report.checks import mismatches, unfinished, useless_masks
from tstm.report.figures import curve_pictures, mask_pictures
from tstm.report.groups import Group, group_results, scenes_of
from tstm.report.pdfs import FOLDER, Pdfs
from tstm.report.results import read_results
from tstm.report.tables import Table, build_tables, decimals

FILES = ("index.html", "tables.md", "tables.tex", "tables.csv", "runs.csv", "curves.csv")
MARK = '<meta name="generator" content="tstm report, format 1">'
_SUMMED_UP = ("Returns", "Success")

Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class Report:
    page: Path
    summary: str
    """The tables of returns and success, as text for people to read."""
    unfinished: list[str]
    warnings: list[str]


def write_report(folders: Folder | Sequence[Folder], out: Folder) -> Report:
    """Report on every run in or under `folders`, as HTML, Markdown, LaTeX, CSV and PDF."""
    named = [folders] if isinstance(folders, str | os.PathLike) else folders
    target = Path(out).expanduser()
    _check_target(target)
    results, unreadable = read_results([Path(folder).expanduser() for folder in named])
    groups, repeated = group_results(results)
    warnings = [*unreadable, *repeated, *mismatches(groups), *useless_masks(groups)]
    tables = build_tables(groups)
    summary = "\n\n".join(formats.terminal(t) for t in tables if t.section in _SUMMED_UP)
    report = Report(target / FILES[0], summary, unfinished(groups), warnings)
    home = target.resolve()

    def link(path: Path) -> str:
        """Relative, so that the report can move together with its runs."""
        relative = os.path.relpath(path, home)
        return relative if relative.startswith("..") else f"./{relative}"

    cautions = [*warnings, *(f"Unfinished: {run}" for run in report.unfinished)]
    pdfs = Pdfs(target)
    contents = (
        _page(report, tables, groups, {run.path: link(run.path) for run in results}, pdfs),
        formats.markdown(tables, cautions),
        formats.latex(tables, cautions),
        formats.tables_csv(tables),
        formats.runs_csv(groups, link),
        formats.curves_csv(groups),
    )
    for name, content in zip(FILES, contents, strict=True):
        write_bytes(target / name, content.encode(errors="replace"))
    pdfs.write()
    return report


def _check_target(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file, and a report is a folder. Choose another --out.")
    page = (out / FILES[0]).read_text("latin-1") if (out / FILES[0]).is_file() else ""
    earlier = [FILES[0], *re.findall('href="(.*?)"', page)] if MARK.split(",")[0] in page else []
    foreign = [name for name in FILES if name not in earlier and (out / name).exists()]
    for name in foreign + [FOLDER] * (out / FOLDER).is_file():
        raise UserError(f"{out / name} is not part of a tstm report. Choose another --out.")


def _page(
    report: Report, tables: list[Table], groups: list[Group], links: dict[Path, str], pdfs: Pdfs
) -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    template = (resources.files(__package__) / "page.html").read_text(encoding="utf-8")
    rows: dict[str, list[Group]] = {}
    for group in groups:
        rows.setdefault(group.label, []).append(group)
    return environment.from_string(template).render(
        mark=MARK,
        version=metadata.version("tstm"),
        report=report,
        tables=tables,
        rows=rows,
        row_anchors={label: f"row-{number}" for number, label in enumerate(rows, 1)},
        count=sum(len(group.runs) for group in groups),
        recipes=sorted({run.recipe for group in groups for run in group.runs}),
        curves=list(curve_pictures(groups, pdfs)),
        masks=list(mask_pictures(groups, pdfs)),
        files=FILES[1:],
        links=links,
        address=lambda path: quote(os.fsencode(links[path])),
        caption=formats.caption,
        scenes_of=scenes_of,
        decimals=decimals,
    )
