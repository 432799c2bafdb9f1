"""Labels from frames alone: the agent is what differs from the scene's usual look."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tstm.core.settings import Settings
from tstm.core.types import Clip, Frames, Masks
from tstm.labels.source import LabelSource
from tstm.labels.votes import colours_of, same_hue, spread, vote_share

_SAMPLE_PIXELS = 2000 * 84 * 84
_GAP = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))


class MotionSettings(Settings):
    """Labels from motion, for a scene with a fixed look and a camera that is still or tracks."""

    threshold: int = Field(60, ge=1, le=254)
    """A pixel that differs this much from the median frame (of 255) votes for its colour."""
    share: float = Field(0.3, gt=0, lt=1)
    """A colour is the agent's everywhere if this share of its pixels votes."""
    faint_threshold: int = Field(8, ge=1, le=254)
    """The smallest difference from the median frame that counts as a change."""
    faint_share: float = Field(0.1, gt=0, le=1)
    """A colour is the agent's where it is a change if this share of its changes votes. 1: never."""


def label(clips: Sequence[Clip], settings: MotionSettings) -> list[Clip]:
    """The clips with masks made from their frames.

    The median is over all episodes, so a goal that moves only between them is found too.
    """
    places = spread(clips, max(50, _SAMPLE_PIXELS // _pixels(clips)))
    sample = np.stack([clips[i].frames[t] for i, t in places])
    background = np.median(sample, axis=0).astype(np.uint8)
    change = np.stack([_change(frame, background) for frame in sample])
    colours, votes = colours_of(sample), change > settings.threshold

    # Colours that only the agent has. They recover parts at rest and reject reflections.
    own = vote_share(colours, votes) > settings.share
    # Colours that agent and scene both have, as a white arm and a white table do. Unlike a
    # shadow's, they often stand out in another hue, or none, where the background is known.
    known = (np.median(change, axis=0) <= settings.faint_threshold / 2) & ~own[
        colours_of(background)
    ]
    changed = known & (change > settings.faint_threshold)
    votes &= ~np.stack([same_hue(frame, background) for frame in sample])
    shared = vote_share(colours, votes, changed) > settings.faint_share
    shared &= np.bincount(colours[changed & votes], minlength=len(shared)) > 0
    # Elsewhere changes tell nothing, as on a floor that slides past, unless the agent lives there.
    telling = known | (own | shared)[colours_of(background)]

    def mask(frame: Frames) -> Masks:
        colour = colours_of(frame)
        plausible = shared[colour] & telling
        found = own[colour] | plausible & (_change(frame, background) > settings.faint_threshold)
        bridged = cv2.morphologyEx(found.view(np.uint8), cv2.MORPH_CLOSE, _GAP)
        return found | plausible & (bridged > 0)

    return [
        replace(clip, masks=np.stack([mask(frame) for frame in clip.frames]), void=None)
        for clip in clips
    ]


def _pixels(clips: Sequence[Clip]) -> int:
    return max((clip.frames[0, ..., 0].size for clip in clips), default=1)


def _change(frame: Frames, background: Frames) -> NDArray[np.uint8]:
    """The largest difference in any channel."""
    red, green, blue = cv2.split(cv2.absdiff(frame, background))
    return np.maximum(np.maximum(red, green), blue).astype(np.uint8)


class Source(LabelSource):
    Settings = MotionSettings

    def label(self, clips: list[Clip]) -> list[Clip]:
        return label([Clip(clip.frames) for clip in clips], self.settings)
