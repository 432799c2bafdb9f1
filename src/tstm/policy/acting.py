"""A policy: window of raw frames -> segmenter -> view -> actor. Nothing else acts at test time."""

import copy
from typing import Any, Self

import torch
from torch import Tensor, nn

from tstm.augment.basic import to_channels_first
from tstm.core.types import Actions, Frames, States, cameras_apart, check_windows, checked_state
from tstm.policy.settings import ViewSettings
from tstm.policy.views import Glimpse, Picture
from tstm.segment.network import Seen, SegmenterNetwork
from tstm.segment.parts import cover, poses, without_strays
from tstm.segment.stream import SegmenterStream
from tstm.tensors.randomness import Randomness

CPU_WINDOWS = 4
"""Windows segmented in one pass on a CPU: their activations then stay in cache."""


class Perception(nn.Module):
    """The fixed part of a policy, M in the paper: raw windows to the encoder's input.

    It reads one camera's window at a time: take them `apart` first, and put the views `together`.
    """

    def __init__(
        self,
        settings: ViewSettings,
        window: int,
        size: int,
        segmenter: SegmenterNetwork | None,
        cameras: int = 1,
        state_size: int = 0,
    ) -> None:
        super().__init__()
        self.settings, self.window, self.size, self.segmenter = settings, window, size, segmenter
        self.stack = min(settings.stack or window, window)
        self.cameras, self.state_size = cameras, state_size
        self.masked = segmenter is not None
        centred = settings.centred and self.masked
        self.parts = segmenter.parts if segmenter and centred else ()
        """Those whose poses are in the view."""
        glimpse = Glimpse(size, settings.glimpse, len(self.parts))
        self.view = glimpse if centred else Picture(size, settings.shrink)
        self.places = glimpse.places
        self.shape = (cameras * self.stack, *self.view.shape)
        """Of the encoder's input: the first camera's stack of views, then the next one's."""

    def apart(self, windows: Any) -> Any:
        return cameras_apart(windows, self.cameras)

    def together(self, views: Tensor) -> Tensor:
        """[B * cameras, stack, ...] to [B, cameras * stack, ...]."""
        return views if self.cameras == 1 else views.reshape(-1, self.shape[0], *views.shape[2:])

    def newest(self, views: Tensor) -> Tensor:
        """Of one window's views or masks, each camera's last: [cameras, ...]."""
        return views[self.stack - 1 :: self.stack]

    @torch.no_grad()
    def forward(self, windows: Tensor, newest: int | None = None) -> Tensor:
        """Windows [B, k, 3, H, W] in 0..255 to the views of `stack` or `newest` frames."""
        newest = newest or self.stack
        if self.segmenter and self.parts:
            return self.read(windows[:, -newest:], self.segmenter.see(windows, newest))[0]
        return self.view(windows[:, -newest:], self.masks(windows, newest))

    def read(self, frames: Tensor, seen: Seen) -> tuple[Tensor, Tensor]:
        """The views and masks of frames in which the segmenter saw this."""
        masks = self.threshold(seen.logits)
        found = None
        if self.parts and seen.maps is not None:
            found = poses(without_strays(seen.maps))
        return self.view(frames, masks, found), masks

    @torch.no_grad()
    def masks(self, windows: Tensor, newest: int) -> Tensor | None:
        """The share of each pixel that is kept, [B, newest, H, W]; None without a segmenter."""
        if self.segmenter is None:
            return None
        if torch.compiler.is_compiling() or not windows.is_cpu or len(windows) <= CPU_WINDOWS:
            return self.threshold(self.segmenter(windows, newest))
        parts = windows.split(CPU_WINDOWS)
        return torch.cat([self.threshold(self.segmenter(part, newest)) for part in parts])

    def threshold(self, logits: Tensor) -> Tensor:
        if self.settings.softness == 0:
            return (logits > 0).float()
        return (0.5 + logits / (2 * self.settings.softness)).clamp(0, 1)


class Actor(nn.Module):
    """The learned part of a policy. It is given a state [B, S] only in a task that has one."""

    def forward(self, views: Tensor, state: Tensor | None = None) -> Tensor:
        """The deterministic action [B, A] in [-1, 1]."""
        raise NotImplementedError

    def explore(
        self, views: Tensor, random: Randomness, state: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """A sampled action for the environment, and the form of it that the replay keeps."""
        raise NotImplementedError


class PixelPolicy(nn.Module):
    """Satisfies `core.types.Policy`."""

    action_repeat = 1

    def __init__(self, perception: Perception, actor: Actor) -> None:
        super().__init__()
        self.perception, self.actor, self.window = perception, actor, perception.window
        self._stream = SegmenterStream()

    @property
    def device(self) -> torch.device:
        return next(self.actor.parameters()).device

    def forward(self, windows: Tensor, *state: Tensor) -> Tensor:
        """`act` on tensors, with nothing remembered: what is exported."""
        seen = self.perception
        return self.actor(seen.together(seen(to_channels_first(seen.apart(windows)))), *state)

    @torch.no_grad()
    def act(self, windows: Frames, state: States | None = None) -> Actions:
        """Windows uint8 [B, k, H, W, 3], oldest frame first, to actions [B, A] in [-1, 1].

        With several cameras they are [B, k, cameras, H, W, 3]. `state` is the newest, [B, S].
        """
        seen = self.perception
        check_windows(windows, self.window, seen.size, "This policy", seen.cameras)
        given = checked_state(state, len(windows), seen.state_size, "This policy")
        return self.actor(self.look(windows)[0], *self.tensors(*given)).cpu().numpy()

    def tensors(self, *state: States) -> list[Tensor]:
        return [torch.from_numpy(each).to(self.device) for each in state]

    @torch.no_grad()
    def look(
        self, windows: Frames, true_parts: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """The views of `windows` and the masks behind them: the segmenter's, unless given."""
        apart, together = self.perception.apart, self.perception.together
        views, masks = self._look(apart(windows), None if true_parts is None else apart(true_parts))
        return together(views), None if masks is None else together(masks)

    def _look(self, windows: Frames, true_parts: Tensor | None) -> tuple[Tensor, Tensor | None]:
        perception = self.perception
        frames = to_channels_first(torch.from_numpy(windows.copy()).to(self.device))
        newest = frames[:, -perception.stack :]
        if true_parts is not None:
            masks, parts = (true_parts > 0).float(), perception.parts
            found = poses(without_strays(cover(masks, true_parts, parts).log())) if parts else None
            return perception.view(newest, masks, found), masks
        if perception.segmenter is None:
            return perception.view(newest, None), None
        seen = self._stream.see(perception.segmenter, windows, frames, perception.stack)
        return perception.read(newest, seen)

    def cpu_copy(self) -> Self:
        """A copy with nothing on a device. `cpu` alone would leave the kept features there."""
        twin = copy.deepcopy(self)
        twin.forget()
        return twin.cpu()

    def forget(self) -> None:
        """Drop the features kept from earlier frames. They only save time."""
        self._stream = SegmenterStream()


class FilteredActor(Actor):
    """An actor behind a module that maps views to views, in exploring and at test time."""

    def __init__(self, front: nn.Module, actor: Actor) -> None:
        super().__init__()
        self.front, self.actor = front, actor

    def forward(self, views: Tensor, state: Tensor | None = None) -> Tensor:
        return self.actor(self.front(views), *_if_any(state))

    def explore(
        self, views: Tensor, random: Randomness, state: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return self.actor.explore(self.front(views), random, *_if_any(state))


def _if_any(state: Tensor | None) -> list[Tensor]:
    return [] if state is None else [state]
