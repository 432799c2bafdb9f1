"""The seam between the replay and TSTM's update: clean, augmented and next views of a batch.

With `view.once` they were made at collection and are only fetched. Otherwise they are made here
from raw frames, as in the paper.
"""

import numpy as np
import torch
from torch import Tensor

from tstm.augment.basic import crop, overlay, shift_offsets
from tstm.augment.settings import SwapSettings
from tstm.augment.swap import swap
from tstm.core.types import Images
from tstm.policy.acting import CPU_WINDOWS, Perception
from tstm.policy.views import Picture
from tstm.rl.learner import Setup
from tstm.rl.replay import Batch, Replay
from tstm.tensors.randomness import Randomness


def augment_frames(
    kind: str,
    windows: Tensor,
    masks: Tensor | None,
    images: Images,
    settings: SwapSettings,
    random: Randomness,
) -> Tensor:
    """Raw windows with another background. A swap cuts along the student's masks, not labels."""
    if kind == "swap" and masks is not None:
        return swap(windows, masks > 0.5, images, settings, random)
    return overlay(windows, images, random)


@torch.no_grad()
def paired_views(
    setup: Setup, replay: Replay, batch: Batch, kind: str, count: int, pad: int
) -> Tensor:
    """[x; x~]: every row's clean view, then the first `count` rows' augmented one.

    Both views of a row share one shift of up to `pad` pixels.
    """
    perception, random = setup.perception, setup.random
    if perception.settings.once:
        views = torch.cat([batch.frames, replay.windows(batch.rows[:count], "second")])
        if not (pad and isinstance(perception.view, Picture)):
            return views
        offsets = shift_offsets(len(batch.frames), pad, random)
        return crop(views, torch.cat([offsets, offsets[:count]]), views.shape[-1])
    size = len(batch.frames)
    views = batch.frames.new_empty(size + count, *perception.shape)
    clean, second = views[:size], views[size:]
    offsets = shift_offsets(size, pad, random)
    step = CPU_WINDOWS if views.is_cpu else size  # each part goes all the way while in cache
    for start in range(0, size, step):
        part = slice(start, start + step)
        frames = crop(batch.frames[part], offsets[part], perception.size)
        clean[part] = perception(frames)
        if start < count:
            frames = frames[: count - start]
            masks = perception.masks(frames, perception.window) if kind == "swap" else None
            frames = augment_frames(kind, frames, masks, setup.images, setup.swap, random)
            second[part] = perception(frames)
    return views


@torch.no_grad()
def plain_views(perception: Perception, replay: Replay, frames: Tensor, rows: np.ndarray) -> Tensor:
    """The views of stored windows as they were collected, without running the segmenter."""
    if perception.settings.once:
        return frames
    if "masks" not in replay.fields:
        return perception(frames)
    packed = replay.fetch("masks", rows)
    masks = _unpack_bits(packed)[..., : perception.size**2].unflatten(2, frames.shape[-2:])
    return perception.view(frames[:, -perception.stack :], masks)


def _unpack_bits(packed: Tensor) -> Tensor:
    if packed.is_cpu:
        return torch.from_numpy(np.unpackbits(packed.numpy(), axis=-1)).float()
    places = torch.arange(7, -1, -1, dtype=torch.uint8, device=packed.device)
    return (packed[..., None] >> places & 1).flatten(-2).float()
