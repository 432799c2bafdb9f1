"""The label sources by name, their settings, and the stored form of their clips."""

from pathlib import Path

import torch

from tstm.core.types import Clip, Window
from tstm.labels import flow, motion
from tstm.labels.settings import LabelSettings
from tstm.tensors.checkpoint import load_checkpoint, save_checkpoint

FROM_FRAMES = {"motion": motion.label, "flow": flow.label}
"""Sources that label recorded frames. Each has a branch of `LabelSettings` under its name."""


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
