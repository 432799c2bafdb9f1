"""The guides' code runs as written, with a tiny recipe in place of the default."""

import functools
import re
import shlex
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from footage import pictures, save_sequence, save_video

import tstm
from tstm.cli.main import main
from tstm.envs.render.gl import prepare_gl
from tstm.recipes.resolve import ALIASES, all_settings

DOCS = Path(__file__).parents[2] / "docs"
GUIDES = ("own-environment.md", "segmenter.md", "export.md")
OTHERS = ("tutorial.md", "troubleshooting.md", "labels.md", "runs.md", "data.md", "benchmarks.md")
TINY = """
base = "smoke"
steps = 30
env.size = 32
tasks.reach.env.size = 84
segmenter.teacher = { epochs = 1, epoch_batches = 2 }
segmenter.student = { epochs = 1, epoch_batches = 1 }
refine.at = "none"
"""


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """A working folder with the footage that the guides suppose."""
    (tmp_path / "tiny.toml").write_text(TINY)
    save_video(tmp_path / "clip.mp4", pictures(4))
    save_sequence(tmp_path / "footage", "one", 8)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("train", "train_segmenter"):
        small = functools.partial(getattr(tstm, name), recipe="tiny.toml", threads=1)
        monkeypatch.setitem(vars(tstm), name, small)
    known = set(gym.registry)
    yield tmp_path
    for module in ("my_env", "my_arm"):
        sys.modules.pop(module, None)
    for name in set(gym.registry) - known:
        del gym.registry[name]


def run_command(line):
    program, *words = shlex.split(line, comments=True)
    if words[0] in ("train", "segmenter"):
        words += ["--recipe", "tiny.toml"]
    if words[0] in ("train", "segmenter", "eval", "mask"):
        words += ["--threads", "1"]
    assert program == "tstm" and main(words) == 0, line


def follow(desk, *guides, edit=str):
    """Run each block in turn. Returns the names that the Python blocks defined."""
    names = {}
    for guide in guides:
        text = edit((DOCS / guide).read_text(encoding="utf-8"))
        for kind, code in re.findall(r"```(\w+)\n(.*?)```", text, re.S):
            if kind == "sh":
                for line in code.splitlines():
                    run_command(line)
            elif file := re.match(r"# (\w+\.py)\n", code):
                (desk / file[1]).write_text(code)
            else:
                exec(compile(code, guide, "exec"), scope := {"__name__": "__main__"})
                names |= scope
    return names


def test_the_tutorial_runs(desk):
    follow(desk, "tutorial.md", edit=lambda text: text.replace("--steps 16000", "--steps 40"))
    made = ["reach.png", "reach.onnx", "report/index.html", "runs/first/curve.png"]
    made += ["runs/first/preview.gif", "runs/first/earlier/1/policy.safetensors"]
    assert [name for name in made if not (desk / name).exists()] == []


def test_the_guides_run_in_order(desk):
    names = follow(desk, *GUIDES)
    made = ["preview.png", "cutout.mp4", "masks/000003.png", "runs/puck3/evaluation.json"]
    made += [f"runs/seg{kind}/mask_check/masks.png" for kind in ("", "_footage", "_arrays")]
    assert [name for name in made if not (desk / name).exists()] == []
    assert names["action"].shape == (1, 2) and abs(names["action"]).max() <= 5


@pytest.mark.filterwarnings("ignore::UserWarning")  # Minari's, that the data set has no author
def test_the_arm_goes_from_its_simulator_to_an_exported_policy(desk, monkeypatch):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(desk / "sets"))
    prepare_gl()  # as if the simulator's own process had imported it

    def shorter(text):
        return text.replace("--steps 3000", "--steps 30").replace("range(20)", "range(2)")

    names = follow(desk, "robot-arm.md", edit=shorter)
    assert names["window"].shape == (5, 2, 32, 32, 3) and names["action"].shape == (2,)
    assert all(episode.rewards[-1] > 0.99 for episode in names["episodes"])
    assert '"episodes": 2' in (desk / "runs/arm/demos/done.json").read_text()


@pytest.mark.parametrize("page", [*GUIDES, *OTHERS, "footage.md", "robot-arm.md"])
def test_every_flag_that_a_page_names_exists(page, capsys):
    for command in ("train", "eval", "export", "mask", "label", "data get"):
        main([*command.split(), "--help"])
    pattern = r"(?<![\w-])--([a-z][\w.-]*\w)"
    known = set(re.findall(pattern, capsys.readouterr().out))
    known |= {name.replace("_", "-") for name in (*all_settings(), *ALIASES)}
    known.add("logdir")  # TensorBoard's
    assert set(re.findall(pattern, (DOCS / page).read_text())) <= known
