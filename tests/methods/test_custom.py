"""The slips that people make in a method of their own."""

import json
import sys
from pathlib import Path

import pytest
import toy

from tstm.cli.main import main
from tstm.rl.replay import Replay

EXAMPLE = (Path(__file__).parents[2] / "examples" / "own_method.py").read_text()
RETURN = 'return metrics | {"mixed_loss": mixed_loss.detach()}'
CORE = "self.sac = kit.SacCore(setup)"


@pytest.fixture
def train(tmp_path, monkeypatch, capsys):
    """Train the example after one edit. Gives the exit status and the messages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [str(tmp_path), *sys.path])
    monkeypatch.setattr("sys.dont_write_bytecode", True)

    def run(old=CORE, new=CORE, *more):
        assert old in EXAMPLE
        source = Path("edited_method.py")
        if not source.exists() or source.read_text() != EXAMPLE.replace(old, new):
            source.write_text(EXAMPLE.replace(old, new))
        sys.modules.pop("edited_method", None)
        flags = "--method edited_method:ColourMix --out run --no-eval --snapshot-seconds 0"
        words = [*toy.SMOKE, "--view.shrink", "1", *flags.split(), *more]
        return main(words), capsys.readouterr().err

    yield run
    sys.modules.pop("edited_method", None)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def updates_due", "def due", "lacks updates_due"),
        ("self.policy =", "self.actor =", "lacks policy"),
        ("self.parts =", "self.pieces =", "lacks parts"),
        ("= self.sac.policy", "= self.sac.actor", "must be a kit.PixelPolicy"),
        ("= self.sac.parts", '= {"count": 0}', "objects with a state_dict"),
        ("@staticmethod\n    def needs(", "def needs(self, ", "static method needs(settings)"),
        ("return kit.Needs()", "kit.Needs()", "must return a kit.Needs"),
        ("self, settings: Settings, setup", "self, setup", "__init__(self, settings, setup)"),
        ("self, replay: kit.Replay", "self", "update(self, replay)"),
    ],
)
def test_a_faulty_class_is_refused_before_anything_is_written(train, old, new, message):
    status, said = train(old, new)
    assert status == 2 and message in said and not Path("run").exists()


@pytest.mark.parametrize(
    ("result", "logged"), [('{"mine": 0.25}', 0.25), ('{"mine": torch.tensor(3)}', 3), ("", None)]
)
def test_an_update_may_return_any_numbers_or_none(train, result, logged):
    assert train(RETURN, f"return {result}")[0] == 0
    last = json.loads(Path("run/rl/metrics.jsonl").read_text().splitlines()[-1])
    assert last["updates"] > 0 and last.get("mine") == logged


@pytest.mark.parametrize(
    ("result", "message"), [('{"mine": features}', "metric 'mine'"), ("mixed_loss", "a dict")]
)
def test_other_results_are_named(train, result, message):
    status, said = train(RETURN, f"return {result}")
    assert status == 2 and message in said


@pytest.mark.parametrize("finished", [True, False])
def test_an_edited_method_is_another_run(train, finished, monkeypatch):
    add = Replay.add

    def interrupted(replay, *rows):
        if replay.count >= 44 and not finished:
            raise KeyboardInterrupt
        add(replay, *rows)

    monkeypatch.setattr(Replay, "add", interrupted)
    for comment in ("", "  # only a comment"):
        assert train(CORE, CORE + comment)[0] == (0 if finished else 130)
    status, said = train("/ 2)", "/ 3)")
    assert status == 2 and "its method had another source" in said
    assert ("--accept-edits" in said) != finished

    narrow = "setup.networks.model_copy(update={'hidden': 7})"
    edit = f"self.sac = kit.SacCore(kit.Setup(**vars(setup) | {{'networks': {narrow}}}))"
    status, said = train(CORE, edit, "--accept-edits")
    assert status == 2 and ("other code" if finished else "does not fit the method's") in said
    monkeypatch.setattr(Replay, "add", add)
    assert train("/ 2)", "/ 3)", "--accept-edits")[0] == (2 if finished else 0)
    assert ("earlier_sources" in json.loads(Path("run/run.json").read_text())) != finished


def test_what_a_method_draws_from_global_generators_follows_the_seed(train):
    noisy = "torch.nn.functional.dropout(views, 0.5) * (1 + __import__('random').random())"
    policies = []
    for out in ("one", "two"):
        assert train("self.mix(views))", f"{noisy})", "--out", out)[0] == 0
        policies.append(Path(out, "policy.safetensors").read_bytes())
    assert policies[0] == policies[1]


def test_a_baseline_warns_of_flags_for_the_segmenter(tmp_path, capsys):
    flags = "--method sac --view.shrink 1 --labels motion --segmenter.distil false --no-eval"
    assert main([*toy.SMOKE, *flags.split(), "--out", str(tmp_path / "run")]) == 0
    (line,) = (line for line in capsys.readouterr().err.splitlines() if "no segmenter" in line)
    assert "--labels" in line and "--segmenter.distil" in line
