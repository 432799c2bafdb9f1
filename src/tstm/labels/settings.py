"""Settings of the label sources."""

from pathlib import Path

from pydantic import Field, field_validator

from tstm.core.errors import UserError
from tstm.core.names import canonical, choose
from tstm.core.settings import Settings
from tstm.segment.settings import SegmenterSettings

SOURCES = ("simulator", "motion", "flow")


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


class DavisSettings(Settings):
    """How a mask data set becomes training windows."""

    crop: bool = True
    """Cut a square around the objects; off: scale the whole frame, as `tstm mask` does."""
    margin: float = Field(0.15, ge=0, le=100)
    """Space on each side of the objects in a crop, as a share of their extent."""
    max_megabytes: int = Field(1100, ge=1)
    """Memory for the windows. A set that needs more is thinned evenly; DAVIS 2017 fits."""


class LabelSettings(Settings):
    source: str = "simulator"
    """simulator, motion, flow, or a folder in DAVIS layout. Also --labels. If it is not given and
    the environment has no masks: motion."""
    episodes: int = Field(50, ge=1, le=100_000)
    """Episodes of random actions to label."""
    episode_steps: int | None = Field(None, ge=1)
    """Agent steps to take of each; none: all."""
    hold: int = Field(1, ge=1, le=1000)
    """Agent steps for which each random action is held."""
    motion: MotionSettings = MotionSettings()
    flow: FlowSettings = FlowSettings()
    davis: DavisSettings = DavisSettings()

    @field_validator("source")
    @classmethod
    def _name_or_folder(cls, source: str) -> str:
        if canonical(source) in SOURCES:
            return canonical(source)
        if Path(source).expanduser().exists() or "/" in source:
            return str(Path(source).expanduser().resolve())
        try:
            return choose(source, SOURCES, "label source")
        except UserError as error:
            raise UserError(f"{error} Or give a folder in DAVIS layout.") from None

    @property
    def folder(self) -> Path | None:
        """The user's mask data set, if that is the source."""
        return None if self.source in SOURCES else Path(self.source)


class TransferSettings(Settings):
    """With --labels DIR, these replace the settings of teacher and student."""

    epochs: int | None = Field(None, ge=1, le=100_000)
    """Epochs of teacher and student with --labels DIR; none: their own."""
    batch: int | None = Field(None, ge=1, le=8192)
    """Their batch with --labels DIR; none: their own."""
    augment: bool = True
    """Off: no overlay or swap for them with --labels DIR."""

    def applied(self, settings: SegmenterSettings) -> SegmenterSettings:
        schedule = self.model_dump(include={"epochs", "batch"}, exclude_none=True)
        return settings.model_copy(
            update={
                "teacher": settings.teacher.model_copy(update=schedule),
                "student": settings.student.model_copy(update=schedule),
                "augment": settings.augment if self.augment else "none",
            }
        )


class SelfLabelSettings(Settings):
    enabled: bool = False
    """With --labels DIR: the teacher labels the task's own frames, for a new student."""
    threshold: float = Field(0.01, gt=0, lt=1)
    """The teacher's probability from which a pixel is the agent's."""
    bce_weight: float = Field(0.3, ge=0, le=1)
    """The new student's share of cross-entropy beside Dice."""
    positive_weight: float = Field(5.0, gt=0, le=1000)
    """Weight of foreground pixels in that cross-entropy."""
    validation_share: float = Field(0.1, gt=0, lt=1)
    """Share of the episodes that is held out."""
    augment: bool = True
    """Off: no overlay or swap for the new student."""
    shift: int = Field(0, ge=0, le=32)
    """Move its frames and labels together by up to this many pixels."""

    def applied(self, settings: SegmenterSettings) -> SegmenterSettings:
        own = self.model_dump(include={"bce_weight", "positive_weight", "validation_share"})
        augment = settings.augment if self.augment else "none"
        return settings.model_copy(update=own | {"augment": augment})
