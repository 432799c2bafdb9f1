"""The segmenter's losses. Logits, labels and `known` are [..., H, W]."""

import torch.nn.functional as F
from torch import Tensor


def dice_loss(probs: Tensor, labels: Tensor, eps: float = 1e-5) -> Tensor:
    """One minus the Dice overlap, averaged over frames."""
    shared = (probs * labels).sum((-2, -1))
    total = probs.sum((-2, -1)) + labels.sum((-2, -1))
    return 1 - ((2 * shared + eps) / (total + eps)).mean()  # eps: two empty masks agree


def segmentation_loss(
    logits: Tensor,
    labels: Tensor,
    bce_weight: float,
    known: Tensor | None = None,
    positive_weight: float = 1.0,
) -> Tensor:
    """nu * BCE + (1 - nu) * Dice, over the pixels that are `known` (by default all)."""
    probs = logits.sigmoid()
    weight = None if positive_weight == 1 else 1 + (positive_weight - 1) * labels
    bce = F.binary_cross_entropy_with_logits(logits, labels, weight, reduction="none")
    if known is not None:
        bce = bce * known / known.mean().clamp(min=1e-8)
        probs, labels = probs * known, labels * known
    return bce_weight * bce.mean() + (1 - bce_weight) * dice_loss(probs, labels)


def stray_loss(logits: Tensor, labels: Tensor, known: Tensor | None = None) -> Tensor:
    """On what is found in frames with no agent, where Dice has no gradient."""
    found = (logits.sigmoid() if known is None else logits.sigmoid() * known).mean((-2, -1))
    return 0.2 * ((found / 0.005).log1p() * (labels.amax((-2, -1)) == 0)).mean()


def distillation_loss(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """Mean squared gap between the two networks' softened probabilities."""
    return F.mse_loss((student / temperature).sigmoid(), (teacher / temperature).sigmoid())
