"""What a method asks of a run."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a method asks of a run. No other code asks which method is running."""

    segmenter: bool = False
    """A trained student in front of the encoder."""
    labels: bool = False
    """Stage 1's labelled clips, in `Setup.clips`."""
    second_view: str | None = None
    """With `view.once`: also store each frame after this augmentation, `swap` or `overlay`."""
    rollout: int | None = None
    """On-policy, with an update every this many steps: no random warm-up, no collecting during
    an update, and a replay that keeps only the newest steps."""
