"""The page's pictures: learning curves across seeds, and a look at the masks."""

import base64
import io
import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from tstm.report.groups import Group, by_task
from tstm.report.pdfs import Pdfs
from tstm.report.results import Curve

if TYPE_CHECKING:
    from matplotlib.figure import Figure

POINTS = 50
LINES_IN_A_FIGURE = 20
MOST_PREVIEWS = 24
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.titlesize": 9,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "savefig.bbox": "tight",
    "savefig.pad_inches": 0.02,
    "svg.fonttype": "none",
    "svg.hashsalt": "tstm",
    "text.parse_math": False,
    "text.usetex": False,
}


@dataclass(frozen=True)
class Picture:
    caption: str
    addresses: list[str]
    """Data URLs, so that the page stands alone."""
    pdfs: list[str]
    anchor: str = ""


class MeanCurve(NamedTuple):
    steps: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    seeds: np.ndarray


def mean_curve(curves: list[Curve], held: Sequence[int] = ()) -> MeanCurve:
    """Across the seeds that have reached each step. Those at the places `held` keep their last
    value to the end, or the mean would drop whenever a good seed ended early.

    Unless the seeds share a few steps, a seed's value is its mean return over one of at most
    `POINTS` equal spans, and the step is that span's end.
    """
    ends = np.unique([step for curve in curves for step, _ in curve])
    if len(ends) > (count := min(POINTS, max(map(len, curves)))):
        ends = np.arange(1, count + 1) * ends[-1] / count
    values = np.full((len(curves), len(ends)), np.nan)
    for row, curve in zip(values, curves, strict=True):
        steps, returns = np.array(curve).T
        spans = np.searchsorted(ends[:-1], steps)
        hits = np.bincount(spans, minlength=len(ends))
        np.divide(np.bincount(spans, returns, len(ends)), hits, out=row, where=hits > 0)
    for row in (values[place] for place in held):
        last = np.flatnonzero(np.isfinite(row))[-1]
        row[last:] = row[last]
    known = np.ma.masked_invalid(values)
    columns = ends, known.mean(0).data, known.std(0, ddof=1).filled(0), known.count(0)
    return MeanCurve(*(column[known.count(0) > 0] for column in columns))


def mean_curves(group: Group) -> dict[str, MeanCurve]:
    """By scene. The training episodes have the empty name."""
    means = {}
    for scene in dict.fromkeys(scene for run in group.runs for scene in run.curves):
        runs = [run for run in group.runs if scene in run.curves]
        held = [place for place, run in enumerate(runs) if run.ended_early]
        means[scene] = mean_curve([run.curves[scene] for run in runs], held)
    return means


def curve_pictures(groups: list[Group], pdfs: Pdfs) -> Iterator[Picture]:
    from matplotlib import rc_context

    labels = list(dict.fromkeys(group.label for group in groups))
    for task, own in by_task(groups).items():
        drawn = [group for group in own if any(run.curves for run in group.runs)]
        for start in range(0, len(drawn), LINES_IN_A_FIGURE):
            some = drawn[start : start + LINES_IN_A_FIGURE]
            # A row keeps its colour from task to task, while there are colours enough.
            order = labels if len(labels) <= LINES_IN_A_FIGURE else [g.label for g in some]
            with rc_context(_STYLE), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing")  # a browser has more
                figure, content = _draw(some, order), io.BytesIO()
                pdf = pdfs.add(f"curves {task}", figure)
                figure.set_layout_engine("none")  # it is laid out, which is the slow part
                figure.savefig(content, format="svg", metadata={"Date": None})
            yield Picture(task, [_data_url("svg+xml", content.getvalue())], [pdf])


def mask_pictures(groups: list[Group], pdfs: Pdfs) -> Iterator[Picture]:
    """For the first seed of a group that has masks. Tasks take turns until the page is full."""
    turns = chain.from_iterable(zip_longest(*(_previews(own) for own in by_task(groups).values())))
    for group, seed, stills in islice(filter(None, turns), MOST_PREVIEWS):
        name = f"{group.task} {group.label}"
        files = [pdfs.add(f"{kind} {name}", _framed(still)) for kind, still in stills.items()]
        caption = f"{group.label} on {group.task}, seed {seed}"
        yield Picture(caption, [*map(_thumbnail, stills.values())], files, group.anchor)


def _previews(groups: list[Group]) -> Iterator[tuple[Group, int, dict[str, Image.Image]]]:
    for group in groups:
        for run in group.runs:
            if sheet := _still(run.path / "mask_check" / "masks.png"):
                policy = _still(run.path / "preview.gif")
                yield group, run.seed, {"masks": sheet} | ({"policy": policy} if policy else {})
                break


def _still(path: Path) -> Image.Image | None:
    """A picture, or the middle of an animation; None if it is missing or damaged."""
    try:
        with Image.open(path) as image:
            image.seek(min(getattr(image, "n_frames", 1) // 2, 20))
            return image.convert("RGB")
    except (OSError, EOFError):
        return None


def _thumbnail(still: Image.Image) -> str:
    content = io.BytesIO()
    still.thumbnail((700, 300))
    still.save(content, "jpeg", quality=90, subsampling=0)
    return _data_url("jpeg", content.getvalue())


def _framed(still: Image.Image) -> "Figure":
    """With every pixel as it is."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(still.width / 150, still.height / 150))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(np.array(still), interpolation="none")
    axes.set_axis_off()
    return figure


def _draw(groups: list[Group], order: list[str]) -> "Figure":
    """As wide as a paper's column or, with several scenes, as its page."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    curves = {group.label: mean_curves(group) for group in groups}
    scenes = sorted(dict.fromkeys(chain.from_iterable(curves.values())), key=bool)
    columns = 2 if len(scenes) == 4 else min(len(scenes), 3)
    rows, width = math.ceil(len(scenes) / columns), 3.3 if columns == 1 else 6.8
    figure, handles = Figure(figsize=(width, 0.5 + 1.8 * rows), layout="constrained"), {}
    for place, scene in enumerate(scenes):
        first = figure.axes[0] if place else None
        axes = figure.add_subplot(rows, columns, place + 1, sharex=first, sharey=first)
        for label in (label for label in curves if scene in curves[label]):
            steps, mean, spread, _ = curves[label][scene]
            dashed, colour = divmod(order.index(label), 10)
            shape = ("." if len(steps) < 10 else "") + ("--" if dashed else "-")
            (handles[label],) = axes.plot(steps, mean, shape, color=f"C{colour}", linewidth=1.2)
            band = mean - spread, mean + spread
            axes.fill_between(steps, *band, color=f"C{colour}", alpha=0.15, linewidth=0)
        axes.set_title(f"evaluation in {scene}" if scene else "training episodes, exploring")
        axes.set_xlabel("agent steps" if place + columns >= len(scenes) else "")
        axes.set_ylabel("" if place % columns else "return")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_xlim(0, None)
    figure.suptitle(_printable(groups[0].task), weight="bold")
    names = list(map(_printable, handles))
    across = max(1, int(width / (0.45 + 0.07 * max(map(len, names)))))
    below: Any = {"loc": "upper center", "bbox_to_anchor": (0.5, 0.01), "columnspacing": 1}
    figure.legend(list(handles.values()), names, ncols=across, frameon=False, **below)
    return figure


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text))


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
