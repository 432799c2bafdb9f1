"""From a data set of other things to the task: its schedule, and the self-labelling step."""

from collections.abc import Sequence

import numpy as np
import torch
from pydantic import Field

from tstm.core.console import progress
from tstm.core.seeds import derive_seed
from tstm.core.settings import Settings
from tstm.core.types import Clip
from tstm.segment.network import SegmenterNetwork
from tstm.segment.settings import SegmenterSettings
from tstm.segment.windows import LabelledWindows, WindowSet
from tstm.tensors.augment import crop, shift_offsets, to_channels_first
from tstm.tensors.randomness import Randomness

_WINDOWS_A_PASS = 8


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


@torch.no_grad()
def label(clips: Sequence[Clip], teacher: SegmenterNetwork, threshold: float) -> list[Clip]:
    """The clips with the teacher's masks. Each frame is read as the newest of its window."""
    device, labelled = next(teacher.parameters()).device, []
    with progress("self-labelling", len(clips), "episodes") as bar:
        for clip in clips:
            ends = np.arange(len(clip.frames))[:, None]
            windows = torch.from_numpy(np.maximum(ends + np.arange(1 - teacher.window, 1), 0))
            frames = torch.tensor(clip.frames, device=device)
            logits = [
                teacher(to_channels_first(frames[rows]), newest=1)[:, 0]
                for rows in windows.split(_WINDOWS_A_PASS)
            ]
            masks = torch.cat(logits).sigmoid() >= threshold
            labelled.append(Clip(clip.frames, masks.cpu().numpy()))
            bar.update()
    return labelled


class ShiftedWindows(WindowSet):
    """Moves each window's frames and labels together. A batch's numbers decide its offsets."""

    def __init__(self, clips: Sequence[Clip], window: int, pad: int, seed: int) -> None:
        super().__init__(clips, window)
        self.pad, self.seed = pad, seed

    def batch(
        self, numbers: np.ndarray, device: torch.device, still: np.ndarray | None = None
    ) -> LabelledWindows:
        batch = super().batch(numbers, device, still)
        random = Randomness(derive_seed(self.seed, *numbers.tolist()), device)
        offsets, side = shift_offsets(len(numbers), self.pad, random), batch.frames.shape[-1]
        labels = crop(batch.labels[:, :, None], offsets, side)[:, :, 0]
        return batch._replace(frames=crop(batch.frames, offsets, side), labels=labels)
