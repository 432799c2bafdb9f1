"""The page's pictures: learning curves across seeds, and a look at the masks."""

import base64
import io
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tstm.report.groups import Group, by_task
from tstm.report.results import Curve

POINTS = 50
LINES_IN_A_FIGURE = 20
MOST_PREVIEWS = 24


@dataclass(frozen=True)
class Picture:
    caption: str
    addresses: list[str]
    """Data URLs, so that the page stands alone."""
    anchor: str = ""


def mean_curve(curves: list[Curve]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Steps, and the mean and standard deviation across the seeds that have reached each.

    A seed's value is its mean return over one of at most `POINTS` equal spans of steps.
    """
    last = max(max(step for step, _ in curve) for curve in curves) or 1
    count = min(POINTS, max(map(len, curves)))
    values = np.full((len(curves), count), np.nan)
    for row, curve in zip(values, curves, strict=True):
        steps, returns = np.array(curve).T
        spans = (np.ceil((steps / last * count).round(9)).astype(int) - 1).clip(0)
        hits = np.bincount(spans, minlength=count)
        np.divide(np.bincount(spans, returns, count), hits, out=row, where=hits > 0)
    known = np.ma.masked_invalid(values)
    seen = known.count(0) > 0
    spread = known.std(0, ddof=1).filled(0)
    return (np.arange(1, count + 1) * last / count)[seen], known.mean(0).data[seen], spread[seen]


def curve_pictures(groups: list[Group]) -> Iterator[Picture]:
    labels = list(dict.fromkeys(group.label for group in groups))
    for task, own in by_task(groups).items():
        drawn = [group for group in own if any(run.curves for run in group.runs)]
        for start in range(0, len(drawn), LINES_IN_A_FIGURE):
            some = drawn[start : start + LINES_IN_A_FIGURE]
            # A row keeps its colour from task to task, while there are colours enough.
            order = labels if len(labels) <= LINES_IN_A_FIGURE else [g.label for g in some]
            yield Picture(task, [_data_url("svg+xml", _draw(some, order))])


def mask_pictures(groups: list[Group]) -> Iterator[Picture]:
    """For the first seed of a group that has masks. Tasks take turns until the page is full."""
    turns = chain.from_iterable(zip_longest(*map(_previews, by_task(groups).values())))
    for _, picture in zip(range(MOST_PREVIEWS), filter(None, turns), strict=False):
        yield picture


def _previews(groups: list[Group]) -> Iterator[Picture]:
    for group in groups:
        for run in group.runs:
            if sheet := _still(run.path / "mask_check" / "masks.png"):
                stills = [sheet, *filter(None, [_still(run.path / "preview.gif")])]
                caption = f"{group.label} on {group.task}, seed {run.seed}"
                yield Picture(caption, stills, group.anchor)
                break


def _still(path: Path) -> str | None:
    """A picture, or the middle of an animation; None if it is missing or damaged."""
    content = io.BytesIO()
    try:
        with Image.open(path) as image:
            image.seek(min(getattr(image, "n_frames", 1) // 2, 20))
            still = image.convert("RGB")
    except (OSError, EOFError):
        return None
    still.thumbnail((700, 300))
    still.save(content, "jpeg", quality=90, subsampling=0)
    return _data_url("jpeg", content.getvalue())


def _draw(groups: list[Group], order: list[str]) -> bytes:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    found = (scene for group in groups for run in group.runs for scene in run.curves)
    scenes = sorted(dict.fromkeys(found), key=bool)
    columns = min(len(scenes), 3)
    rows = math.ceil(len(scenes) / columns)
    content, handles = io.BytesIO(), {}
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "tstm", "text.parse_math": False}
    with rc_context(style | {"text.usetex": False, "font.size": 9}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text
        figure = Figure(figsize=(7.5, 4) if len(scenes) == 1 else (1.6 + 3 * columns, 3 * rows))
        figure.subplots_adjust(hspace=0.4, wspace=0.25)
        for number, scene in enumerate(scenes, 1):
            axes = figure.add_subplot(rows, columns, number)
            for group in groups:
                if curves := [run.curves[scene] for run in group.runs if scene in run.curves]:
                    steps, mean, spread = mean_curve(curves)
                    dashed, colour = divmod(order.index(group.label), 10)
                    shape = ("." if len(steps) < 10 else "") + ("--" if dashed else "-")
                    (handles[group.label],) = axes.plot(steps, mean, shape, color=f"C{colour}")
                    band = mean - spread, mean + spread
                    axes.fill_between(steps, *band, color=f"C{colour}", alpha=0.15, linewidth=0)
            title = f"evaluation in {scene}" if scene else "training episodes, exploring"
            axes.set(title=title, xlabel="agent steps", ylabel="return", xlim=(0, None))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.spines[["top", "right"]].set_visible(False)
        names = ["".join(filter(str.isprintable, label)) for label in handles]
        lines, corner = list(handles.values()), (0.91, 0.9)
        figure.legend(lines, names, loc="upper left", bbox_to_anchor=corner, frameon=False)
        figure.savefig(content, format="svg", bbox_inches="tight", metadata={"Date": None})
    return content.getvalue()


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
