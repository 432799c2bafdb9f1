"""Every test computes on one thread, and sees no benchmark data but what it makes itself."""

import os
import shutil
from pathlib import Path

import pytest

# Set before anything imports torch or a renderer, and inherited by child processes.
os.environ |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
)


@pytest.fixture(scope="session", autouse=True)
def no_benchmark_data(tmp_path_factory):
    os.environ["TSTM_DATA"] = str(tmp_path_factory.mktemp("no_data"))


@pytest.fixture(scope="session")
def toy_run(tmp_path_factory, no_benchmark_data):
    """The folder of a finished `toy.SMOKE` run. It is shared, so only read it."""
    import toy

    from tstm.cli.main import main

    folder = tmp_path_factory.mktemp("toy") / "run"
    assert main([*toy.SMOKE, "--out", str(folder)]) == 0
    return folder


@pytest.fixture
def own_toy_run(toy_run, tmp_path):
    """A copy of `toy_run` that the test may change."""
    return Path(shutil.copytree(toy_run, tmp_path / "run"))
