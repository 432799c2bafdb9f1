"""MaDi+GT: MaDi whose masker also learns from the labels that TSTM's segmenter gets."""

import numpy as np
import torch
import torch.nn.functional as F

from tstm.methods.madi import Madi
from tstm.methods.settings import MadiGtSettings, MadiSettings
from tstm.rl.learner import Metrics, Setup
from tstm.rl.needs import Needs
from tstm.segment.windows import WindowSet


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
