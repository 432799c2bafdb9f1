"""Which edits make other code, and which do not."""

import argparse
import importlib
import sys
from functools import partial

import gymnasium as gym
import pytest
import toy

from tstm.core.source import source_digest
from tstm.core.workers import is_portable
from tstm.envs.tasks import find_task

FILES = {
    "mine.py": '''"""About."""
import gymnasium as gym
from parts.physics import pull

SPEED, MODEL = 2, "arm.xml"
UNUSED = 5

class Arm:
    """An arm."""
    def step(self):
        return pull(SPEED), MODEL  # a comment

class Other:
    size = 1

def make():
    return gym.make("Arm-v0")

gym.register("Arm-v0", "mine:Arm", max_episode_steps=50)
gym.register("Other-v0", Other, max_episode_steps=60)

if __name__ == "__main__":
    print("seed", 0)
''',
    "parts/physics.py": "from .units import G\ndef pull(x): return G * x\ndef idle(): return 1",
    "parts/units.py": "G = 9.8",
    "arm.xml": "<mujoco/>",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tstm.core.source_files._read", {})
    monkeypatch.setattr("tstm.core.source_files._set_outside", {})
    (tmp_path / "parts").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize(
    ("file", "old", "new", "counts"),
    [
        ("mine.py", "a comment", "another", False),
        ("mine.py", "An arm.", "The arm.", False),
        ("mine.py", "pull(SPEED)", "pull( SPEED )", False),
        ("mine.py", "size = 1", "size = 2", False),
        ("mine.py", "UNUSED = 5", "import os\nUNUSED = 6", False),
        ("mine.py", "steps=60", "steps=61", False),
        ("mine.py", '"seed", 0', '"seed", 1', False),
        ("parts/physics.py", "return 1", "return 2", False),
        ("mine.py", "pull(SPEED)", "-pull(SPEED)", True),
        ("mine.py", "= 2,", "= 3,", True),
        ("mine.py", "steps=50", "steps=51", True),
        ("mine.py", "UNUSED = 5", "Arm.step = None", True),
        ("parts/physics.py", "G * x", "G + x", True),
        ("parts/units.py", "9.8", "1.6", True),
        ("arm.xml", "<mujoco/>", "<mujoco> </mujoco>", True),
    ],
)
def test_an_edit_counts_if_the_name_rests_on_it(project, file, old, new, counts):
    before = source_digest("mine:make")
    assert old in FILES[file]
    (project / file).write_text(FILES[file].replace(old, new))
    assert (source_digest("mine:make") != before) == counts
    assert "mine" not in sys.modules


def test_a_worker_is_not_given_code_that_was_edited_meanwhile(project):
    source_digest("mine:make")
    assert is_portable("anything")
    (project / "parts/units.py").write_text("G = 1.6")
    assert not is_portable("anything")


def script(text, **values):
    """The source of the task `make`, as a script or a notebook defines it."""
    scope = {
        "__name__": "__main__",
        "toy": toy,
        "partial": partial,
        "Space": argparse.Namespace,
        **values,
    }
    exec(text, scope)
    return find_task(scope["make"]).source


@pytest.mark.parametrize(
    "text",
    [
        "make = lambda: toy.Toy({!r})",
        "kind = {!r}\nmake = lambda: toy.Toy(kind)",
        "make = (lambda kind: lambda: toy.Toy(kind))({!r})",
        "make = lambda kind={!r}: toy.Toy(kind)",
        "make = partial(toy.Toy, background={!r})",
        "options = dict(background={!r})\nmake = lambda: toy.Toy(**options)",
        "class Mine(toy.Toy):\n    kind = {!r}\nmake = lambda: Mine()",
        "ns = Space(a={{'b': {!r}}})\nmake = lambda: (ns, toy.Toy())[1]",
        "env = toy.Toy({!r})\nmake = lambda: env",
        "def kind():\n    return {!r}\ndef make():\n    return toy.Toy(kind())",
    ],
)
def test_factories_of_a_script_differ_by_their_code_and_values(text):
    plain, again, stripes = (script(text.format(kind)) for kind in ("plain", "plain", "stripes"))
    assert plain == again != stripes


def test_values_that_a_factory_does_not_use_do_not_count():
    def source(kind, seed):
        values = {"args": argparse.Namespace(kind=kind, seed=seed), "seed": seed}
        text = "make = lambda: toy.Toy(args.kind, table['mode'])"
        return script(text, table={"mode": None, "seed": seed}, **values)

    assert source("plain", 0) == source("plain", 1) != source("stripes", 0)


@pytest.mark.parametrize(
    "text",
    [
        "import os\nmake = lambda: toy.Toy(os.environ.get('KIND', 'plain'))",
        "make = lambda: toy.Toy(table.get('kind', 'plain'))",
        "make = lambda: toy.Toy().action_space.seed(seed + table['seed'])",
        "def make():\n    log.append(1)\n    return toy.Toy()",
        "def make():\n    global count\n    count += 1\n    return toy.Toy()",
    ],
)
def test_what_changes_from_run_to_run_does_not_count(monkeypatch, text):
    first = script(text, table={"seed": 0}, log=[], count=0, seed=0)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert script(text, table={"seed": 1}, log=[1], count=1, seed=1) == first


@pytest.fixture
def importable(project, monkeypatch):
    monkeypatch.syspath_prepend(project)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.setattr("gymnasium.envs.registration.registry", registry := dict(gym.registry))
    monkeypatch.setattr(gym, "registry", registry)

    def unload():
        for name in ("mine", "parts", "parts.physics", "parts.units"):
            sys.modules.pop(name, None)

    yield unload
    unload()


@pytest.mark.parametrize(
    "text",
    [
        "def make():\n    import mine\n    return gym.make('Arm-v0')",
        "make = lambda: gym.make('mine:Arm-v0')",
    ],
)
@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_the_digest_is_of_the_code_that_this_process_runs(project, importable, text):
    first = script(text, gym=gym)
    importlib.import_module("mine")
    assert script(text, gym=gym) == first
    (project / "parts/units.py").write_text("G = 1.6")
    assert script(text, gym=gym) == first and not is_portable("anything")
    importable()
    assert script(text, gym=gym) != first


@pytest.mark.parametrize(
    ("change", "counts"),
    [
        ("knobs.GAIN = 2", True),
        ("knobs.Knob.friction = 0.2", True),
        ("knobs.TABLE['mass'] = 3", True),
        ("knobs.GAIN = 1", False),
        ("knobs.Knob().turn()", False),
    ],
)
def test_a_constant_that_a_script_sets_counts_and_keeps_workers_away(
    project, importable, change, counts
):
    (project / "knobs.py").write_text(
        "GAIN = 1\nTABLE = {'mass': 1}\nSTATE = {'turns': 0}\nCALLS = 0\n"
        "class Knob:\n    friction = 0.1\n    made = 0\n"
        "    def turn(self):\n        global CALLS\n        CALLS += GAIN * TABLE['mass']\n"
        "        STATE['turns'] += 1\n        Knob.made += 1\n"
    )
    knobs, before = importlib.import_module("knobs"), source_digest("knobs:Knob")
    exec(change, {"knobs": knobs})
    after = source_digest("knobs:Knob")
    del sys.modules["knobs"]
    assert (after != before) == (not is_portable("anything")) == counts
