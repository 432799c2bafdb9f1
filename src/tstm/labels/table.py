"""The label sources by name, their settings, and the stored form of their clips."""

from pathlib import Path

import torch
from pydantic import Field, field_validator

from tstm.core.errors import UserError, canonical, choose
from tstm.core.settings import Settings
from tstm.core.types import Clip, Window
from tstm.labels import flow, motion
from tstm.labels.davis import DavisSettings
from tstm.labels.flow import FlowSettings
from tstm.labels.motion import MotionSettings
from tstm.tensors.checkpoint import load_checkpoint, save_checkpoint

FROM_FRAMES = {"motion": motion.label, "flow": flow.label}
"""Sources that label recorded frames. Each has a branch of `LabelSettings` under its name."""
SOURCES = ("simulator", *FROM_FRAMES)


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


def with_labels(clips: list[Clip], settings: LabelSettings) -> list[Clip]:
    """Recorded clips with masks from the chosen source. The simulator's are already there."""
    if settings.source not in FROM_FRAMES:
        return clips
    unlabelled = [Clip(clip.frames) for clip in clips]
    return FROM_FRAMES[settings.source](unlabelled, getattr(settings, settings.source))  # type: ignore[operator]


def save_clips(path: Path, clips: list[Clip]) -> None:
    def pack(clip: Clip) -> dict:
        arrays = {"frames": clip.frames, "masks": clip.masks, "void": clip.void}
        tensors = {name: torch.tensor(a.copy()) for name, a in arrays.items() if a is not None}
        return tensors | {"held_out": clip.held_out, "window": isinstance(clip, Window)}

    save_checkpoint(path, {"clips": [pack(clip) for clip in clips]})


def load_clips(path: Path) -> list[Clip]:
    def unpack(held_out: bool | None, window: bool = False, **tensors: torch.Tensor) -> Clip:
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        return (Window if window else Clip)(**arrays, held_out=held_out)

    state = load_checkpoint(path, f"Delete {path.parent} and run again to record it anew.")
    return [unpack(**clip) for clip in state["clips"]]
