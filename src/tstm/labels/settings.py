"""Settings of the label sources."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, create_model, field_validator

from tstm.core.errors import UserError
from tstm.core.names import canonical, choose
from tstm.core.settings import Settings
from tstm.labels.source import LabelSource
from tstm.labels.sources import SOURCES
from tstm.segment.settings import SegmenterSettings

DATA_SET = "davis"
"""The source that reads a folder. The others are named."""
NAMES = [name for name in SOURCES if name != DATA_SET]


class SharedLabelSettings(Settings):
    source: str = "simulator"
    """simulator, motion, flow, or a folder in DAVIS layout. Also --labels. If it is not given and
    the environment has no masks: motion."""
    episodes: int = Field(50, ge=1, le=100_000)
    """Episodes of random actions to label."""
    episode_steps: int | None = Field(None, ge=1)
    """Agent steps to take of each; none: all."""
    hold: int = Field(1, ge=1, le=1000)
    """Agent steps for which each random action is held."""

    @field_validator("source")
    @classmethod
    def _name_or_folder(cls, source: str) -> str:
        if canonical(source) in NAMES:
            return canonical(source)
        if Path(source).expanduser().exists() or "/" in source:
            return str(Path(source).expanduser().resolve())
        try:
            return choose(source, NAMES, "label source")
        except UserError as error:
            raise UserError(f"{error} Or give a folder in DAVIS layout.") from None

    @property
    def folder(self) -> Path | None:
        """The user's mask data set, if that is the source."""
        return None if self.source in NAMES else Path(self.source)

    @property
    def branch(self) -> str:
        return DATA_SET if self.folder else self.source

    @property
    def chosen(self) -> LabelSource:
        return SOURCES[self.branch](self, getattr(self, self.branch, None))


if TYPE_CHECKING:
    LabelSettings = SharedLabelSettings
else:  # each source with settings of its own has a branch under its name
    _branches: dict[str, Any] = {
        name: (source.Settings, source.Settings())
        for name, source in SOURCES.items()
        if source.Settings.model_fields
    }
    LabelSettings = create_model(
        "LabelSettings", __base__=SharedLabelSettings, __module__=__name__, **_branches
    )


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
