"""TSTM's two losses that tie a clean view to an augmented one."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from tstm.core.settings import Settings
from tstm.rl.networks import mlp
from tstm.rl.sac import Gaussian

MIN_STD = 1e-3


class TstmSettings(Settings):
    segmentation: bool = True
    """Off: the encoder reads whole frames, and no segmenter is trained."""
    augment: Literal["overlay", "swap"] = "overlay"
    """How the second view is made."""
    augmented_share: float = Field(1.0, gt=0, le=1)
    """Share of a batch that also gets the second view."""
    inv_weight: float = Field(1.0, ge=0, le=1000)
    """Weight of the invariance loss; 0 turns it off."""
    inv_lambda: float = Field(2.5, ge=0, le=1000)
    """lambda: its weight on the gap between the two views."""
    inv_mu: float = Field(1.25, ge=0, le=1000)
    """mu: its weight on too little variance."""
    inv_rho: float = Field(0.005, ge=0, le=1000)
    """rho: its weight on covariance."""
    projector: int = Field(2048, ge=2, le=16_384)
    """Width of the projector that the invariance loss reads."""
    consistency_weight: float = Field(2.0, ge=0, le=1000)
    """varsigma: weight of policy consistency; 0 turns it off."""
    policy_kl: Literal["gaussian", "code"] = "gaussian"
    """The true KL divergence, or the form in the authors' code."""


def projector(features: int, settings: TstmSettings) -> nn.Module:
    return mlp(features, settings.projector, settings.projector, nn.BatchNorm1d)


def invariance_loss(clean: Tensor, augmented: Tensor, settings: TstmSettings) -> Tensor:
    """L_INV, in the manner of VICReg (Bardes et al. 2022). Both inputs are [B, d]."""
    views = torch.stack([clean, augmented])
    _, rows, width = views.shape
    centred = views - views.mean(1, keepdim=True)
    variance = centred.square().sum(1) / (rows - 1)
    too_narrow = (1 - (variance + 1e-4).sqrt()).relu().sum() / width
    # X'X and XX' have the same Frobenius norm, so take whichever is the smaller matrix.
    gram = centred @ centred.mT if rows < width else centred.mT @ centred
    covariance = (gram.square().sum() / (rows - 1) ** 2 - variance.square().sum()) / width
    return (
        settings.inv_lambda * F.mse_loss(clean, augmented)
        + settings.inv_mu * too_narrow
        + settings.inv_rho * covariance
    )


def gaussian_kl(clean: Gaussian, augmented: Gaussian) -> Tensor:
    """L_PC: KL(clean || augmented), with no gradient into the clean side."""
    std, other = _std(clean).detach(), _std(augmented)
    gap = clean.mean.detach() - augmented.mean
    return ((other / std).log() + (std**2 + gap**2) / (2 * other**2) - 0.5).sum(1).mean()


def released_kl(clean: Gaussian, augmented: Gaussian) -> Tensor:
    """L_PC as in the authors' code: squashed means, deviations where variances belong, and
    gradient into the clean mean."""
    std, other = _std(clean).detach(), _std(augmented)
    gap = clean.mean.tanh() - augmented.mean.tanh()
    return 0.5 * ((other / std).log() + (std + gap**2) / other - 1).sum(1).mean()


def _std(policy: Gaussian) -> Tensor:
    return policy.log_std.exp().clamp(min=MIN_STD)


POLICY_KL = {"gaussian": gaussian_kl, "code": released_kl}
