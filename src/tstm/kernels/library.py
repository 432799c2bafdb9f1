"""Compile the C files beside this one for this processor, once, and call them."""

import ctypes
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import platformdirs
import torch
from torch import Tensor

from tstm.core.console import log
from tstm.core.files import atomic_path

SOURCES = Path(__file__).parent
FLAGS = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]
FLAGS += ["-fno-math-errno", "-fno-trapping-math"]  # no result changes, and more loops vectorise
FLAGS += ["-fno-tree-ter"]  # otherwise gcc reorders the products' loads and runs out of registers


_unfused = ContextVar("unfused", default=False)


@contextmanager
def unfused() -> Iterator[None]:
    """Use PyTorch's operators, so that each layer is a node of the autograd graph."""
    token = _unfused.set(True)
    try:
        yield
    finally:
        _unfused.reset(token)


def runs_natively(*tensors: Tensor) -> bool:
    """Whether the kernels can take these tensors: plain fp32 on the CPU, and not being traced."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch.is_autocast_enabled("cpu"):
        return False
    plain = (Tensor, torch.nn.Parameter)
    suitable = all(type(t) in plain and t.is_cpu and t.dtype == torch.float32 for t in tensors)
    return suitable and not _unfused.get() and library() is not None


def call(name: str, *arguments: Tensor | int | Sequence[Tensor | int | None] | None) -> int:
    """Run a kernel. Tensors go as bare addresses, so the caller answers for shape and layout.

    A sequence goes as an array of addresses or numbers.
    """
    return getattr(library(), name)(*map(_word, arguments))


def _word(argument: Tensor | int | Sequence[Tensor | int | None] | None) -> object:
    if isinstance(argument, Tensor):
        return ctypes.c_void_p(argument.data_ptr())
    if argument is None or isinstance(argument, int):
        return ctypes.c_void_p(argument)
    words = [item.data_ptr() if isinstance(item, Tensor) else item for item in argument]
    return (ctypes.c_void_p * len(words))(*words)


def library() -> ctypes.CDLL | None:
    """None if the kernels cannot be built here, or `TSTM_NATIVE=0` turns them off."""
    if sys.platform != "linux" or os.environ.get("TSTM_NATIVE") == "0":
        return None
    return _load(os.environ.get("TSTM_CC", "gcc"))


@cache
def _load(compiler: str) -> ctypes.CDLL | None:
    try:
        kept = platformdirs.user_cache_path("tstm") / "kernels" / _fingerprint(compiler)
        if (found := _load_kept(kept)) is not None:
            return found
        with tempfile.TemporaryDirectory() as folder:
            built = Path(folder, "kernels.so")
            sources = map(str, sorted(SOURCES.glob("*.c")))
            command = [compiler, *FLAGS, *sources, "-lm", "-o", str(built)]
            subprocess.run(command, check=True, capture_output=True, text=True)
            with suppress(OSError):  # a read-only home: build again next time
                return _load_kept(kept) or ctypes.CDLL(str(_keep(built, kept)))
            return ctypes.CDLL(str(built))
    except (OSError, subprocess.CalledProcessError) as error:
        lines = (getattr(error, "stderr", None) or str(error)).splitlines()
        cause = next((line for line in lines if "error" in line), lines[0])
        log.warning(
            "The fast CPU kernels could not be built with %s (%s), so PyTorch's slower operators "
            "stand in. Install gcc, or set TSTM_NATIVE=0 to silence this.",
            compiler,
            cause,
        )
        return None


def _load_kept(folder: Path) -> ctypes.CDLL | None:
    """The first build in `folder` that is undamaged."""
    with suppress(OSError):
        for path in sorted(folder.glob("[!.]*.so")):
            with suppress(OSError):
                if path.name.startswith(_digest(path)):
                    return ctypes.CDLL(str(path))
    return None


def _keep(built: Path, folder: Path) -> Path:
    """Under a new name. On NFS, replacing a file crashes the other nodes that have it mapped."""
    folder.mkdir(parents=True, exist_ok=True)
    kept = folder / f"{_digest(built)}-{uuid.uuid4().hex}.so"
    with atomic_path(kept) as partial:
        shutil.copy(built, partial)
    return kept


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _fingerprint(compiler: str) -> str:
    """Of sources, compiler and processor, since the machines of a cluster may share one home."""
    version = subprocess.run([compiler, "--version"], capture_output=True, check=False).stdout
    release = version.decode(errors="replace").partition("\n")[0]  # the rest may be translated
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    sources = [path.read_text() for path in sorted(SOURCES.glob("*.[ch]"))]
    parts = [platform.machine(), features, compiler, release, *FLAGS, *sources]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:24]
