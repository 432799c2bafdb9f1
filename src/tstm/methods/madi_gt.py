"""MaDi+GT: MaDi whose masker also learns from the labels that TSTM's segmenter gets."""

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field

from tstm.methods.madi import Madi, MadiSettings
from tstm.rl.learner import Metrics, Needs, Setup
from tstm.segment.windows import WindowSet


class MadiGtSettings(MadiSettings):
    gt_batch: int = Field(1, ge=1, le=16_384)
    """Labelled frames in an update."""
    gt_steps: int | None = Field(None, ge=0)
    """Updates that use them, from the first on; none: as many as there are labelled frames."""
    gt_weight: float = Field(1.0, ge=0, le=1000)
    """Weight of their cross-entropy."""


class MadiGt(Madi):
    Settings = MadiGtSettings
    settings: MadiGtSettings

    @staticmethod
    def needs(settings: MadiSettings) -> Needs:
        return Needs(labels=True)

    def __init__(self, settings: MadiGtSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        if setup.clips:  # a learner that is built only for its policy has none
            self.labelled = WindowSet(setup.clips, 1)
            self.order = setup.random.numpy.permutation(len(self.labelled))

    def supervise(self) -> Metrics:
        settings, perception, done = self.settings, self.setup.perception, self.sac.updates
        if done >= (len(self.order) if settings.gt_steps is None else settings.gt_steps):
            return {}
        turn = done * settings.gt_batch + np.arange(settings.gt_batch)
        batch = self.labelled.batch(self.order.take(turn, mode="wrap"), self.setup.device)
        logits = self.masker.logits(perception(batch.frames))[:, 0]
        known = torch.ones_like(batch.labels) if batch.known is None else batch.known
        # A shrunken pixel's label is the share of it that the agent covers.
        labels, known = (F.avg_pool2d(x, perception.settings.shrink) for x in (batch.labels, known))
        loss = F.binary_cross_entropy_with_logits(logits, labels, known.floor())
        (settings.gt_weight * loss).backward()
        return {"mask_loss": loss.detach()}
