"""The code of the three guides runs as written, with a tiny recipe in place of the default."""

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
from tstm.recipes.resolve import ALIASES, all_settings

DOCS = Path(__file__).parents[2] / "docs"
GUIDES = ("own-environment.md", "segmenter.md", "export.md")
TINY = """
base = "smoke"
steps = 30
env.size = 32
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
    sys.modules.pop("my_env", None)
    for name in set(gym.registry) - known:
        del gym.registry[name]


def run_command(line):
    program, *words = shlex.split(line, comments=True)
    if words[0] in ("train", "segmenter"):
        words += ["--recipe", "tiny.toml"]
    if words[0] in ("train", "segmenter", "eval", "mask"):
        words += ["--threads", "1"]
    assert program == "tstm" and main(words) == 0, line


def test_the_guides_run_in_order(desk):
    names = {}
    for guide in GUIDES:
        for kind, code in re.findall(r"```(\w+)\n(.*?)```", (DOCS / guide).read_text(), re.S):
            if kind == "sh":
                for line in code.splitlines():
                    run_command(line)
            elif file := re.match(r"# (\w+\.py)\n", code):
                (desk / file[1]).write_text(code)
            else:
                exec(compile(code, guide, "exec"), scope := {"__name__": "__main__"})
                names |= scope
    made = ["preview.png", "cutout.mp4", "masks/000003.png", "runs/puck3/evaluation.json"]
    made += [f"runs/seg{kind}/mask_check/masks.png" for kind in ("", "_footage", "_arrays")]
    assert [name for name in made if not (desk / name).exists()] == []
    assert names["action"].shape == (1, 2) and abs(names["action"]).max() <= 5


@pytest.mark.parametrize("page", [*GUIDES, "data.md", "benchmarks.md"])
def test_every_flag_that_a_page_names_exists(page, capsys):
    for command in ("train", "eval", "export", "data get"):
        main([*command.split(), "--help"])
    pattern = r"(?<![\w-])--([a-z][\w.-]*\w)"
    known = set(re.findall(pattern, capsys.readouterr().out))
    known |= {name.replace("_", "-") for name in (*all_settings(), *ALIASES)}
    assert set(re.findall(pattern, (DOCS / page).read_text())) <= known
