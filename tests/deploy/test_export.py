"""The exported file gives the Python policy's actions, whatever the method and the recipe."""

import json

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
        segmenter = build_segmenter(chosen.segmenter.student, chosen.window, SIZE).eval()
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
    return Trained("toy", chosen, facts, policy.eval().requires_grad_(False))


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
    policy, seen = exported(trained, tmp_path), windows(trained.policy.window)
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


def test_the_cache_is_used_when_it_fits_and_ignored_when_not(tmp_path):
    trained = untrained()
    cached, seen = exported(trained, tmp_path), windows(trained.policy.window)
    plain = exported(trained, tmp_path, cache=False)
    assert [i.name for i in onnx.load(plain.path).graph.input] == ["frames"]
    rng, black = np.random.default_rng(0), np.zeros_like(seen[:1])
    nudged = seen[1:2].copy()
    nudged[0, 0, 5, 5] ^= 128
    for window in (black, seen[:1], nudged, *(seen[[i]] for i in rng.integers(6, size=12))):
        np.testing.assert_allclose(
            cached.run(window)["action"], plain.run(window)["action"], atol=2e-5, rtol=0
        )
    cached.run(seen[:1])
    cached._cache[:, cached.window * SIZE :] = 0  # the features, and not the checksums
    assert np.abs(cached.run(seen[1:2])["action"] - plain.run(seen[1:2])["action"]).max() > 1e-3


def test_frames_go_in_and_masks_come_out_as_the_environment_declared(tmp_path):
    trained = untrained(settings={"env.flip": True, "env.channel_order": "bgr"})
    policy, upright = exported(trained, tmp_path), windows(trained.policy.window)
    masks, actions = (
        trained.policy.perception.segmenter.segment(upright),
        trained.policy.act(upright),
    )
    outputs = policy.run(upright[:, :, ::-1, :, ::-1])
    np.testing.assert_allclose(outputs["action"], in_own_units(actions), atol=1e-4, rtol=0)
    assert (outputs["mask"][:, ::-1] != masks).mean() < 1e-3
    assert (policy.segment(upright) != masks).mean() < 1e-3
    np.testing.assert_allclose(policy.act(upright)[:, :2], actions[:, :2], atol=1e-4)


class Branching(Actor):
    def __init__(self):
        super().__init__()
        self.level = torch.nn.Parameter(torch.ones(1, 3))

    def forward(self, views):
        level = self.level * views.mean().tanh()
        return level if views.sum() > 0 else -level


def test_an_actor_that_tracing_gets_wrong_is_refused_and_the_old_file_stays(tmp_path):
    trained, path = untrained("sac"), tmp_path / "policy.onnx"
    trained.policy.actor = Branching()
    path.write_bytes(b"old")
    with pytest.raises(UserError, match="actions differ"):
        write_export(trained, path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


@pytest.fixture(scope="module")
def toy_file(toy_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "größe 1.ONNX"
    assert main(["export", str(toy_run), "--out", str(path)]) == 0
    assert list(path.parent.iterdir()) == [path]
    return path


def test_the_file_is_valid_and_describes_itself(toy_file, toy_run):
    model = onnx.load(toy_file, format="protobuf")
    onnx.checker.check_model(model, full_check=True)
    about = {entry.key: entry.value for entry in model.metadata_props}
    frames, action = model.graph.input[0], model.graph.output[0]
    shape = [d.dim_param or d.dim_value for d in frames.type.tensor_type.shape.dim]
    assert shape == ["batch", int(about["window"]), 32, 32, 3]
    assert all(words in frames.doc_string for words in ("0..255", "RGB", "oldest frame first"))
    assert "own units" in action.doc_string and json.loads(about["action_low"]) == [-1, -1]
    assert str(toy_run.parent).encode() not in toy_file.read_bytes()


def test_a_file_scores_as_its_run_does_on_any_number_of_cores(toy_file, toy_run, capsys):
    options = ["--scenes", "train", "--episodes", "4", "--task", toy.SIGNED_TASK, "--json"]
    results = []
    for subject, threads in ((toy_run, "1"), (toy_file, "2")):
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
    mistakes = {
        "ends in .onnx": ["export", toy_run, "--out", tmp_path / "policy.pt"],
        "has no run.json": ["export", tmp_path, "--out", tmp_path / "new.onnx"],
        "does not exist": ["eval", tmp_path / "absent.onnx"],
        "cut.onnx is damaged": ["eval", tmp_path / "cut.onnx"],
        "without tstm's metadata": ["eval", altered("foreign.onnx")],
        "Upgrade tstm": ["eval", altered("newer.onnx", tstm_format="99")],
        "incomplete": ["eval", altered("bare.onnx", tstm_format="1")],
        "--task toy:Toy-v0": ["eval", toy_file],
        "Name its run folder": ["eval", toy_file, "--true-masks"],
        "this policy gives 2": ["eval", toy_file, "--task", "Pendulum-v1"],
    }
    for cause, words in mistakes.items():
        assert main(list(map(str, words))) == 2
        assert cause in capsys.readouterr().err
    assert not (tmp_path / "new.onnx").exists()
    with pytest.raises(UserError, match="takes uint8"):
        tstm.load_policy(toy_file).act(FRAMES)
