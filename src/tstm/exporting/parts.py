"""A trained policy as the module that is exported.

Consecutive windows share all frames but one, so the segmenter's per-frame features are handed
out as a cache. It only saves time: one that does not belong to the window is computed anew.
"""

import torch
from torch import Tensor, nn

from tstm.exporting.layers import WideDecoder, for_onnxruntime
from tstm.run.policy_file import Trained
from tstm.segment.compact_network import CompactNetwork
from tstm.segment.network import Seen


class Step(nn.Module):
    """Windows are uint8 [B, k, H, W, 3], as the environment delivers its frames.

    `inputs` holds an example of each argument by name, and `outputs` the names of the results.
    """

    def __init__(self, trained: Trained, cache: bool) -> None:
        super().__init__()
        policy, env = for_onnxruntime(trained.policy), trained.recipe.env
        self.perception, self.actor = policy.perception, policy.actor
        self.segmenter, self.stack = policy.perception.segmenter, policy.perception.stack
        self.size, self.flip, self.bgr = env.size, env.flip, env.channel_order == "bgr"
        self.low = torch.tensor(trained.facts.action_low)
        self.high = torch.tensor(trained.facts.action_high)
        # Whole numbers so small that a row's weighted sum is exact in float32.
        limit, random = 2**24 // (255 * 3 * env.size), torch.Generator().manual_seed(0)
        self.weights = torch.randint(1, limit, (3 * env.size, 1), generator=random).float()
        windows = torch.zeros(2, policy.window, env.size, env.size, 3, dtype=torch.uint8)
        self.inputs, self.outputs = {"frames": windows}, ["action"]
        self.wide = None
        if type(self.segmenter) is CompactNetwork and env.size % 4 == 0:
            self.wide = WideDecoder(self.segmenter)
        if self.segmenter is not None:
            self.outputs += ["coverage", "mask"]
            self.shape = self._features(self._upright(windows.float())).shape[2:]
            if cache and policy.window > 1:
                length = (policy.window - 1) * (env.size + self.shape.numel())
                self.inputs["cache"] = torch.zeros(2, length)
                self.outputs.insert(1, "next_cache")

    def forward(self, frames: Tensor, cache: Tensor | None = None) -> tuple[Tensor, ...]:
        windows = frames.float()  # first: TensorRT takes uint8 only into a Cast
        if self.segmenter is None:
            newest = self._upright(_last(windows, self.stack))
            return (self._action(self.perception.view(newest, None)),)
        if cache is None:
            upright = self._upright(windows)
            return self._finish(_last(upright, self.stack), self._features(upright))
        # A checksum for each row of pixels. None is zero, so a cache of zeros fits no window.
        sums = (windows.flatten(1, 2).flatten(2) @ self.weights).flatten(1) + 1
        older = sums.shape[1] - self.size
        past = torch.cond(
            (cache[:, :older] - sums[:, : -self.size]).abs().sum() == 0,
            lambda: cache[:, older:].clone(),
            lambda: self._features(self._upright(windows[:, :-1])).flatten(1),
        )
        upright = self._upright(_last(windows, self.stack))
        new = self._features(_last(upright, 1))
        features = torch.cat([past.unflatten(1, (-1, *self.shape)), new], 1)
        action, *rest = self._finish(upright, features)
        return action, torch.cat([sums[:, self.size :], features[:, 1:].flatten(1)], 1), *rest

    def _features(self, frames: Tensor) -> Tensor:
        assert self.segmenter is not None
        return self.segmenter.encode(frames.flatten(0, 1) / 255)[0].unflatten(0, frames.shape[:2])

    def _upright(self, windows: Tensor) -> Tensor:
        """Delivered frames [B, N, H, W, 3] to upright RGB [B, N, 3, H, W]."""
        frames = windows.permute(0, 1, 4, 2, 3)
        return self._flipped(frames.flip(2) if self.bgr else frames)

    def _flipped(self, pictures: Tensor) -> Tensor:
        return pictures.flip(-2) if self.flip else pictures

    def _finish(self, frames: Tensor, features: Tensor) -> tuple[Tensor, ...]:
        """`SegmenterNetwork.finish` and all that follows it. `frames` are those of the stack."""
        assert self.segmenter is not None
        hidden = [step.flatten(0, 1) for step in features.split(1, 1)]
        for lstm in self.segmenter.lstms:
            hidden = lstm(hidden)
        newest = _last(features, self.stack).flatten(0, 1)
        skips = self.segmenter.skips(frames.flatten(0, 1) / 255, newest)
        states = torch.cat(hidden[-self.stack :], 1).reshape(-1, *self.shape)
        logits = (self.wide or self.segmenter.decode)(states, *skips)
        logits = logits.reshape(-1, self.stack, self.size, self.size)
        mask = logits[:, -1] > 0
        maps = None
        if self.perception.parts:
            maps = self.segmenter.part_head(states + newest).unflatten(0, (-1, self.stack))
        action = self._action(self.perception.read(frames, Seen(logits, maps))[0])
        return action, mask.float().mean((1, 2)), self._flipped(mask)

    def _action(self, views: Tensor) -> Tensor:
        unit = self.actor(views)
        scaled = (self.high + self.low) / 2 + unit * ((self.high - self.low) / 2)
        return torch.minimum(torch.maximum(scaled, self.low), self.high)


def _last(steps: Tensor, count: int) -> Tensor:
    """Without the copy that a slice of everything would cost."""
    return steps if steps.shape[1] == count else steps[:, -count:]
