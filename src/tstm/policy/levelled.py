"""A policy that first turns its frames back. A mask would hide which way is up."""

import torch
from torch import Tensor

from tstm.augment.basic import to_channels_first
from tstm.core.types import Frames, Masks, check_windows
from tstm.policy.acting import PixelPolicy
from tstm.policy.level import Leveller


class LevelledPolicy(PixelPolicy):
    """For one camera. Its masks lie as the frames that it was given do."""

    def __init__(self, policy: PixelPolicy, leveller: Leveller) -> None:
        super().__init__(policy.perception, policy.actor)
        self.leveller, self.size = leveller, policy.perception.size
        self.action_repeat = policy.action_repeat

    def forward(self, windows: Tensor, *state: Tensor) -> Tensor:
        frames = to_channels_first(windows)
        level = self.leveller.level(frames, self.leveller.turn_of(frames))
        return super().forward(level.movedim(2, -1), *state)

    def segment(self, windows: Frames) -> Masks:
        """As a `Segmenter`, if it has one."""
        check_windows(windows, self.window, self.size, "This policy")
        _, masks = self.look(windows)
        assert masks is not None
        return (masks[:, -1] > 0.5).cpu().numpy()

    def _look(self, windows: Frames, true_parts: Tensor | None) -> tuple[Tensor, Tensor | None]:
        leveller = self.leveller
        frames = to_channels_first(torch.from_numpy(windows.copy()).to(self.device))
        turn = leveller.turn_of(frames)
        level = leveller.level(frames, turn).movedim(2, -1).byte().cpu().numpy()
        if true_parts is not None:
            moved = leveller.warp(true_parts[:, :, None].float(), turn, mode="nearest")
            true_parts = moved[:, :, 0].to(true_parts.dtype)
        views, masks = super()._look(level, true_parts)
        if masks is not None:
            masks = leveller.warp((masks[:, :, None] > 0.5).float(), turn, back=True)[:, :, 0]
        return views, masks
