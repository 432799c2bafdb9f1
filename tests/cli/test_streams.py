"""What a real process prints, loads and leaves behind."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from env_samples import write_clip
from made_up_runs import make_run

TSTM = [sys.executable, "-m", "tstm"]
SHORT = "--method sac --recipe smoke --env.size 52 --steps 22 --threads 1"


def test_json_stays_alone_on_stdout_and_a_log_has_lines_with_times(tmp_path):
    words = [*TSTM, "train", "unruly:Chatty", *SHORT.split(), "--out", tmp_path, "--json"]
    done = subprocess.run(words, capture_output=True)
    assert list(json.loads(done.stdout)["scenes"]) == ["train"]
    assert all(text in done.stderr for text in (b"python says", b"C says", b"goodbye"))
    assert b"\r" not in done.stderr
    assert re.search(
        rb"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d rl: 100%.* 22/22", done.stderr, re.MULTILINE
    )


@pytest.mark.parametrize(
    "words",
    [
        "train cartpole_swingp",
        "train reach --sac.lrr 1",
        "train reach --sac.lr fast",
        "train reach --method svaa",
        "train reach --recipe quik",
        "preview reach --env.sise 64",
        "segmenter reech",
        "segmenter ./footage --windw 3",
        "eval run --task reech",
        "eval run --scenes train tset3",
        "eval own --scenes vidoe_hard",
        "eval own --task reach --scenes video_hard",
        "sweep reach --tasks reech",
        "sweep reach --stepz 5",
    ],
)
def test_a_slip_is_refused_before_torch_is_imported(words, tmp_path, monkeypatch):
    make_run(tmp_path / "run")
    make_run(tmp_path / "own", task="unknown:Arm-v0")
    monkeypatch.chdir(tmp_path)
    code = "import sys; from tstm.cli.main import main; sys.exit(main() + ('torch' in sys.modules))"
    done = subprocess.run([sys.executable, "-c", code, *words.split()], capture_output=True)
    assert done.returncode == 2 and done.stderr.startswith(b"Error: ")


def test_a_module_that_imports_mujoco_first_can_draw_without_a_display(tmp_path):
    (tmp_path / "early.py").write_text(
        "import mujoco, toy\n"
        "mujoco.Renderer(mujoco.MjModel.from_xml_string('<mujoco/>'), 16, 16).close()\n"
    )
    bare = {
        k: v
        for k, v in os.environ.items()
        if k not in ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY")
    }
    words = [*TSTM, "preview", "early:Toy-v0", "--recipe", "smoke"]
    done = subprocess.run(words, cwd=tmp_path, env=bare, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("out", "number"), [("masks", signal.SIGTERM), ("cutout.mp4", signal.SIGHUP)]
)
def test_a_signal_leaves_no_partial_file(toy_run, tmp_path, out, number):
    write_clip(tmp_path / "clip.mp4", [np.zeros((32, 32, 3), np.uint8)] * 5000)
    words = [*TSTM, "mask", toy_run, "clip.mp4", "--out", out]
    default = lambda: signal.signal(number, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        words, cwd=tmp_path, stderr=subprocess.DEVNULL, preexec_fn=default
    ) as mask:
        while not list(tmp_path.glob(".partial*")):
            assert mask.poll() is None
            time.sleep(0.01)
        time.sleep(0.1)
        mask.send_signal(number)
    assert mask.returncode == -number
    assert [path.name for path in tmp_path.iterdir()] == ["clip.mp4"]
