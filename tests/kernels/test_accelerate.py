"""Kernels go in only where they compute exactly what the module would."""

import copy
import json
import pickle
from contextlib import nullcontext

import pytest
import torch
import toy
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

import tstm
from tstm.kernels.accelerate import accelerate, fast, plain
from tstm.kernels.library import unfused
from tstm.policy.networks import PaperTrunk, mlp
from tstm.policy.small_trunks import CompactTrunk
from tstm.policy.trunk import Mlp
from tstm.segment.settings import Architecture
from tstm.segment.store import build_segmenter

COMPACT = Architecture(architecture="compact", channels=(8, 8, 8), lstm_gate="separable")
PAPER = Architecture(channels=(16, 16, 16))
NETWORKS = {
    "mlp": (lambda: mlp(5, 8, 2, nn.LayerNorm), (3, 5)),
    "compact trunk": (lambda: CompactTrunk((2, 3, 30, 30), 4.0), (2, 2, 3, 30, 30)),
    "paper trunk": (lambda: PaperTrunk((1, 3, 45, 45)), (1, 1, 3, 45, 45)),
    "compact segmenter": (lambda: build_segmenter(COMPACT, 2, 16), (1, 2, 3, 16, 16)),
    "paper segmenter": (lambda: build_segmenter(PAPER, 2, 16), (1, 2, 3, 16, 16)),
}
LAYERS = [
    ("mlp", "3", "dense"),
    ("compact trunk", "convs.1", "small_trunk"),
    ("paper trunk", "convs.4", "stem"),
    ("compact segmenter", "blocks.0.0", "compact_encode"),
    ("compact segmenter", "head", "compact_decode"),
    ("compact segmenter", "lstms.0.gates.1", "lstm_separable"),
    ("paper segmenter", "down2", "convolve_rgb"),
    ("paper segmenter", "lstms.0.gates", "lstm_from_gates"),
]
"""A layer of a network, and the kernel that computes it."""


def built(name):
    torch.manual_seed(0)
    build, shape = NETWORKS[name]
    network = build().eval()
    if hasattr(network, "lstms"):
        del network.lstms[1]
    return network, 255 * torch.rand(shape)


def subclassed(layer):
    class Doubled(type(layer)):
        def forward(self, inputs):
            return 2 * super().forward(inputs)

    layer.__class__ = Doubled


CHANGES = {
    "spectral_norm": lambda layer: nn.utils.spectral_norm(layer),
    "parametrised spectral_norm": lambda layer: parametrizations.spectral_norm(layer).eval(),
    "parametrisation": lambda layer: parametrize.register_parametrization(layer, "bias", nn.Tanh()),
    "pruning": lambda layer: prune.l1_unstructured(layer, "bias", 0.5),
    "hook": lambda layer: layer.register_forward_hook(lambda _, __, output: 2 * output),
    "pre-hook": lambda layer: layer.register_forward_pre_hook(lambda _, inputs: 2 * inputs[0]),
    "backward hook": lambda layer: layer.register_full_backward_hook(lambda *_: None),
    "own forward": lambda layer: setattr(layer, "forward", layer.forward),
    "subclass": subclassed,
    "no bias": lambda layer: setattr(layer, "bias", None),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("name", "layer", "kernel"), LAYERS)
