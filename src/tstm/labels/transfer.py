"""From a data set of other things to the task: its schedule, and the self-labelling step."""

from collections.abc import Sequence

import numpy as np
import torch

from tstm.augment.basic import crop, shift_offsets, to_channels_first
from tstm.core.console import progress
from tstm.core.seeds import derive_seed
from tstm.core.types import Clip
from tstm.segment.network import SegmenterNetwork
from tstm.segment.windows import LabelledWindows, WindowSet
from tstm.tensors.randomness import Randomness

_WINDOWS_A_PASS = 8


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
