"""What every segmenter network shares: encode each frame, run the ConvLSTMs, decode."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tstm.augment.basic import to_channels_first
from tstm.core.types import Frames, Masks, check_windows
from tstm.segment.convlstm import ConvLstm
from tstm.segment.parts import PartHead
from tstm.segment.settings import Architecture


class Seen(NamedTuple):
    logits: Tensor
    """Of the mask, [B, k, H, W]."""
    maps: Tensor | None = None
    """Of its parts, [B, k, P, H/4, W/4]: see `segment.parts`."""


class SegmenterNetwork(nn.Module):
    """Causal: the mask of frame t depends on frames 1..t. Satisfies `core.types.Segmenter`."""

    def __init__(self, settings: Architecture, window: int, size: int, lstm_width: int) -> None:
        super().__init__()
        self.settings, self.window, self.size = settings, window, size
        layers = (ConvLstm(lstm_width, settings.lstm_gate) for _ in range(settings.lstm_layers))
        self.lstms, self.width = nn.ModuleList(layers), lstm_width
        self.parts: tuple[int, ...] = ()
        """The labels' number for each of its maps."""

    def add_parts(self, parts: Sequence[int]) -> None:
        self.parts, self.part_head = tuple(parts), PartHead(self.width, len(parts))

    def encode(self, frames: Tensor) -> list[Tensor]:
        """Frames [N, 3, H, W] in 0..1 to the ConvLSTM's input, then anything `decode` needs."""
        raise NotImplementedError

    def skips(self, frames: Tensor, features: Tensor) -> list[Tensor]:
        """The rest of `encode`'s results, given its first. They cost less to find than to keep."""
        return []

    def decode(self, hidden: Tensor, *skips: Tensor) -> Tensor:
        """The ConvLSTM's output and the rest of `encode`'s to logits [N, 1, H, W]."""
        raise NotImplementedError

    def forward(self, windows: Tensor, newest: int | None = None) -> Tensor:
        """Windows [B, k, 3, H, W] in 0..255 to logits [B, k, H, W], or of the newest frames."""
        return self.finish(self.features(windows), windows.shape[1], newest, mapped=0).logits

    def see(self, windows: Tensor, newest: int | None = None, mapped: int | None = None) -> Seen:
        """`forward`, with any parts' maps for the same frames, or for the newest `mapped`."""
        if not self.parts:
            return Seen(self(windows, newest))
        return self.finish(self.features(windows), windows.shape[1], newest, mapped)

    def features(self, windows: Tensor) -> list[Tensor]:
        """`encode` of every frame, time-major, so that each step of the ConvLSTM is one block."""
        frames = (windows.permute(1, 0, 3, 4, 2).flatten(0, 1) / 255).permute(0, 3, 1, 2)
        return self.encode(frames.contiguous(memory_format=torch.channels_last))

    def finish(
        self,
        encoded: list[Tensor],
        frames: int,
        newest: int | None = None,
        mapped: int | None = None,
    ) -> Seen:
        """`see` from time-major features, [frames * B, ...] each."""
        newest = newest or frames
        features, *skips = encoded
        batch = features.shape[0] // frames
        hidden = list(features.unflatten(0, (frames, batch)).unbind())
        for lstm in self.lstms:
            hidden = lstm(hidden)
        if newest < frames:  # even a whole slice would cost its gradient a copy
            features, *skips = (each[(frames - newest) * batch :] for each in encoded)
        states = torch.cat(hidden[-newest:])
        found = [self.decode(states, *skips)[:, 0]]
        if self.parts and mapped != 0:
            rows = slice(-(mapped or newest) * batch, None)
            found.append(self.part_head(states[rows] + features[rows]).contiguous())
        return Seen(*(each.unflatten(0, (-1, batch)).transpose(0, 1) for each in found))

    @torch.no_grad()
    def segment(self, windows: Frames) -> Masks:
        """Windows uint8 [B, k, H, W, 3] to the newest frame's mask [B, H, W]."""
        check_windows(windows, self.window, self.size, "This segmenter")
        frames = torch.tensor(windows.copy(), device=next(self.parameters()).device)
        return (self(to_channels_first(frames), newest=1)[:, 0] > 0).cpu().numpy()
