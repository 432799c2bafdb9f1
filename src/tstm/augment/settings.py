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
