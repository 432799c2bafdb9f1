"""Where an object's area changes so suddenly that its label may be wrong."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

_FACTOR = 3
_LEAST_SHARE = 0.005
"""Of a frame. Below it, a few pixels make a large factor."""


def jumps(shares: Mapping[int, Mapping[int, float]]) -> list[dict[str, Any]]:
    """From each object's share of each labelled frame, in the order of the frames."""
    return [
        {"object": number, "frames": [before, frame], "shares": [old, new]}
        for number, by_frame in shares.items()
        for (before, old), (frame, new) in pairwise(by_frame.items())
        if max(old, new) >= max(_FACTOR * min(old, new), _LEAST_SHARE)
    ]
