"""Settings of the augmentations."""

from pydantic import Field

from tstm.core.settings import Settings


class SwapSettings(Settings):
    jitter: float = Field(0.08, ge=0, le=2)
    """Spread of the log gain of each of the agent's colour channels."""
    strong_jitter: float = Field(0.4, ge=0, le=2)
    """Spread of the log gain in the windows that are recoloured strongly."""
    strong_share: float = Field(0.3, ge=0, le=1)
    """Share of windows whose agent is recoloured strongly."""
    fringe: float = Field(0.5, ge=0, le=1)
    """Greatest weight of a random colour that bleeds into the agent's edge."""
    camouflage: float = Field(0.4, ge=0, le=1)
    """Share of backgrounds that are pulled toward the agent's own colour."""
    keep: float = Field(0.3, ge=0, le=1)
    """Share of windows that keep part or all of their own background, recoloured."""
    speed: float = Field(0.03, ge=0, le=0.2)
    """Typical greatest motion of the background, in half frames a step."""


class MoveSettings(Settings):
    share: float = Field(0.0, ge=0, le=1)
    """Share of windows that are seen through a random homography, as by a camera that has moved."""
    roll: float = Field(15.0, ge=0, le=180)
    """Greatest turn of the picture, in degrees."""
    zoom: float = Field(1.3, ge=1, le=8)
    """Greatest factor by which it grows or shrinks."""
    stretch: float = Field(1.15, ge=1, le=4)
    """Greatest factor between its growth in two directions."""
    shift: float = Field(0.1, ge=0, le=1)
    """Greatest move, as a share of the longer side."""
    tilt: float = Field(0.1, ge=0, le=0.45)
    """Greatest change of scale from the centre to the edge, by perspective."""


class WarpSettings(MoveSettings):
    drift: float = Field(0.0, ge=0, le=0.2)
    """Greatest change from one frame of a window to the next, as a share of these ranges."""
    crop: int | None = Field(None, ge=16, multiple_of=4)
    """Train on squares of this side, most of them on an object; none: on whole frames."""
