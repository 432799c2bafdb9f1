"""The results as Markdown, LaTeX and CSV. In each, what users named stays plain text."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from tstm.report.figures import mean_curves
from tstm.report.groups import Group
from tstm.report.tables import RANDOM, Cell, Table

PUBLISHED = "published"
_METRICS = {
    "Returns": "return",
    "Success": "success",
    "IQM": "iqm",
    "Time": "seconds",
    "Masks": "mask_iou",
}
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # else options of a `\\` before
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
}


def caption(table: Table) -> str:
    note = table.note + " Bold: the best measured figure of its column." * bool(table.best)
    if not table.sources:
        return note
    return (
        f"{note} Published figures were not measured here, and come from full-length "
        f"training on a GPU. Sources: {' / '.join(table.sources)}."
    )


def markdown(tables: list[Table], warnings: list[str]) -> str:
    blocks = []
    if warnings:
        blocks += ["## Warnings", "\n".join(f"- {_markdown(line)}" for line in warnings)]
    for table in tables:
        rows = [[_markdown(name) for name in ("method", *table.columns)]]
        rows.append([":--", *["--:"] * len(table.columns)])
        rows += _text_rows(table, _markdown, str, "*{}*".format, "**{}**".format)
        lines = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        blocks += [f"## {_markdown(table.title)}", lines, _markdown(caption(table))]
    return "\n\n".join(blocks) + "\n"


def latex(tables: list[Table], warnings: list[str]) -> str:
    def number(text: str) -> str:
        return text.replace("-", "$-$").replace("±", r"$\pm$")

    bold = r"\textbf{{\boldmath {}}}".format
    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    lines += [f"% Warning: {_one_line(warning)}" for warning in warnings]
    for table in tables:
        rows = [[_latex(name) for name in ("method", *table.columns)]]
        rows += _text_rows(table, _latex, number, r"\textit{{{}}}".format, bold)
        head, *body = (" & ".join(row) + r" \\" for row in rows)
        lines += [
            "",
            r"\begin{table*}",
            r"\centering\small\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{_latex(f'{table.title}. {caption(table)}')}}}",
            rf"\label{{tab:{re.sub('[^a-z0-9]+', '-', table.title.lower()).strip('-')}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table*}",
        ]
    return "\n".join(lines) + "\n"


def terminal(table: Table) -> str:
    rows = [["method", *table.columns], *_text_rows(table, _one_line, str, str, str)]
    return f"{_one_line(table.title)}\n{aligned(rows)}"


def aligned(rows: list[list[str]]) -> str:
    """Columns of text: the first flush left, the others flush right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in rows
    )


def tables_csv(tables: list[Table]) -> str:
    """A line for each figure, however many tables show it, under names that scripts can rely on."""
    names = "metric task scene method value std n expected_n low high"
    rows: dict[tuple[str, ...], list[Any]] = {}
    for table in tables:
        for label, cells in _measured(table).items():
            for place, cell in zip(table.places, cells, strict=True):
                if cell is None:
                    continue
                theirs = cell.published
                numbers = cell.value, cell.spread, theirs and theirs.mean, theirs and theirs.spread
                value, spread, *published = (n and n * table.unit for n in numbers)
                row = [value, spread, cell.n, cell.expected, *(cell.interval or (None, None))]
                key = _METRICS[table.section], *place, label
                rows[key] = [*key, *row, *published, theirs and theirs.source]
        for label, figures in table.rivals.items():
            for (task, scene), theirs in zip(table.places, figures, strict=True):
                if theirs:
                    key = _METRICS[table.section], task, "train" if theirs.clean else scene, label
                    mean = round(theirs.mean * table.unit, 6)
                    rows[key] = [*key, None, None, 0, 0, None, None, mean, None, theirs.source]
    return _csv([f"{names} published published_std published_source".split(), *rows.values()])


def runs_csv(groups: list[Group], link: Callable[[Path], str]) -> str:
    """A line for each run and scene."""
    names = "task method recipe seed scene return mask_iou seconds status folder success mujoco"
    rows: list[list[Any]] = [[*names.split(), "agent_steps"]]
    for group in groups:
        for run in group.runs:
            for scene in run.scores or [""]:
                figures = run.scores.get(scene), run.ious.get(scene), run.seconds
                about = run.problem or "finished", link(run.path)
                more = run.successes.get(scene), run.mujoco.get(scene), run.steps
                rows.append(
                    [run.task, group.label, run.recipe, run.seed, scene, *figures, *about, *more]
                )
    return _csv(rows)


def curves_csv(groups: list[Group]) -> str:
    """A line for each point of the learning curves."""
    names = "task method kind scene agent_step return std n"
    rows: list[list[Any]] = [names.split()]
    for group in groups:
        for scene, curve in mean_curves(group).items():
            about = group.task, group.label, "evaluation" if scene else "training", scene or "train"
            for step, mean, spread, n in zip(*(column.tolist() for column in curve), strict=True):
                rows.append([*about, round(step), mean, spread if n > 1 else None, n])
    return _csv(rows)


def _text_rows(
    table: Table,
    escape: Callable[[str], str],
    number: Callable[[str], str],
    slanted: Callable[[str], str],
    bold: Callable[[str], str],
) -> Iterator[list[str]]:
    """Each row, and under it the published one. A count that all cells share is given once."""
    for label, cells in _measured(table).items():
        counts = {cell.count for cell in cells if cell}
        shared = f" ({counts.pop()})" if len(counts) == 1 else ""
        figures = [""] * len(cells)
        for column, cell in enumerate(cells):
            if cell:
                text = number(cell.figure(table.digits))
                text = bold(text) if (label, column) in table.best else text
                figures[column] = text if shared else f"{text} ({cell.count})"
        yield [escape(label) + shared, *figures]
        theirs = [slanted(number(str(c.published))) if c and c.published else "" for c in cells]
        for name in {c.published.name for c in cells if c and c.published}:
            yield [slanted(escape(f"{name}, {PUBLISHED}")), *theirs]
    for label, row in table.rivals.items():
        yield [slanted(escape(label)), *(slanted(number(str(f))) if f else "" for f in row)]


def _measured(table: Table) -> dict[str, list[Cell | None]]:
    return table.rows | ({RANDOM: table.random} if table.random else {})


def _one_line(text: str) -> str:
    visible = (" " if unicodedata.category(letter) == "Cc" else letter for letter in text)
    return " ".join("".join(visible).split())


def _markdown(text: str) -> str:
    """An underscore inside a word marks nothing, and is left readable."""
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))


def _latex(text: str) -> str:
    escaped = "".join(_LATEX.get(letter, letter) for letter in _one_line(text))
    return re.sub("-(?=-)", "-{}", escaped)


def _csv(rows: Iterable[list[Any]]) -> str:
    """With the mark by which Excel knows UTF-8, and no text that it would run as a formula."""

    def plain(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = _one_line(value)
        return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text

    content = io.StringIO()
    writer = csv.writer(content, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([plain(value) for value in row] for row in rows)
    return "\ufeff" + content.getvalue()
