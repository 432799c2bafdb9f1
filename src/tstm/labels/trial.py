"""Refuse labels that could teach a segmenter nothing."""

from collections.abc import Sequence

import numpy as np

from tstm.core.errors import UserError
from tstm.core.types import NEARLY_FULL, Clip


def refuse_unusable(clips: Sequence[Clip], origin: str, fix: str) -> None:
    """`origin` completes "The masks of ...", and `fix` says how to mark the agent there."""
    coverage = np.mean([clip.masks.mean() for clip in clips if clip.masks is not None])
    if coverage > NEARLY_FULL:
        raise UserError(f"The masks of {origin} cover {coverage:.0%} of a frame. {fix}")
