"""The exported file gives the Python policy's actions, whatever the method and the recipe.

An export with a segmenter takes ten seconds, so most of those run only with TSTM_TEST_WIDE=1.
"""

import json
import os
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
import toy

import tstm
from tstm.cli.main import main
from tstm.core.errors import UserError
from tstm.deploy.policy import ExportedPolicy
from tstm.exporting.write import write_export
from tstm.media.leaves import DeadLeaves
from tstm.methods.table import METHODS
from tstm.policy.acting import Actor
from tstm.recipes.resolve import resolve_recipe
from tstm.rl.guard import UNMEASURED, Guard
from tstm.run.job import EnvFacts
from tstm.run.policy_file import Trained, build_learner
from tstm.segment.store import build_segmenter

LOW, HIGH = np.array([0.0, -3.0, 2.0]), np.array([10.0, 0.5, 2.0])
SIZE = 56
FRAMES = DeadLeaves().draw(np.random.default_rng(1), 12, SIZE)


def untrained(method="tstm", recipe="quick", settings=None):
    """Random weights that keep about half of a frame, and whose actions follow the picture."""
    small = {"env.size": SIZE, "networks.hidden": 16, "networks.features": 8}
    chosen = resolve_recipe("toy", recipe, small | {"method": method} | (settings or {}))
    segmenter = None
    if chosen.needs.segmenter:
        student, parts = chosen.segmenter.student, range(1, min(chosen.segmenter.parts, 3) + 1)
        segmenter = build_segmenter(student, chosen.window, SIZE, parts=parts).eval()
        sample = torch.tensor(windows(chosen.window)).movedim(-1, 2).float()
        with torch.no_grad():
            segmenter.head.bias.zero_()
            segmenter.head.weight /= segmenter(sample).std()
            segmenter.head.bias -= clear_threshold(segmenter(sample))
    facts = EnvFacts(LOW.tolist(), HIGH.tolist(), 2, 10, True)
    clip = tstm.Clip(FRAMES, FRAMES[..., 0] > 127)
    policy = build_learner(chosen, facts, segmenter, DeadLeaves(), clips=[clip])[0].policy
    random = torch.Generator().manual_seed(0)
    for weight in policy.actor.parameters():
        if weight.dim() > 1:
            weight.data.normal_(0, (1.5 / weight[0].numel()) ** 0.5, generator=random)
    return Trained("toy", chosen, facts, policy.eval().requires_grad_(False), UNMEASURED)


def clear_threshold(logits):
    """A value near the mean and far from every logit, so that no processor's rounding flips one."""
    near = logits[(logits - logits.mean()).abs() < 0.5].sort().values
    widest = near.diff().argmax()
    assert near[widest + 1] - near[widest] > 1e-4
    return near[widest : widest + 2].mean()


def windows(length, count=6):
    return np.stack([FRAMES[start : start + length] for start in range(count)])


def in_own_units(unit):
    return LOW + (unit + 1) / 2 * (HIGH - LOW)


def exported(trained, folder, **options):
    write_export(trained, folder / "policy.onnx", **options)
    return ExportedPolicy(folder / "policy.onnx")


@pytest.mark.skipif(not os.environ.get("TSTM_TEST_WIDE"), reason="slow: set TSTM_TEST_WIDE=1")
@pytest.mark.parametrize(
    ("method", "recipe", "settings"),
    [
        *((method, "quick", {}) for method in METHODS),
        *((method, "paper", {}) for method in ("tstm", "madi", "simgrl")),
        ("tstm", "code", {"segmenter.student.lstm_layers": 1}),
        ("tstm", "quick", {"view.centred": False, "view.stack": 1}),
        ("tstm", "quick", {"view.glimpse.colour": False, "window": 1}),
        ("tstm", "quick", {"view.glimpse.follow": False}),
        ("tstm", "quick", {"view.glimpse.outline": True}),
    ],
    ids=str,
)
def test_actions_match_step_by_step_and_in_a_batch(tmp_path, method, recipe, settings):
    trained = untrained(method, recipe, settings)
    assert_matches(trained, exported(trained, tmp_path))


