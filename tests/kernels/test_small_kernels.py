"""Each kernel of `quick` against PyTorch's own operators, in values and in gradients."""

import copy
import shutil
import sys

import pytest
import torch
from torch import nn

from tstm.augment.settings import SwapSettings
from tstm.augment.swap import swap
from tstm.kernels import library as kernels
from tstm.kernels.accelerate import fast
from tstm.kernels.adam import Adam
from tstm.kernels.dense import frozen
from tstm.kernels.swap import compose
from tstm.media.leaves import DeadLeaves
from tstm.policy.small_trunks import CompactTrunk
from tstm.policy.trunk import Mlp
from tstm.segment.settings import Architecture
from tstm.segment.store import build_segmenter
from tstm.tensors.randomness import Randomness

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="no gcc")


@pytest.fixture
def both_ways(called, monkeypatch):
    """Runs a function with the kernels, checks that it used the named ones, and runs it without."""

    def run(work, *names):
        native = work()
        assert called >= set(names)
        with monkeypatch.context() as patch:
            patch.setattr(kernels, "library", lambda: None)
            return native, work()

    return run


def values_and_gradients(module, inputs):
    outputs = module(inputs)
    weights = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(1))
    wanted = [*module.parameters(), *([inputs] if inputs.requires_grad else [])]
    with torch.no_grad():
        inferred = module(inputs)
    return [outputs.detach(), inferred, *torch.autograd.grad(outputs, wanted, weights)]


def assert_alike(found, expected, tolerance=2e-4):
    for i, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert ours.shape == theirs.shape
        assert (ours - theirs).norm() <= tolerance * theirs.norm() + 1e-6, i


def shaken(module):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return module


@pytest.mark.parametrize(
    ("channels", "blocks", "window", "size"),
    [((16, 24, 32), 2, 3, 84), ((8, 8, 8), 1, 1, 16), ((24, 16, 40), 0, 2, 20)],
)
def test_the_compact_segmenter(both_ways, channels, blocks, window, size):
    torch.manual_seed(0)
    settings = Architecture(
        architecture="compact", channels=channels, blocks=blocks, lstm_gate="separable"
    )
    network = fast(shaken(build_segmenter(settings, window, size)))
    windows = 255 * torch.rand(2, window, 3, size, size)
    names = "compact_encode_backward", "lstm_windows_backward", "compact_decode_backward"
    assert_alike(*both_ways(lambda: values_and_gradients(network, windows), *names), 1e-3)


@pytest.mark.parametrize("shape", [(1, 3, 42, 42), (3, 3, 43, 43), (2, 1, 24, 24)])
def test_the_compact_trunk(both_ways, shape):
    torch.manual_seed(0)
    trunk, views = fast(CompactTrunk(shape, 4.0)), 255 * torch.rand(3, *shape)
    assert_alike(*both_ways(lambda: values_and_gradients(trunk, views), "small_trunk_backward"))


@pytest.mark.parametrize("seed", range(12))
def test_any_chain_of_dense_layers(both_ways, seed):
    torch.manual_seed(seed)
    rows, *widths = torch.randint(1, 90, (3 + seed % 3,)).tolist()
    rows, widths[-1] = (1, widths[-1]) if seed == 0 else (rows, 1 if seed == 1 else widths[-1])
    modules = []
    for i in range(1, len(widths)):
        modules.append(nn.Linear(widths[i - 1], widths[i]))
        if widths[i] > 2 and torch.rand(()) < 0.6:
            modules.append(nn.LayerNorm(widths[i]))
        modules += [[], [nn.ReLU()], [nn.ELU()], [nn.Tanh()]][(seed + i) % 4]
    chain, inputs = fast(shaken(Mlp(*modules))), torch.randn(rows, widths[0], requires_grad=True)
    assert_alike(*both_ways(lambda: values_and_gradients(chain, inputs), "dense_backward"))
    with frozen():
        chain(inputs).sum().backward()
    assert torch.equal(inputs.grad, *torch.autograd.grad(chain(inputs).sum(), inputs))
    assert all(parameter.grad is None for parameter in chain.parameters())


def test_a_diverged_dense_layer_stays_visible():
    chain = Mlp(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 4), nn.ELU(), nn.Linear(4, 1), nn.Tanh())
    fast(chain)
    assert chain(torch.tensor([[1.0, torch.nan, 0], [1, 2, 3]])).isnan().tolist() == [[1], [0]]


@pytest.mark.parametrize("decay", [0.0, 0.1])
def test_adam(both_ways, decay):
    torch.manual_seed(0)
    start = nn.Sequential(nn.Conv2d(3, 5, 3), nn.Flatten(), nn.Linear(20, 3))
    start, inputs = start.to(memory_format=torch.channels_last), torch.randn(6, 3, 4, 4)

    def trained():
        network = copy.deepcopy(start)
        optimiser = Adam(network.parameters(), 0.01, (0.8, 0.99), weight_decay=decay, fused=True)
        for _ in range(8):
            optimiser.zero_grad()
            network(inputs).square().sum().backward()
            optimiser.step()
        moments = [value for state in optimiser.state.values() for value in state.values()]
        return [*network.parameters(), *moments]

    assert_alike(*both_ways(trained, "adam_step"), 2e-5)


@pytest.mark.parametrize("case", ["amsgrad", "maximize", "double", "transposed", "two groups"])
def test_a_step_that_is_not_the_kernels_is_pytorchs(called, case):
    def trained(kind):
        start = torch.arange(6.0).view(2, 3)
        start = {"double": start.double(), "transposed": start.T}.get(case, start)
        first, second = nn.Parameter(torch.ones(3)), nn.Parameter(start)
        groups = [{"params": [first]}, {"params": [second], "lr": 0.5}]
        options = {case: True} if case in ("amsgrad", "maximize") else {}
        optimiser = kind(groups if case == "two groups" else [first, second], 0.1, **options)
        for _ in range(3):
            optimiser.zero_grad()
            (first.sum() * second.sin().sum()).backward()
            optimiser.step()
        return first, second

    assert all(map(torch.equal, trained(Adam), trained(torch.optim.Adam))) and not called


def test_adam_does_not_write_past_the_state_of_a_smaller_network(called):
    small, large = (nn.Parameter(torch.ones(size)) for size in (2, 200))
    small.grad, large.grad = torch.ones(2), torch.ones(200)
    theirs, ours = Adam([small]), Adam([large])
    theirs.step()
    ours.load_state_dict(theirs.state_dict())
    with pytest.raises(RuntimeError, match="must match"):
        ours.step()
    assert not called


def test_a_swap_with_one_mask_for_all_frames_is_pytorchs(called):
    given = torch.ones(2, 3, 3, 8, 8), torch.ones(2, 1, 8, 8), DeadLeaves(), SwapSettings()
    assert torch.equal(swap(*given, Randomness(0), compose), swap(*given, Randomness(0)))
    assert not called


@pytest.mark.parametrize(("height", "width"), [(32, 32), (20, 28)])
def test_swap(both_ways, height, width):
    torch.manual_seed(0)
    windows, masks = 255 * torch.rand(24, 3, 3, height, width), torch.zeros(24, 3, height, width)
    masks[1:, :, :12, 5:14] = (torch.rand(23, 3, 12, 9) < 0.9).float()
    settings = SwapSettings(speed=0.2, keep=0.5)
    native, plain = both_ways(
        lambda: swap(windows, masks, DeadLeaves(), settings, Randomness(3), compose), "swap_windows"
    )
    assert ((native - plain).abs() > 0.05).float().mean() < 1e-4  # a pixel may lie on a threshold
