"""What labels from motion and from flow share: pixels vote for their colour being the agent's."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from tstm.core.errors import UserError
from tstm.core.types import Clip, Frames, Masks

Colours = NDArray[np.uint16]
_COLOURS = 16**3
_HUES, _SATURATED = 8, 40
"""In OpenCV's units: of 180 hues, and of 255."""


def colours_of(frames: Frames) -> Colours:
    """A number for each pixel's colour, at 16 levels a channel."""
    red, green, blue = np.moveaxis(frames >> 4, -1, 0).astype(np.uint16)
    return red << 8 | green << 4 | blue


def same_hue(frame: Frames, other: Frames) -> Masks:
    """Where one is at most darker or lighter than the other, as in a shadow. Grey has no hue."""
    first, second = (cv2.cvtColor(picture, cv2.COLOR_RGB2HSV) for picture in (frame, other))
    apart = cv2.absdiff(first[..., 0], second[..., 0])
    coloured = np.minimum(first[..., 1], second[..., 1]) >= _SATURATED
    return coloured & (np.minimum(apart, 180 - apart) <= _HUES)


def vote_share(colours: Colours, votes: Masks, voters: Masks | None = None) -> NDArray[np.float64]:
    """For each colour, the share of its pixels (among `voters`) that vote; a half if unseen."""
    seen = colours.ravel() if voters is None else colours[voters]
    in_favour = colours[votes if voters is None else votes & voters]
    return (np.bincount(in_favour, minlength=_COLOURS) + 0.5) / (
        np.bincount(seen, minlength=_COLOURS) + 1
    )


def spread(clips: Sequence[Clip], count: int) -> list[tuple[int, int]]:
    """Clip and frame numbers of at most `count` frames, evenly spaced over all clips."""
    places = [(i, t) for i, clip in enumerate(clips) for t in range(len(clip.frames))]
    if len(places) < 2:
        raise UserError("Labels from motion need at least two frames. Collect more.")
    if len({clip.frames.shape[1:] for clip in clips}) > 1:
        raise UserError("Labels from motion need clips of one size. Resize them.")
    return [places[i] for i in np.linspace(0, len(places) - 1, min(count, len(places)), dtype=int)]
