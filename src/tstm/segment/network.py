"""What every segmenter network shares: encode each frame, run the ConvLSTMs, decode."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from tstm.augment.basic import to_channels_first
from tstm.core.types import Frames, Masks, Parts, check_windows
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

    any_size = False
    """Whether `segment` takes frames of any size, and interpolates its logits to that."""

    def __init__(self, settings: Architecture, window: int, size: int, lstm_width: int) -> None:
        super().__init__()
        self.settings, self.window, self.size = settings, window, size
        self.shape: tuple[int, ...] = size, size
        """Height and width of the frames that it was trained on."""
        count = settings.lstm_layers if lstm_width else 0
        layers = (ConvLstm(lstm_width, settings.lstm_gate) for _ in range(count))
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

    def newest(self, windows: Tensor) -> tuple[Tensor, Tensor | None]:
        """The newest frame's logits, and maps that are highest for the likeliest part."""
        logits, maps = self.see(windows, newest=1)
        return logits[:, 0], None if maps is None else maps[:, 0]

    def numbered(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """The newest frame's part numbers, uint8 [B, H, W] and 0 outside the mask, and logits."""
        logits, maps = self.newest(windows)
        found = (logits > 0).float()
        numbers = [max(number, 1) for number in self.parts or (1,)]
        if maps is None or len(numbers) == 1:
            return (found * numbers[0]).to(torch.uint8), logits
        large = (F.interpolate(one, logits.shape[1:], mode="bilinear") for one in maps.split(1, 1))
        best, *others = (one.squeeze(1) for one in large)
        which = torch.full_like(best, numbers[0])
        for number, other in zip(numbers[1:], others, strict=True):  # quicker than argmax in ONNX
            which, best = which.maximum(number * (other > best).float()), best.maximum(other)
        return (found * which).to(torch.uint8), logits

    @torch.no_grad()
    def outline(self, windows: Frames) -> tuple[Parts, NDArray[np.float32]]:
        """`numbered` for a `Masker`, of windows uint8 [B, k, *shape, 3]."""
        frames = torch.tensor(windows.copy(), device=next(self.parameters()).device)
        parts, logits = self.numbered(to_channels_first(frames))
        return parts.cpu().numpy(), logits.cpu().numpy()

    @torch.no_grad()
    def segment(self, windows: Frames) -> Masks:
        """Windows uint8 [B, k, H, W, 3] to the newest frame's mask [B, H, W]."""
        check_windows(windows, self.window, self.size, "This segmenter")
        frames = torch.tensor(windows.copy(), device=next(self.parameters()).device)
        return (self(to_channels_first(frames), newest=1)[:, 0] > 0).cpu().numpy()
