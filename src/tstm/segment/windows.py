"""Labelled clips as a data set of windows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tstm.augment.basic import to_channels_first
from tstm.core.errors import UserError
from tstm.core.types import Clip, Window


class LabelledWindows(NamedTuple):
    frames: Tensor
    """Float [B, k, 3, H, W] in 0..255."""
    labels: Tensor
    """Float [B, k, H, W]."""
    known: Tensor | None
    """0 on pixels without a label; None if every pixel has one."""
    parts: Tensor | None = None
    """The labels' part numbers, uint8 [B, k, H, W]."""

    def newest(self, frames: int) -> "LabelledWindows":
        cut = {name: part[:, -frames:] for name, part in self._asdict().items() if part is not None}
        return self._replace(**cut)


class WindowSet:
    """A window ends at each frame of a clip, but only at the last of a `Window`.

    Before a clip's start, its first frame repeats.
    """

    def __init__(self, clips: Sequence[Clip], window: int) -> None:
        masks = [clip.masks for clip in clips if clip.masks is not None]
        if len(masks) < len(clips):
            raise UserError("A clip has no masks. Give every clip masks, or use --labels motion.")
        self.frames = np.concatenate([clip.frames for clip in clips])
        self.masks = np.concatenate(masks)
        parts = [clip.parts for clip in clips if clip.parts is not None]
        self.parts = np.concatenate(parts) if len(parts) == len(clips) else None
        self.void = None
        if any(clip.void is not None for clip in clips):
            pairs = zip(clips, masks, strict=True)
            self.void = np.concatenate([m & False if c.void is None else c.void for c, m in pairs])
        lengths = [len(clip.frames) for clip in clips]
        starts = np.repeat(np.cumsum([0, *lengths[:-1]]), lengths)
        ends = np.arange(len(self.frames))
        windows = np.maximum(ends[:, None] + np.arange(1 - window, 1), starts[:, None])
        kept = np.repeat([not isinstance(clip, Window) for clip in clips], lengths)
        kept[np.cumsum(lengths) - 1] = True
        self.windows = windows[kept]

    def __len__(self) -> int:
        return len(self.windows)

    def batch(
        self, numbers: np.ndarray, device: torch.device, still: np.ndarray | None = None
    ) -> LabelledWindows:
        """Where `still` is true, a window repeats its newest frame."""
        rows = self.windows[numbers]
        if still is not None:
            rows = np.where(still[:, None], rows[:, -1:], rows)
        frames = to_channels_first(torch.from_numpy(self.frames[rows]).to(device))
        labels = torch.from_numpy(self.masks[rows]).to(device).float()
        known = None if self.void is None else torch.from_numpy(~self.void[rows]).to(device).float()
        parts = None if self.parts is None else torch.from_numpy(self.parts[rows]).to(device)
        return LabelledWindows(frames, labels, known, parts)


def split_clips(clips: Sequence[Clip], share: float, seed: int) -> tuple[list[Clip], list[Clip]]:
    """Training and validation clips. Whole clips are held out, so no frame is on both sides."""
    held = [bool(clip.held_out) for clip in clips]
    if len(clips) == 1:  # hold out its end
        (clip,) = clips
        cut = len(clip.frames) - max(1, round(share * len(clip.frames)))
        if cut < 1:
            raise UserError("One labelled frame is too little to train on. Label at least two.")
        return [part_of(clip, slice(cut))], [part_of(clip, slice(cut, None))]
    if all(held) or not any(held):
        count = min(max(1, round(share * len(clips))), len(clips) - 1)
        held = list(np.random.default_rng(seed).permutation(len(clips)) < count)
    pairs = list(zip(clips, held, strict=True))
    return [clip for clip, out in pairs if not out], [clip for clip, out in pairs if out]


def part_of(clip: Clip, frames: slice) -> Clip:
    arrays = {name: getattr(clip, name) for name in ("frames", "masks", "void", "parts")}
    return Clip(**{name: array[frames] for name, array in arrays.items() if array is not None})
