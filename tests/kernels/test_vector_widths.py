import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE, CPU = Path(__file__).parent, Path("/proc/cpuinfo")


@pytest.mark.skipif(
    not (CPU.exists() and "avx512f" in CPU.read_text()), reason="narrow vectors are the default"
)
def test_the_kernels_are_also_right_with_narrow_vectors(tmp_path):
    compiler = tmp_path / "gcc"
    compiler.write_text('#!/bin/sh\nexec gcc "$@" -mno-avx512f\n')
    compiler.chmod(0o755)
    files = [HERE / "test_small_kernels.py", HERE / "test_kernels.py"]
    chosen = "not compiler"  # those build the kernels again
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen, *files],
        env=os.environ | {"TSTM_CC": str(compiler), "XDG_CACHE_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert list(tmp_path.rglob("*.so"))
    assert result.returncode == 0 and "skipped" not in result.stdout, result.stdout
