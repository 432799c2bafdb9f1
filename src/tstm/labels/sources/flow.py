"""Labels from optical flow: the agent is what moves against the camera's own motion."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tstm.core.console import progress
from tstm.core.settings import Settings
from tstm.core.types import Clip, Frames, Masks
from tstm.labels.source import LabelSource
from tstm.labels.votes import colours_of, same_hue, spread, vote_share

_FLOW_SIDE = 252
"""Small frames are enlarged to this, since limbs are thinner than the flow's window."""
_GRID = 24
_SAME_VIEW, _NOISE = 0.75, 4
"""The camera is still if two frames agree on this share of their pixels, within this level."""


class FlowSettings(Settings):
    """Labels from optical flow, which allows a moving camera."""

    pairs: int = Field(400, ge=2)
    """Frames whose flow is measured to learn the agent's colours."""
    speed: float = Field(1.0, gt=0)
    """A pixel votes for its colour if it moves this many pixels more than the camera explains."""
    threshold: int = Field(40, ge=0, le=254)
    """It must also differ this much (of 255) from the other frame after aligning the two."""
    share: float = Field(0.2, gt=0, lt=1)
    """A colour is the agent's if this share of its pixels votes."""
    plain: bool = False
    """For comparison: label every pixel whose flow exceeds the speed, with no votes. Slow."""


def label(clips: Sequence[Clip], settings: FlowSettings) -> list[Clip]:
    """The clips with masks made from their frames."""
    places = spread(clips, settings.pairs)
    if settings.plain:
        return _plain(clips, settings.speed)
    votes, shades = [], []
    with progress("optical flow", len(places), "pairs") as bar:
        for number, (i, t) in enumerate(places):
            frame = clips[i].frames[t]
            j, u = places[(number + len(places) // 2) % len(places)]
            other = clips[j].frames[u]
            change = cv2.absdiff(frame, other).max(-1)
            if number % 2 and j != i and (change <= _NOISE).mean() >= _SAME_VIEW:
                # Before a still camera, a goal jumps between episodes, which no flow can follow.
                moved = change > settings.threshold
            else:
                moved, other = _moving(frame, _neighbour(clips[i], t), settings)
            votes.append(moved)
            shades.append(same_hue(frame, other))
            bar.update()
    colours = colours_of(np.stack([clips[i].frames[t] for i, t in places]))
    # A mere change of shade has half a vote: it is a shadow's, or an agent's of the scene's hue.
    cast = np.stack(votes)
    shares = vote_share(colours, cast) + vote_share(colours, cast & ~np.stack(shades))
    own = shares / 2 > settings.share
    return [replace(clip, masks=own[colours_of(clip.frames)], void=None) for clip in clips]


def _plain(clips: Sequence[Clip], speed: float) -> list[Clip]:
    labelled = []
    with progress("optical flow", sum(len(clip.frames) for clip in clips), "pairs") as bar:
        for clip in clips:
            masks = np.empty(clip.frames.shape[:3], bool)
            for t, frame in enumerate(clip.frames):
                masks[t] = np.linalg.norm(_flow(frame, _neighbour(clip, t)), axis=-1) > speed
                bar.update()
            labelled.append(replace(clip, masks=masks, void=None))
    return labelled


def _neighbour(clip: Clip, t: int) -> Frames:
    return clip.frames[t + 1 if t + 1 < len(clip.frames) else t - 1]


def _flow(frame: Frames, other: Frames) -> NDArray[np.float32]:
    """Where each pixel of `frame` goes in `other`, as (x, y) in the frames' own pixels."""
    height, width = frame.shape[:2]
    scale = max(1, round(_FLOW_SIDE / max(height, width)))
    first, second = (
        cv2.resize(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), None, fx=scale, fy=scale)
        for picture in (frame, other)
    )
    flow = np.zeros((*first.shape, 2), np.float32)
    cv2.calcOpticalFlowFarneback(first, second, flow, 0.5, 3, 15, 2, 5, 1.2, 0)
    small = cv2.resize(flow, (width, height), interpolation=cv2.INTER_AREA)
    return (small / scale).astype(np.float32)


def _moving(frame: Frames, other: Frames, settings: FlowSettings) -> tuple[Masks, Frames]:
    """The pixels that still move, and still differ, once the camera's motion is undone; and
    `other` with it undone."""
    height, width = frame.shape[:2]
    pixels = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
    moved = pixels + _flow(frame, other)
    grid = np.s_[:: max(1, height // _GRID), :: max(1, width // _GRID)]
    camera, _ = cv2.findHomography(
        pixels[grid].reshape(-1, 2), moved[grid].reshape(-1, 2), cv2.RANSAC, settings.speed / 2
    )
    expected = pixels if camera is None else cv2.perspectiveTransform(pixels, camera)
    aligned = cv2.remap(
        other, expected[..., 0], expected[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
    )
    differs = cv2.absdiff(frame, aligned).max(-1) > settings.threshold
    in_view = ((expected > -0.5) & (expected < (width - 0.5, height - 0.5))).all(-1)
    moves = np.linalg.norm(moved - expected, axis=-1) > settings.speed
    return moves & differs & in_view, aligned.astype(np.uint8, copy=False)


class Source(LabelSource):
    Settings = FlowSettings

    def label(self, clips: list[Clip]) -> list[Clip]:
        return label([Clip(clip.frames) for clip in clips], self.settings)
