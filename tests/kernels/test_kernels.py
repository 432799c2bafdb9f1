"""The C kernels against PyTorch's own operators in double precision."""

import copy
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tstm.kernels import library
from tstm.kernels.accelerate import fast
from tstm.kernels.layers import Finish, layer, rgb_layer
from tstm.kernels.stack import conv_stack
from tstm.segment.convlstm import ConvLstm
from tstm.segment.paper_network import double_and_convolve
from tstm.tensors.device import cpu_threads

needs_gcc = pytest.mark.skipif(
    library.sys.platform != "linux" or not shutil.which("gcc"), reason="the kernels need gcc"
)


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def assert_near(found, exact, tolerance=3e-5):
    assert found.shape == exact.shape
    assert (found - exact).abs().max() <= tolerance * exact.abs().max()


def exactly(module):
    return copy.deepcopy(module).double()


@needs_gcc
def test_the_kernels_build_where_there_is_a_compiler():
    assert library.runs_natively(torch.zeros(1))


@needs_gcc
@pytest.mark.parametrize("seed", range(12))
@torch.no_grad()
def test_every_layer_matches_its_definition_at_any_size(seed):
    rng = np.random.default_rng(seed)
    count, height, width = map(int, (rng.integers(1, 4), *rng.integers(2, 23, 2)))
    inputs, outputs = map(int, 16 * rng.integers(1, 4, 2))
    conv, head = nn.Conv2d(inputs, outputs, 3, padding=1), nn.Conv2d(outputs, 1, 1)
    pictures = torch.randn(count, inputs, height, width)
    plain = exactly(conv)(pictures.double())
    doubled = exactly(conv)(F.interpolate(pictures.double(), scale_factor=2))
    rgb, frames = nn.Conv2d(3, outputs, 3, padding=1), 255 * torch.rand(count, height, 4 * width, 3)
    frames = frames.movedim(3, 1) if seed % 2 else frames.movedim(3, 1).contiguous()

    ours, last, first = (list(module.parameters()) for module in (conv, head, rgb))
    with cpu_threads(1 + (seed == 0)):
        assert_near(layer(ours, pictures, Finish.PLAIN), plain)
        assert_near(layer(ours, pictures, Finish.RELU), plain.relu())
        assert_near(layer(ours, pictures, Finish.POOL), F.max_pool2d(plain.relu(), 2))
        assert_near(layer(ours, pictures, Finish.RELU, True), doubled.relu())
        assert_near(layer(ours, pictures, Finish.HEAD, True, last), exactly(head)(doubled.relu()))
        pooled = F.max_pool2d(exactly(rgb)(frames.double() / 255).relu(), 2)
        assert_near(rgb_layer(first, frames), pooled)


@needs_gcc
@pytest.mark.parametrize("gate", ["dense", "separable"])
@pytest.mark.parametrize(("width", "scale"), [(16, 1), (48, 1), (32, 30)])  # 30 saturates the gates
@torch.no_grad()
def test_the_convlstm_matches_its_definition(gate, width, scale):
    lstm, inputs = fast(ConvLstm(width, gate)), scale * torch.randn(4, 2, width, 5, 7)
    hidden = cell = torch.zeros_like(inputs[0]).double()
    for features, found in zip(inputs.double(), lstm(list(inputs)), strict=True):
        i, f, o, g = exactly(lstm.gates)(torch.cat([features, hidden], 1)).chunk(4, 1)
        cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
        hidden = o.sigmoid() * cell.tanh()
        assert_near(found, hidden, 3e-5 * scale)


@needs_gcc
@pytest.mark.parametrize(
    ("shape", "threads"), [((9, 3, 17, 17), 1), ((2, 15, 40, 15), 1), ((5, 4, 12, 61), 2)]
)
def test_the_trunk_gives_the_definitions_gradients(shape, threads):
    convs = nn.ModuleList([nn.Conv2d(shape[1], 32, 3, 2), *(nn.Conv2d(32, 32, 3) for _ in "ab")])
    pictures = torch.randn(shape) * (torch.rand(shape) < 0.1)  # empty rows, and every kind of span
    pictures[0] = torch.randn(shape[1:])
    twins, same = exactly(convs), pictures.double().requires_grad_()
    exact = twins[2](twins[1](twins[0](same).relu()).relu())
    weights = torch.randn(exact.shape)
    (exact * weights).sum().backward()

    with cpu_threads(threads):
        found = conv_stack(pictures.requires_grad_(), list(convs.parameters()))
        (found * weights).sum().backward()

    assert_near(found, exact)
    pairs = zip([pictures, *convs.parameters()], [same, *twins.parameters()], strict=True)
    for ours, theirs in pairs:
        assert_near(ours.grad, theirs.grad)


@needs_gcc
@torch.no_grad()
def test_a_diverged_weight_is_not_hidden_by_a_relu():
    convs = nn.ModuleList([nn.Conv2d(3, 32, 3, 2), *(nn.Conv2d(32, 32, 3) for _ in "ab")])
    convs[0].weight[0, 0, 0, 0] = torch.nan
    assert conv_stack(torch.ones(1, 3, 15, 15), list(convs.parameters())).isnan().all()


def test_folding_the_upsampling_keeps_values_and_gradients():
    conv = nn.Conv2d(3, 5, 3, padding=1).double()
    features = torch.randn(2, 3, 4, 7, dtype=torch.double, requires_grad=True)
    folded = double_and_convolve(conv, features)
    plain = conv(F.interpolate(features, scale_factor=2))
    torch.testing.assert_close(folded, plain)
    leaves = [features, *conv.parameters()]
    gradients = [torch.autograd.grad(result.sin().sum(), leaves) for result in (folded, plain)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    "unfit",
    [
        torch.zeros(4, 4).double(),
        torch.zeros(4, 4, dtype=torch.int32),
        torch.zeros(4, 4, device="meta"),
        torch.zeros(4, 4).T,
        torch.zeros(1).expand(4, 4),
        torch.zeros(4, 4).to_sparse(),
    ],
)
def test_only_plain_floats_have_their_address_taken(unfit):
    for arguments in ([unfit], [[torch.zeros(1), unfit]]):
        with pytest.raises(library.Unfit):
            library.call("no_such_kernel", *arguments)


@needs_gcc
def test_without_a_compiler_one_warning_names_the_fix(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("TSTM_CC", str(tmp_path / "no-gcc"))
    with torch.no_grad():
        assert fast(ConvLstm(16, "dense"))(2 * [torch.ones(1, 16, 3, 3)])[1].isfinite().all()
    assert not library.runs_natively(torch.zeros(1))
    assert [("Install gcc" in record.message) for record in caplog.records] == [True]


@needs_gcc
def test_another_release_of_the_compiler_gets_its_own_build(tmp_path):
    compiler, names = tmp_path / "cc", []
    for release in (12, 13, 12):
        compiler.write_text(f"#!/bin/sh\necho gcc {release}\n")
        compiler.chmod(0o755)
        names.append(library._fingerprint(str(compiler)))
    assert names[0] == names[2] != names[1]
