"""What the replay keeps of each moment, and how views are read back from that.

The paper stores raw frames and segments them in every update. `quick` stores each frame's view,
and its second view, as they were made at collection.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tstm.augment.basic import crop, overlay, shift_offsets, to_channels_first
from tstm.augment.settings import SwapSettings, WarpSettings
from tstm.augment.swap import swap
from tstm.augment.warp import warp
from tstm.core.errors import UserError
from tstm.core.types import Frames, Images, camera_axis
from tstm.kernels.swap import compose
from tstm.policy.acting import CPU_WINDOWS, Perception
from tstm.policy.views import Picture
from tstm.tensors.randomness import Randomness

if TYPE_CHECKING:
    from tstm.rl.replay import Replay

SECOND_VIEW_FRAMES = 25
"""Consecutive frames whose stored second views share one background."""

Layout = dict[str, tuple[tuple[int, ...], np.dtype]]
"""The shape and type of each field of a row."""
Rows = dict[str, np.ndarray]


class Moment(NamedTuple):
    """A window as the policy saw it."""

    frame: Frames
    views: Tensor
    masks: Tensor | None


class Pairs(NamedTuple):
    """Asks for [x; x~]: every row's clean view, then the first `count` rows' second one."""

    count: int  # type: ignore[assignment]
    shift: int
    """Both views of a row share one shift of up to so many pixels."""


@dataclass(frozen=True)
class Feed:
    perception: Perception
    second_view: str | None
    """`swap` or `overlay`, for a method that reads pairs."""
    images: Images
    swap: SwapSettings

    @property
    def layout(self) -> Layout:
        raise NotImplementedError

    @property
    def depth(self) -> int:
        """Rows in a window."""
        raise NotImplementedError

    def write(self, moments: list[Moment], random: Randomness, camera: int) -> Rows:
        """The fields of `layout` for consecutive moments of one episode.

        `camera` is that episode's seed for a warp, which must not jump between its moments.
        """
        raise NotImplementedError

    def views(self, replay: "Replay", rows: np.ndarray) -> Tensor:
        """As the encoder read them when acting."""
        raise NotImplementedError

    def pairs(
        self, replay: "Replay", rows: np.ndarray, wanted: Pairs, random: Randomness
    ) -> Tensor:
        raise NotImplementedError

    def check(self, steps_a_round: int) -> None:
        """Refuse a way of collecting that it cannot serve."""

    @property
    def _cameras(self) -> tuple[int, ...]:
        return camera_axis(self.perception.cameras)

    def _augmented(
        self, windows: Tensor, masks: Tensor | None, random: Randomness, camera: Randomness
    ) -> Tensor:
        """With another background. A swap cuts along the student's masks, not along labels.

        `camera` draws the warp.
        """
        if (moves := self.perception.settings.warp).share:
            marks = torch.ones_like(windows[:, :, 0]) if masks is None else masks
            windows, (marks,) = warp(windows, [marks], WarpSettings(**dict(moves)), camera)
            masks = None if masks is None else marks
        if self.second_view == "swap" and masks is not None:
            return swap(windows, masks > 0.5, self.images, self.swap, random, compose)
        return overlay(windows, self.images, random)


class RawFeed(Feed):
    """Frames, with each window's hard masks as bits, which spare the segmenter a pass."""

    @property
    def layout(self) -> Layout:
        perception, byte = self.perception, np.dtype(np.uint8)
        layout: Layout = {"frames": ((*self._cameras, 3, perception.size, perception.size), byte)}
        if perception.masked and perception.settings.softness == 0 and not perception.parts:
            layout["masks"] = (perception.shape[0], -(-(perception.size**2) // 8)), byte
        return layout

    @property
    def depth(self) -> int:
        return self.perception.window

    def write(self, moments: list[Moment], random: Randomness, camera: int) -> Rows:
        rows = {"frames": np.stack([np.moveaxis(moment.frame, -1, -3) for moment in moments])}
        if "masks" in self.layout:
            masks = torch.stack([m.masks for m in moments if m.masks is not None])
            rows["masks"] = np.packbits(masks.flatten(2).bool().cpu().numpy(), axis=2)
        return rows

    @torch.no_grad()
    def views(self, replay: "Replay", rows: np.ndarray) -> Tensor:
        perception = self.perception
        frames = perception.apart(replay.windows(rows))
        if "masks" not in replay.fields:
            return perception.together(perception(frames))
        masks = _unpack_bits(replay.fetch("masks", rows))[..., : perception.size**2]
        masks = masks.reshape(-1, perception.stack, *frames.shape[-2:])
        return perception.together(perception.view(frames[:, -perception.stack :], masks))

    @torch.no_grad()
    def pairs(
        self, replay: "Replay", rows: np.ndarray, wanted: Pairs, random: Randomness
    ) -> Tensor:
        perception = self.perception
        windows = perception.apart(replay.windows(rows))
        size, count = len(windows), wanted.count * perception.cameras
        views = windows.new_empty(size + count, perception.stack, *perception.view.shape)
        clean, second = views[:size], views[size:]
        offsets = shift_offsets(size, wanted.shift, random)
        step = CPU_WINDOWS if views.is_cpu else size  # each part goes all the way while in cache
        for start in range(0, size, step):
            part = slice(start, start + step)
            frames = crop(windows[part], offsets[part], perception.size)
            clean[part] = perception(frames)
            if start < count:
                frames, swaps = frames[: count - start], self.second_view == "swap"
                masks = perception.masks(frames, perception.window) if swaps else None
                second[part] = perception(self._augmented(frames, masks, random, random))
        return perception.together(views)


class StoredFeed(Feed):
    @property
    def layout(self) -> Layout:
        shape = (*self._cameras, *self.perception.view.shape)
        view = shape, torch.zeros(0, dtype=self.perception.view.stored_as).numpy().dtype
        return {"frames": view} | ({"second": view} if self.second_view else {})

    @property
    def depth(self) -> int:
        return self.perception.stack

    def write(self, moments: list[Moment], random: Randomness, camera: int) -> Rows:
        newest = [self.perception.newest(moment.views) for moment in moments]
        rows = {"frames": self._stored(torch.stack(newest))}
        if self.second_view:
            parts = np.array_split(np.arange(len(moments)), -(-len(moments) // SECOND_VIEW_FRAMES))
            seconds = [self._second([moments[i] for i in part], random, camera) for part in parts]
            rows["second"] = self._stored(torch.cat(seconds))
        return rows

    def views(self, replay: "Replay", rows: np.ndarray) -> Tensor:
        return self._stacked(replay.windows(rows))

    def pairs(
        self, replay: "Replay", rows: np.ndarray, wanted: Pairs, random: Randomness
    ) -> Tensor:
        views = torch.cat([replay.windows(rows), replay.windows(rows[: wanted.count], "second")])
        views = self._stacked(views)
        if not (wanted.shift and isinstance(self.perception.view, Picture)):
            return views
        offsets = shift_offsets(len(rows), wanted.shift, random)
        return crop(views, torch.cat([offsets, offsets[: wanted.count]]), views.shape[-1])

    def check(self, steps_a_round: int) -> None:
        if self.second_view and steps_a_round == 1 < self.perception.window:
            raise UserError(
                "With view.once, the second views of a round are made together, and in a round of "
                "one step each would be one repeated frame. Add --loop.round 25."
            )

    def _second(self, moments: list[Moment], random: Randomness, camera: int) -> Tensor:
        """Consecutive frames on one new background, masked by the student."""
        perception, count = self.perception, len(moments)
        moments = moments + moments[-1:] * (-count % perception.window)
        raw = torch.from_numpy(np.stack([moment.frame for moment in moments])).to(random.device)
        kept = [perception.newest(m.masks) for m in moments if m.masks is not None]
        masks = torch.stack(kept, 1) if kept else None
        frames = to_channels_first(perception.apart(raw[None]))
        frames = self._augmented(frames, masks, random, Randomness(camera, random.device))
        # Windows that do not overlap cost a k-th as much. Their first frames are segmented with
        # less history than in acting, which only makes the augmentation a little stronger.
        windows = frames.flatten(0, 1).unflatten(0, (-1, perception.window))
        views = perception(windows, perception.window).flatten(0, 1)
        return views.unflatten(0, frames.shape[:2]).transpose(0, 1)[:count]

    def _stacked(self, windows: Tensor) -> Tensor:
        return self.perception.together(self.perception.apart(windows))

    def _stored(self, views: Tensor) -> np.ndarray:
        """[T, cameras, ...] as rows."""
        dtype, views = self.perception.view.stored_as, views.squeeze(1)
        return (views if dtype.is_floating_point else views.round()).to(dtype).cpu().numpy()


def make_feed(perception: Perception, second_view: str | None, images: Images) -> Feed:
    kind = StoredFeed if perception.settings.once else RawFeed
    return kind(perception, second_view, images, perception.settings.swap)


def _unpack_bits(packed: Tensor) -> Tensor:
    if packed.is_cpu:
        return torch.from_numpy(np.unpackbits(packed.numpy(), axis=-1)).float()
    places = torch.arange(7, -1, -1, dtype=torch.uint8, device=packed.device)
    return (packed[..., None] >> places & 1).flatten(-2).float()
