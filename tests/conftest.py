"""Every test computes on one thread, and sees no benchmark data but what it makes itself.

`--cuda` runs the tests in `cuda/` alone. The others compare runs bit for bit, so they see no GPU.
"""

import os
import shutil
from pathlib import Path

import pytest

# Set before anything imports torch or a renderer, and inherited by child processes.
os.environ |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
)


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help="run the tests that need a GPU")


def pytest_configure(config):
    if not config.getoption("cuda"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        return
    import torch

    if not torch.cuda.device_count():
        raise pytest.UsageError("--cuda needs an NVIDIA GPU, and torch sees none.")


def pytest_ignore_collect(collection_path, config):
    if collection_path.match("test_*.py"):
        return (collection_path.parent.name == "cuda") != config.getoption("cuda") or None


@pytest.fixture(scope="session", autouse=True)
def no_benchmark_data(tmp_path_factory):
    os.environ["TSTM_DATA"] = str(tmp_path_factory.mktemp("no_data"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))  # whose runs are whose


@pytest.fixture(scope="session", autouse=True)
def skip_without_the_suite():
    """A test that makes a task whose simulator is not installed is skipped."""
    from tstm.envs.extras import lack
    from tstm.envs.suites import dmc, metaworld

    def require(extra, task):
        if why := lack(extra):
            pytest.skip(f"{task} {why}")

    dmc.require = metaworld.require = require


@pytest.fixture(scope="session")
def toy_run(tmp_path_factory, no_benchmark_data):
    """The folder of a finished `toy.SMOKE` run. It is shared, so only read it."""
    import toy

    from tstm.cli.main import main

    folder = tmp_path_factory.mktemp("toy") / "run"
    assert main([*toy.SMOKE, "--out", str(folder)]) == 0
    return folder


@pytest.fixture(autouse=True)
def toy_run_is_only_read(request):
    """Or a test would fail only after another."""
    if "toy_run" not in request.fixturenames:
        yield
        return
    folder = request.getfixturevalue("toy_run")

    def stamps():
        return {path: path.stat().st_mtime_ns for path in folder.rglob("[!.]*.*")}

    before = stamps()
    yield
    assert stamps() == before, "Take own_toy_run to change the run."


@pytest.fixture
def own_toy_run(toy_run, tmp_path):
    """A copy of `toy_run` that the test may change."""
    return Path(shutil.copytree(toy_run, tmp_path / "run"))


@pytest.fixture(autouse=True)
def no_edits_of_earlier_tests():
    """A process that has seen a module edited runs no more of it in workers."""
    from tstm.core import source_files

    source_files._read.clear()
    source_files._set_outside.clear()
