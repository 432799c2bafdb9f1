"""TSTM's two losses that tie a clean view to an augmented one."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tstm.methods.settings import TstmSettings
from tstm.policy.networks import mlp
from tstm.rl.sac import Gaussian

MIN_STD = 1e-3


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
