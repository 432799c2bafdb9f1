"""The stored form of labelled clips."""

from pathlib import Path

import torch

from tstm.core.types import Clip, Window
from tstm.tensors.checkpoint import load_checkpoint, save_checkpoint


def save_clips(path: Path, clips: list[Clip]) -> None:
    def pack(clip: Clip) -> dict:
        arrays = {name: getattr(clip, name) for name in ("frames", "masks", "void", "parts")}
        tensors = {name: torch.tensor(a.copy()) for name, a in arrays.items() if a is not None}
        return tensors | {"held_out": clip.held_out, "window": isinstance(clip, Window)}

    save_checkpoint(path, {"clips": [pack(clip) for clip in clips]})


def load_clips(path: Path) -> list[Clip]:
    def unpack(held_out: bool | None, window: bool = False, **tensors: torch.Tensor) -> Clip:
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        return (Window if window else Clip)(**arrays, held_out=held_out)

    state = load_checkpoint(path, f"Delete {path.parent} and run again to record it anew.")
    return [unpack(**clip) for clip in state["clips"]]
