"""L_INV and L_PC against formulas written out entry by entry."""

import math

import numpy as np
import pytest
import torch
from torch.distributions import Normal, kl_divergence

from tstm.methods.invariance import gaussian_kl, invariance_loss, released_kl
from tstm.methods.settings import TstmSettings
from tstm.rl.sac import Gaussian


def draws(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


@pytest.mark.parametrize("shape", [(4, 9), (9, 4)])
@pytest.mark.parametrize("weights", [(1, 0, 0), (0, 1, 0), (0, 0, 1), (2.5, 1.25, 0.005)])
def test_invariance_loss(shape, weights):
    views = draws(2, *shape)
    width, variance, covariance = shape[1], 0, 0
    for z in views.numpy():
        matrix = np.cov(z.T, ddof=1)
        variance += np.mean([max(0, 1 - math.sqrt(matrix[j, j] + 1e-4)) for j in range(width)])
        covariance += (matrix[~np.eye(width, dtype=bool)] ** 2).sum() / width
    terms = [((views[0] - views[1]) ** 2).mean().item(), variance, covariance]
    assert min(terms) > 0
    settings = TstmSettings(inv_lambda=weights[0], inv_mu=weights[1], inv_rho=weights[2])
    assert invariance_loss(*views, settings).item() == pytest.approx(np.dot(weights, terms))


def test_the_papers_consistency_is_the_kl_of_two_gaussians():
    clean, augmented = (Gaussian(*pair) for pair in draws(2, 2, 5, 3))
    true = kl_divergence(*(Normal(side.mean, side.log_std.exp()) for side in (clean, augmented)))
    assert gaussian_kl(clean, augmented).item() == pytest.approx(true.sum(1).mean().item())


def test_the_released_consistency_on_numbers_worked_by_hand():
    clean = Gaussian(torch.tensor([[math.atanh(0.5)]]), torch.tensor([[math.log(0.25)]]))
    augmented = Gaussian(torch.tensor([[math.atanh(-0.5)]]), torch.tensor([[math.log(0.5)]]))
    # (log 2 + (0.25 + 1) / 0.5 - 1) / 2
    assert released_kl(clean, augmented).item() == pytest.approx((math.log(2) + 1.5) / 2)


@pytest.mark.parametrize(("kl", "expected"), [(gaussian_kl, 50.0), (released_kl, 0.05)])
def test_deviations_are_floored_at_a_thousandth(kl, expected):
    clean = Gaussian(torch.tensor([[0.01]]), torch.tensor([[-10.0]]))
    augmented = Gaussian(torch.tensor([[0.0]]), torch.tensor([[-8.0]]))
    assert kl(clean, augmented).item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("kl", "moves_clean_mean"), [(gaussian_kl, False), (released_kl, True)])
def test_which_side_consistency_moves(kl, moves_clean_mean):
    parts = [part.clone().requires_grad_() for part in draws(4, 5, 3)]
    kl(Gaussian(*parts[:2]), Gaussian(*parts[2:])).backward()
    assert [part.grad is not None for part in parts] == [moves_clean_mean, False, True, True]