@torch.no_grad()
def test_a_layer_that_is_changed_later_runs_in_pytorch(called, name, layer, kernel, change):
    network, inputs = built(name)
    assert not accelerate(network)["left"]
    network(inputs)
    assert kernel in called
    called.clear()

    CHANGES[change](network.get_submodule(layer))
    found = network(inputs)

    assert kernel not in called and len(accelerate(network)["left"]) == 1
    torch.testing.assert_close(found, plain(network)(inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "layer", "other", "cause"),
    [
        ("mlp", "2", nn.GELU(), "GELU"),
        ("mlp", "2", nn.ELU(0.5), "alpha"),
        ("mlp", "1", nn.LayerNorm(8, eps=1.0), "LayerNorm"),
        ("mlp", "1", nn.LayerNorm(8, elementwise_affine=False), "LayerNorm"),
        ("compact trunk", "convs.2", nn.Conv2d(32, 32, 3, padding=1), "padding"),
        ("compact trunk", "convs.2", nn.Conv2d(32, 6, 3), "parameters"),
        ("paper trunk", "convs.3", nn.Identity(), "Identity"),
        ("compact segmenter", "down1.1", nn.Tanh(), "Tanh"),
        ("compact segmenter", "head", nn.Conv2d(8, 4, 3, 1, 1, padding_mode="reflect"), "padding"),
        ("paper segmenter", "down3", nn.Conv2d(16, 16, 3, 1, 2, dilation=2), "dilation"),
    ],
)
@torch.no_grad()
def test_a_swapped_layer_is_computed_and_named(called, name, layer, other, cause):
    network, inputs = built(name)
    fast(network).set_submodule(layer, other)
    found = network(inputs)
    assert cause in accelerate(network)["left"][""]
    torch.testing.assert_close(found, plain(network)(inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("fault", ["double", "meta", "transposed", "narrow"])
@pytest.mark.parametrize(("name", "layer", "_"), LAYERS)
def test_an_unfit_weight_gives_what_pytorch_gives(called, name, layer, _, fault, grad):
    network, inputs = built(name)
    weight = network.get_submodule(layer).weight.detach()
    network.get_submodule(layer).weight = nn.Parameter(
        {
            "double": weight.double(),
            "meta": weight.to("meta"),
            "transposed": weight.transpose(0, 1).contiguous().transpose(0, 1),
            "narrow": weight[:, :-1].clone(),
        }[fault]
    )
    with torch.set_grad_enabled(grad):
        assert_same_outcome(network, inputs)


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_an_unusual_input_gives_what_pytorch_gives(called, name, grad):
    network, inputs = built(name)
    smaller = [inputs.narrow(axis, 0, inputs.shape[axis] - 1) for axis in range(inputs.dim())]
    others = inputs.double(), inputs[None], inputs[0], inputs[..., :4, :4], inputs.mT
    with torch.set_grad_enabled(grad):
        for unusual in (*smaller, *others, inputs[:1].expand(3, *inputs.shape[1:])):
            assert_same_outcome(network, unusual)


def assert_same_outcome(network, inputs):
    try:
        expected = plain(network)(inputs)
    except (RuntimeError, ValueError, IndexError) as error:
        with pytest.raises(type(error)):
            fast(network)(inputs)
    else:
        found = fast(network)(inputs)
        assert found.shape == expected.shape
        if not expected.is_meta and all(p.is_cpu for p in network.parameters()):
            torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", NETWORKS)
@torch.no_grad()
def test_copies_keep_their_kernels_and_plain_takes_them_out(called, name):
    network, inputs = built(name)
    kinds, names, before = [*map(type, network.modules())], [*network.state_dict()], network(inputs)
    assert not called
    found = fast(network)(inputs)
    used = called.copy()
    assert used and [*network.state_dict()] == names
    for twin in (copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
        called.clear()
        assert torch.equal(twin(inputs), found) and called == used
        assert torch.equal(plain(twin)(inputs), before) and [*map(type, twin.modules())] == kinds


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("way", ["compile", "export", "autocast", "unfused", "global hook"])
@torch.no_grad()
def test_whatever_watches_the_operators_gets_them(called, name, way):
    network, inputs = built(name)
    expected, run, context = network(inputs), fast(network), nullcontext()
    if way == "compile":
        run = torch.compile(network, fullgraph=True, backend="eager")
    elif way == "export":
        run = torch.export.export(network, (inputs,)).module()
    elif way == "global hook":
        context = nn.modules.module.register_module_forward_hook(lambda *_: None)
    else:
        context = unfused() if way == "unfused" else torch.autocast("cpu", torch.bfloat16)
    with context:
        found = run(inputs)
    assert not called
    assert (found - expected).norm() <= (0.05 if way == "autocast" else 1e-5) * expected.norm()


def test_the_report_says_what_was_left_and_why(called, monkeypatch):
    class Mine(Mlp):
        pass

    head = mlp(4, 8, 1, None)
    parts = {
        "critic": nn.ModuleDict({"head": head, "own": nn.Sequential(nn.Linear(2, 2), nn.ReLU())}),
        "again": head,
        "mine": Mine(nn.Linear(2, 2)),
        "wide": mlp(4, 1024, 1, None),
        "away": mlp(4, 8, 1, None).to("meta"),
        "teacher": built("paper segmenter")[0],
        "optimiser": torch.optim.SGD(head.parameters()),
    }
    assert accelerate(parts) == {
        "replaced": {
            "critic.head": "values and gradients",
            "teacher": "values",
            "teacher.lstms.0": "values",
        },
        "left": {
            "critic.own.0": "no kernel takes this Linear",
            "mine": "it is of a subclass, Mine",
            "wide": "PyTorch is as fast at its size",
            "away": "it has a Parameter of torch.float32 on meta",
        },
    }
    monkeypatch.setenv("TSTM_NATIVE", "0")
    assert "switched off" in accelerate(head)["left"][""]


OWN_METHOD = """
from torch import nn
from tstm.methods.sac import Sac

class Normed(Sac):
    def __init__(self, settings, setup):
        super().__init__(settings, setup)
        for critic in (self.sac.critic, self.sac.target_critic):
            nn.utils.spectral_norm(critic.q1[0])
        self.sac.critic.q2 = nn.Sequential(*self.sac.critic.q2)
"""


def test_a_run_records_its_kernels_and_loads_with_them(called, toy_run):
    for stage in ("teacher", "student", "rl"):
        report = json.loads((toy_run / stage / "done.json").read_text())["kernels"]
        assert report["replaced"] and all("BatchNorm" in why for why in report["left"].values())
    for network in (tstm.load_policy(toy_run), tstm.load_segmenter(toy_run)):
        kinds = [*map(type, network.modules())]
        assert kinds == [*map(type, fast(network).modules())]


def test_a_method_may_change_the_heads_of_its_core(called, tmp_path, monkeypatch):
    (tmp_path / "normed.py").write_text(OWN_METHOD)
    monkeypatch.chdir(tmp_path)
    settings = toy.SMALL | {"env.size": 48, "steps": 12, "loop.random_steps": 4, "sac.batch": 4}
    run = tstm.train(
        toy.TASK, recipe="smoke", method="normed:Normed", settings=settings, threads=1, out="run"
    )
    done = json.loads((run.path / "rl" / "done.json").read_text())
    assert done["updates"] and "actor.mlp" in done["kernels"]["replaced"]
    assert "hook" in done["kernels"]["left"]["critic.q1"]
    assert "critic.q2.0" in done["kernels"]["left"]
