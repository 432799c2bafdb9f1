import torch
from torch import nn

from tstm.segment.muon import Muon


def step(optimiser, layer, gradient):
    layer.weight.grad, layer.bias.grad = gradient, torch.ones_like(layer.bias)
    optimiser.step()


def test_a_step_has_the_gradients_singular_vectors_and_the_length_of_the_rate():
    torch.manual_seed(0)
    layer, gradient = nn.Conv2d(8, 6, 3), torch.randn(6, 8, 3, 3)
    layer.weight.data.zero_()
    left, _, right = torch.linalg.svd(gradient.flatten(1), full_matrices=False)
    step(Muon(layer, lr=0.01, kernel_rate=2.5), layer, gradient)
    in_their_basis = left.T @ layer.weight.detach().flatten(1) @ right.T / -0.025
    lengths = in_their_basis.diag()
    torch.testing.assert_close(in_their_basis, lengths.diag(), atol=1e-4, rtol=0)
    assert 0.65 < lengths.min() < lengths.max() < 1.2


def test_the_momentum_of_a_dead_unit_reaches_zero():
    layer = nn.Conv2d(5, 5, 1)
    optimiser = Muon(layer, lr=0.01, kernel_rate=1)
    for value in [1.0] + [0.0] * 600:
        step(optimiser, layer, torch.full_like(layer.weight, value))
    assert not optimiser.state[layer.weight]["momentum"].any()
