"""A trained policy as the modules that are traced for export. Each takes one window.

Consecutive windows share all frames but one, so the segmenter's per-frame features are handed
out as a cache. It only saves time: one that does not belong to the window is computed anew.
"""

import torch
from torch import Tensor, nn

from tstm.exporting.layers import for_onnxruntime
from tstm.run.policy_file import Trained


class Parts(nn.Module):
    """Windows are uint8 [1, k, H, W, 3], as the environment delivers its frames."""

    weights: Tensor

    def __init__(self, trained: Trained) -> None:
        super().__init__()
        policy, self.env = for_onnxruntime(trained.policy), trained.recipe.env
        self.perception, self.actor = policy.perception, policy.actor
        self.segmenter, self.stack = policy.perception.segmenter, policy.perception.stack
        self.low = torch.tensor(trained.facts.action_low)
        self.high = torch.tensor(trained.facts.action_high)
        self.window, size = policy.window, self.env.size
        self.can_cache = self.segmenter is not None and self.window > 1
        # Whole numbers so small that a row's weighted sum is exact in float32.
        limit, random = 2**24 // (255 * 3 * size), torch.Generator().manual_seed(0)
        self.weights = torch.randint(1, limit, (3 * size, 1), generator=random).float()

    def plain(self, window: Tensor) -> tuple[Tensor, ...]:
        """The action; with a segmenter, also coverage and mask."""
        if self.segmenter is None:
            return (self._action(self._upright(window[:, -self.stack :]), None),)
        frames = self._upright(window)
        return self._finish(frames[-self.stack :], self._features(frames))

    def check(self, window: Tensor, cache: Tensor) -> tuple[Tensor, Tensor]:
        """Whether the cache is of this window's older frames, and the checksums for the next."""
        sums = self._checksums(window)
        older = sums[: -self.env.size]
        return (cache[:, : (self.window - 1) * self.env.size] - older).abs().sum() == 0, sums

    def fill(self, window: Tensor) -> Tensor:
        """The cache that the previous step would have handed on."""
        older = window[:, :-1]
        return _pack(self._checksums(older), self._features(self._upright(older)))

    def cached(self, window: Tensor, cache: Tensor, sums: Tensor) -> tuple[Tensor, ...]:
        """As `plain`, but it encodes only the newest frame, and its second result is the cache."""
        frames = self._upright(window[:, -self.stack :])
        new, older = self._features(_last(frames, 1)), self.window - 1
        old = cache[:, older * self.env.size :].reshape(older, *map(int, new.shape[1:]))
        features = torch.cat([old, new])
        action, *rest = self._finish(frames, features)
        return action, _pack(sums[self.env.size :], features[1:]), *rest

    def _features(self, frames: Tensor) -> Tensor:
        assert self.segmenter is not None
        return self.segmenter.encode(frames / 255)[0]

    def _checksums(self, window: Tensor) -> Tensor:
        """One for each row of pixels. None is zero, so a cache of zeros fits no window."""
        return (window.reshape(-1, 3 * self.env.size).float() @ self.weights).reshape(-1) + 1

    def _upright(self, window: Tensor) -> Tensor:
        """Delivered frames [1, N, H, W, 3] to upright float RGB [N, 3, H, W]."""
        frames = window.reshape(-1, self.env.size, self.env.size, 3).permute(0, 3, 1, 2)
        if self.env.channel_order == "bgr":
            frames = frames[:, [2, 1, 0]]
        return self._flipped(frames, 2).float()

    def _flipped(self, pictures: Tensor, axis: int) -> Tensor:
        rows = torch.arange(self.env.size - 1, -1, -1)
        return pictures.index_select(axis, rows) if self.env.flip else pictures

    def _finish(self, frames: Tensor, features: Tensor) -> tuple[Tensor, ...]:
        """`SegmenterNetwork.logits` and all that follows it. `frames` are those of the stack."""
        assert self.segmenter is not None
        hidden = list(features.split(1))
        for lstm in self.segmenter.lstms:
            hidden = lstm(hidden)
        skips = self.segmenter.skips(frames / 255, _last(features, self.stack))
        logits = self.segmenter.decode(torch.cat(hidden[-self.stack :]), *skips)
        logits = logits.reshape(1, self.stack, self.env.size, self.env.size)
        mask = logits[:, -1] > 0
        action = self._action(frames, self.perception.threshold(logits))
        return action, mask.float().mean((1, 2)), self._flipped(mask, 1)

    def _action(self, frames: Tensor, masks: Tensor | None) -> Tensor:
        unit = self.actor(self.perception.view(frames[None], masks))
        scaled = (self.high + self.low) / 2 + unit * ((self.high - self.low) / 2)
        return torch.minimum(torch.maximum(scaled, self.low), self.high)


def _pack(sums: Tensor, features: Tensor) -> Tensor:
    return torch.cat([sums.reshape(1, -1), features.reshape(1, -1)], 1)


def _last(rows: Tensor, count: int) -> Tensor:
    """Without the copy that a slice of everything would cost."""
    return rows if int(rows.shape[0]) == count else rows[-count:]
