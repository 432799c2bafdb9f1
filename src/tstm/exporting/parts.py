"""A trained policy as the module that is exported.

Consecutive windows share all frames but one, so the segmenter's per-frame features are handed
out as a cache. It only saves time: one that does not belong to the window is computed anew.
"""

import torch
from torch import Tensor, nn

from tstm.core.types import camera_axis
from tstm.exporting.layers import WideDecoder, for_onnxruntime
from tstm.policy.level import Leveller
from tstm.policy.levelled import LevelledPolicy
from tstm.run.policy_file import Trained
from tstm.segment.compact_network import CompactNetwork
from tstm.segment.network import Seen


class Step(nn.Module):
    """Windows are uint8 [B, k, *camera_axis, H, W, 3], as the environment delivers its frames.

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
        self.least_part_size = torch.tensor(trained.guard.least_part_size)
        # Whole numbers so small that a row's weighted sum is exact in float32.
        limit, random = 2**24 // (255 * 3 * env.size), torch.Generator().manual_seed(0)
        self.weights = torch.randint(1, limit, (3 * env.size, 1), generator=random).float()
        self.cameras = camera_axis(env.camera_count)
        windows = torch.zeros(2, policy.window, *self.cameras, env.size, env.size, 3).byte()
        self.inputs, self.outputs = {"frames": windows}, ["action"]
        if width := self.perception.state_size:
            self.inputs["state"] = torch.zeros(2, width)
        self.leveller = policy.leveller if isinstance(policy, LevelledPolicy) else None
        self.wide = None
        if type(self.segmenter) is CompactNetwork and env.size % 4 == 0:
            self.wide = WideDecoder(self.segmenter)
        if self.segmenter is not None:
            self.outputs += ["coverage", "mask"]
            self.shape = self._features(
                self._upright(self.perception.apart(windows).float())
            ).shape[2:]
            if cache and policy.window > 1 and not self.leveller:  # it turns older frames anew
                length = (policy.window - 1) * (env.size + self.shape.numel())
                self.inputs["cache"] = torch.zeros(2, env.camera_count * length)
                self.outputs.insert(1, "next_cache")

    def forward(
        self, frames: Tensor, second: Tensor | None = None, third: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """The state and the cache follow the frames, as far as `inputs` has them."""
        state, cache = ([second], third) if self.perception.state_size else ([], second)
        windows = frames.float()  # first: TensorRT takes uint8 only into a Cast
        if self.cameras and cache is not None:
            cache = cache.unflatten(1, (*self.cameras, -1)).flatten(0, 1)
        views, *rest = self._see(self.perception.apart(windows), cache)
        if self.cameras:
            rest = [each.unflatten(0, (-1, *self.cameras)) for each in rest]
            rest[0:1] = rest[0:1] if cache is None else [rest[0].flatten(1)]
        return self._in_own_units(self.actor(self.perception.together(views), *state)), *rest

    def _see(self, windows: Tensor, cache: Tensor | None) -> tuple[Tensor, ...]:
        """For one camera's windows: their views, then the outputs that follow the action."""
        if self.leveller:
            return self._see_level(self._upright(windows), self.leveller)
        if self.segmenter is None:
            newest = self._upright(_last(windows, self.stack))
            return (self.perception.view(newest, None),)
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
        views, *rest = self._finish(upright, features)
        return views, torch.cat([sums[:, self.size :], features[:, 1:].flatten(1)], 1), *rest

    def _see_level(self, frames: Tensor, leveller: Leveller) -> tuple[Tensor, ...]:
        turn = leveller.turn_of(frames)
        frames = leveller.level(frames, turn)
        if self.segmenter is None:
            return (self.perception.view(_last(frames, self.stack), None),)
        views, coverage, mask = self._finish(_last(frames, self.stack), self._features(frames))
        mask = leveller.warp(self._flipped(mask).float()[:, None, None], turn, back=True)
        return views, coverage, self._flipped(mask[:, 0, 0] > 0.5)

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
        """`SegmenterNetwork.finish` and the views. `frames` are those of the stack."""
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
        views, _ = self.perception.read(frames, Seen(logits, maps))
        return views, self._coverage(mask, views[:, -1]), self._flipped(mask)

    def _coverage(self, masks: Tensor, views: Tensor) -> Tensor:
        """0 for a mask without the agent's parts, so that one comparison is the whole guard."""
        sizes = self.perception.view.part_size(views).reshape(-1, len(self.least_part_size))
        return masks.float().mean((1, 2)) * (sizes >= self.least_part_size).flatten()

    def _in_own_units(self, unit: Tensor) -> Tensor:
        scaled = (self.high + self.low) / 2 + unit * ((self.high - self.low) / 2)
        return torch.minimum(torch.maximum(scaled, self.low), self.high)


def _last(steps: Tensor, count: int) -> Tensor:
    """Without the copy that a slice of everything would cost."""
    return steps if steps.shape[1] == count else steps[:, -count:]
