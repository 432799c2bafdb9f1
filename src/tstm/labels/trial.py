"""Refuse labels that would teach a segmenter nothing or the wrong thing, on strong evidence."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tstm.core.errors import UserError
from tstm.core.types import NEARLY_FULL, Clip, Frames, Masks, mask_iou

_FRAMES_OF_A_CLIP = 8
_MOST = 0.8
"""The share of frames that must agree on a fault."""
_INVERTED_COVERAGE, _INVERTED_BORDER = 0.6, 0.75
_TURNS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "upside down": np.flipud,
    "mirrored": np.fliplr,
    "transposed": np.transpose,
    "turned by 180 degrees": np.flip,
    "turned clockwise": np.rot90,
    "turned anticlockwise": lambda mask: np.rot90(mask, -1),
    "transposed and turned by 180 degrees": lambda mask: np.flip(mask.T),
}
"""How a mask may lie wrongly, and what puts it right."""
_SHORTEST_OUTLINE = 24
_ASIDE = np.array([(y, x) for y in (-4, 0, 4) for x in (-4, 0, 4) if y or x])
_BETTER = 1.5
"""A turned outline must have this many times the contrast of the given one."""


@dataclass(frozen=True)
class _Finding:
    """What one frame shows."""

    coverage: float
    inverted: bool
    turns: dict[str, bool]
    """Whether each fits the frame far better. Those that this frame cannot judge are left out."""


def refuse_unusable(clips: Sequence[Clip], origin: str, fix: str) -> None:
    """Judge clips of whole frames together.

    `origin` completes "The masks of ...", and `fix` says how to mark the agent there.
    """
    marked = [
        c.masks if c.void is None else c.masks & ~c.void for c in clips if c.masks is not None
    ]
    if marked and not any(masks.any() for masks in marked):
        raise UserError(f"The masks of {origin} are all empty. {fix}")
    _judge([finding for clip in clips for finding in _examine(clip)], _MOST, origin, fix)


def refuse_unusable_set(clips: Iterable[tuple[str, Clip]], origin: str, fix: str) -> None:
    """Judge named clips together, then each alone, where every frame must agree. Empty is fine."""
    findings = {name: _examine(clip) for name, clip in clips}
    _judge([finding for found in findings.values() for finding in found], _MOST, origin, fix)
    for name, found in findings.items():
        _judge(found, 1, f"{name} in {origin}", fix)


def _judge(findings: list[_Finding], agreement: float, origin: str, fix: str) -> None:
    if not findings:
        return
    coverage = np.mean([finding.coverage for finding in findings])
    faulty = [finding.inverted or finding.coverage > NEARLY_FULL for finding in findings]
    if np.mean(faulty) >= agreement or (agreement < 1 and coverage > NEARLY_FULL):
        state = "nearly full, or inverted" if coverage > NEARLY_FULL else "inverted, it seems"
        raise UserError(
            f"The masks of {origin} are {state}: they cover {coverage:.0%} of a frame, "
            f"and so mark the background. {fix}"
        )
    votes = {name: [f.turns[name] for f in findings if name in f.turns] for name in _TURNS}
    agreed = {n: sum(v) for n, v in votes.items() if sum(v) >= max(3, agreement * len(v))}
    if ways := [name for name, count in agreed.items() if count == max(agreed.values())]:
        raise UserError(
            f"The masks of {origin} do not line up with their frames: "
            f"they are {' or '.join(ways[:2])}. {fix}"
        )


def _examine(clip: Clip) -> list[_Finding]:
    """A few frames from all over the clip."""
    if clip.masks is None:
        return []
    known = np.ones_like(clip.masks) if clip.void is None else ~clip.void
    labelled = np.flatnonzero(known.any((1, 2)))
    count = min(len(labelled), _FRAMES_OF_A_CLIP)
    chosen = labelled[np.linspace(0, len(labelled) - 1, count).astype(int)]
    return [_finding(clip.frames[index], clip.masks[index], known[index]) for index in chosen]


def _finding(frame: Frames, mask: Masks, known: Masks) -> _Finding:
    coverage, border = float(mask[known].mean()), known.copy()
    border[1:-1, 1:-1] = False
    surrounds = border.any() and mask[border].mean() > _INVERTED_BORDER
    inverted = bool(coverage > _INVERTED_COVERAGE and surrounds)
    return _Finding(coverage, inverted, _better_turns(frame, np.where(known, mask, np.nan)))


def _better_turns(frame: Frames, marks: NDArray[Any]) -> dict[str, bool]:
    """Whether each turn brings the outline onto edges of the frame. `marks` is NaN where void."""
    length = np.count_nonzero(_steps(marks) > 0)
    if length < _SHORTEST_OUTLINE:
        return {}
    edges = np.sqrt(_steps(frame.astype(np.float32)).max(-1) + 1)  # so that no strong edge rules
    given, around = _contrast(edges, marks)
    fits = np.quantile(given, 0.15) > _BETTER * around  # it lies on edges all round
    chance = max(1.2, 1 + 5 / length**0.5)  # a short outline fits clutter more easily
    needed = chance * np.clip(given.mean() / around, 1, _BETTER)
    verdicts = {}
    for name, turn in _TURNS.items():
        turned = turn(marks)
        if turned.shape != marks.shape:
            continue
        along, aside = _contrast(edges, turned)
        better = not fits and bool(along.mean() > max(_BETTER * given.mean(), needed * aside))
        if better or mask_iou(turned == 1, marks == 1) < 0.5:
            verdicts[name] = better
    return verdicts


def _contrast(edges: NDArray[Any], marks: NDArray[Any]) -> tuple[NDArray[Any], float]:
    """The frame's contrast at each point of the outline, and its mean a few pixels aside."""
    axes, rows, columns = np.nonzero(_steps(marks) > 0)
    height, width = marks.shape
    aside = edges[axes, (rows + _ASIDE[:, :1]) % height, (columns + _ASIDE[:, 1:]) % width]
    return edges[axes, rows, columns], float(np.median(aside.mean(1)))


def _steps(picture: NDArray[Any]) -> NDArray[Any]:
    """How much each pixel's two neighbours differ, down and across: [2, H, W, ...]."""
    steps = np.zeros((2, *picture.shape), np.float32)
    steps[0, 1:-1] = np.abs(picture[2:] - picture[:-2])
    steps[1, :, 1:-1] = np.abs(picture[:, 2:] - picture[:, :-2])
    return steps