def assert_matches(trained, policy):
    seen = windows(trained.policy.window)
    wanted = in_own_units(trained.policy.act(seen))
    assert wanted[:, 0].std() > 2e-3
    stepped = np.concatenate([policy.run(window[None])["action"] for window in seen])
    together = policy.run(seen)
    assert stepped.dtype == np.float32
    np.testing.assert_allclose(stepped, wanted, atol=1e-4, rtol=0)
    np.testing.assert_allclose(together["action"], wanted, atol=1e-4, rtol=0)
    assert policy.has_masks == trained.recipe.needs.segmenter
    if policy.has_masks:
        masks = trained.policy.perception.segmenter.segment(seen)
        assert 0.05 < masks.mean() < 0.95 and (together["mask"] != masks).mean() < 1e-3
        np.testing.assert_allclose(together["coverage"], masks.mean((1, 2)), atol=1e-3)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A policy with a glimpse, whose frames come upside down and as BGR, and its file."""
    declared = {"env.flip": True, "env.channel_order": "bgr"}
    trained = untrained(settings=declared | {"window": 3, "view.glimpse.outline": True})
    return trained, exported(trained, tmp_path_factory.mktemp("awkward"))


def test_a_mask_whose_parts_are_too_small_for_its_camera_has_no_coverage(tmp_path):
    trained = untrained(settings={"window": 1, "env.cameras": ["left", "right"]})
    seen = np.stack([windows(1), windows(1)[::-1]], 2)
    views, masks = trained.policy.look(seen)
    sides = 10 * views[..., -20:-2].unflatten(-1, (3, 6))[..., 5].numpy()
    sizes = (sides**2).prod(-1) ** (1 / 3)
    ordered = np.sort(sizes[:, 0])
    least = [float(ordered[1:3].mean()), float(ordered[3:5].mean())]
    policy = exported(replace(trained, guard=Guard([[0.0, 0.0], [1.0, 1.0]], least)), tmp_path)
    outputs = policy.run(seen)
    assert (sizes < least).sum(0).tolist() == [2, 4]
    shares = (masks > 0.5).float().mean((2, 3)).numpy()
    np.testing.assert_allclose(outputs["coverage"], shares * (sizes >= least), atol=1e-3)
    assert outputs["mask"].any((2, 3)).all()


def test_the_cache_is_used_when_it_fits_and_ignored_when_not(awkward):
    (trained, policy), seen = awkward, windows(3)

    def gap(window):
        return np.abs(policy.act(window) - trained.policy.act(window))[:, :2].max()

    rng, black = np.random.default_rng(0), np.zeros_like(seen[:1])
    nudged = seen[1:2].copy()
    nudged[0, 0, 5, 5] ^= 128
    for window in (black, seen[:1], nudged, *(seen[[i]] for i in rng.integers(6, size=12))):
        assert gap(window) < 1e-4
    for rows in ([0, 2, 4], [1, 3, 5], [2, 0, 1]):  # the cache fits no row, then all, then one
        assert gap(seen[rows]) < 1e-4
    policy.act(seen[:1])
    policy._cache[:, policy.window * SIZE :] = 0  # the features, and not the checksums
    assert gap(seen[1:2]) > 1e-3
    policy._cache = None


def test_frames_go_in_and_masks_come_out_as_the_environment_declared(awkward):
    (trained, policy), upright = awkward, windows(3)
    masks, actions = (
        trained.policy.perception.segmenter.segment(upright),
        trained.policy.act(upright),
    )
    outputs = policy.run(upright[:, :, ::-1, :, ::-1])
    np.testing.assert_allclose(outputs["action"], in_own_units(actions), atol=1e-4, rtol=0)
    np.testing.assert_allclose(outputs["coverage"], masks.mean((1, 2)), atol=1e-3)
    assert 0.05 < masks.mean() < 0.95 and (outputs["mask"][:, ::-1] != masks).mean() < 1e-3
    assert (policy.segment(upright) != masks).mean() < 1e-3


class Own(Actor):
    def __init__(self, rule):
        super().__init__()
        self.level, self.rule = torch.nn.Parameter(torch.ones(1, 3)), rule

    def forward(self, views):
        return self.level * self.rule(views)


def test_an_actor_may_count_its_batch_and_mix_the_types_of_bounds(tmp_path):
    trained = untrained("sac")
    trained.policy.actor = Own(lambda v: (v.reshape(len(v), -1) / 255).mean(1, True).clamp(0.1, 1))
    assert_matches(trained, exported(trained, tmp_path))


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (lambda views: views.mean((1, 2, 3, 4))[:, None] if views.sum() > 0 else 0, "no branch"),
        (lambda views: torch.rand_like(views[:, 0, 0, 0, :3]), "actions differ"),
    ],
)
def test_an_actor_that_does_not_translate_is_refused_and_the_old_file_stays(
    tmp_path, capfd, rule, cause
):
    trained, path = untrained("sac"), tmp_path / "policy.onnx"
    trained.policy.actor = Own(rule)
    path.write_bytes(b"old")
    with pytest.raises(UserError, match=cause):
        write_export(trained, path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"
    assert capfd.readouterr() == ("", "")


@pytest.fixture(scope="module")
def toy_file(toy_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "größe 1.ONNX"
    assert main(["export", str(toy_run), "--out", str(path), "--no-cache"]) == 0
    assert list(path.parent.iterdir()) == [path]
    return path


def test_the_file_is_valid_and_describes_itself(toy_file, toy_run):
    model = onnx.load(toy_file, format="protobuf")
    onnx.checker.check_model(model, full_check=True)
    about = {entry.key: entry.value for entry in model.metadata_props}
    (frames,), action = model.graph.input, model.graph.output[0]
    shape = [d.dim_param or d.dim_value for d in frames.type.tensor_type.shape.dim]
    assert shape == ["batch", int(about["window"]), 32, 32, 3]
    assert all(words in frames.doc_string for words in ("0..255", "RGB", "oldest frame first"))
    assert "own units" in action.doc_string and json.loads(about["action_low"]) == [-1, -1]
    assert str(toy_run.parent).encode() not in toy_file.read_bytes()


def test_frames_feed_only_a_cast_as_tensorrt_needs(awkward):
    model = onnx.load(awkward[1].path)
    onnx.checker.check_model(model, full_check=True)
    branches = [a.g for node in model.graph.node for a in node.attribute if a.HasField("g")]
    nodes = [node for graph in (model.graph, *branches) for node in graph.node]
    assert [node.op_type for node in nodes if "frames" in node.input] == ["Cast"]
    assert tstm.__path__[0].encode() not in model.SerializeToString()


def test_a_file_scores_as_its_run_does_on_any_number_of_cores(toy_file, own_toy_run, capsys):
    options = ["--scenes", "train", "--episodes", "4", "--task", toy.SIGNED_TASK, "--json"]
    results = []
    for subject, threads in ((own_toy_run, "1"), (toy_file, "2")):
        capsys.readouterr()
        assert main(["eval", str(subject), *options, "--threads", threads]) == 0
        results.append(json.loads(capsys.readouterr().out))
    ours, theirs = (result.pop("scenes")["train"] for result in results)
    assert results[0] == results[1]
    assert np.ptp(ours["returns"]) > 0.01
    assert theirs["returns"] == pytest.approx(ours["returns"], abs=1e-3)
    assert theirs["mask_iou"] == pytest.approx(ours["mask_iou"], abs=1e-2)


def test_mistakes_are_refused_with_their_cause(toy_file, toy_run, tmp_path, capsys):
    def altered(name, **entries):
        model = onnx.load(toy_file, format="protobuf")
        onnx.helper.set_model_props(model, entries)
        onnx.save(model, tmp_path / name)
        return tmp_path / name

    (tmp_path / "cut.onnx").write_bytes(toy_file.read_bytes()[:5000])
    theirs = ExportedPolicy(toy_file).about.entries() | {"task": "their_env:make"}
    mistakes = {
        "ends in .onnx": ["export", toy_run, "--out", tmp_path / "policy.pt"],
        "has no run.json": ["export", tmp_path, "--out", tmp_path / "new.onnx"],
        "does not exist": ["eval", tmp_path / "absent.onnx"],
        "cut.onnx is damaged": ["eval", tmp_path / "cut.onnx"],
        "without tstm's metadata": ["eval", altered("foreign.onnx")],
        "Upgrade tstm": ["eval", altered("newer.onnx", tstm_format="99")],
        "incomplete": ["eval", altered("bare.onnx", tstm_format="1")],
        "--trust their_env": ["eval", altered("theirs.onnx", **theirs)],
        "Name its run folder": ["eval", toy_file, "--true-masks"],
        "this policy gives 2": ["eval", toy_file, "--task", "Pendulum-v1"],
    }
    for cause, words in mistakes.items():
        assert main(list(map(str, words))) == 2
        assert cause in capsys.readouterr().err
    assert not (tmp_path / "new.onnx").exists()
    with pytest.raises(UserError, match="takes uint8"):
        tstm.load_policy(toy_file).act(FRAMES)
