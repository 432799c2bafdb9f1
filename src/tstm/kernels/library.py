"""Compile the C files beside this one for this processor, once, and call them."""

import ctypes
import hashlib
import os
import platform
import shutil
import struct
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import Any

import platformdirs
import torch
from torch import Tensor
from torch.nn.modules.module import _has_any_global_hook

from tstm.core.console import log
from tstm.core.files import atomic_path

SOURCES = Path(__file__).parent
FLAGS = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]
FLAGS += ["-fno-math-errno", "-fno-trapping-math"]  # no result changes, and more loops vectorise
FLAGS += ["-fno-tree-ter"]  # otherwise gcc reorders the products' loads and runs out of registers

LAST = torch.channels_last
PLAIN = Tensor, torch.nn.Parameter

_unfused = ContextVar("unfused", default=False)


class Unfit(ValueError):
    """Why a kernel cannot take a module or a tensor. Nothing has been changed."""


def require(condition: object, otherwise: str = "its input has another shape") -> None:
    if not condition:
        raise Unfit(otherwise)


@contextmanager
def switched_on(switch: ContextVar[bool]) -> Iterator[None]:
    token = switch.set(True)
    try:
        yield
    finally:
        switch.reset(token)


unfused = partial(switched_on, _unfused)
"""Use PyTorch's operators, so that each layer is a node of the autograd graph."""


def runs_natively(tensor: Tensor) -> bool:
    """Whether to try a kernel on this input: it is on the CPU, and nothing watches the layers."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch.is_autocast_enabled("cpu"):
        return False
    suitable = type(tensor) in PLAIN and tensor.is_cpu and tensor.dtype is torch.float32
    return suitable and not (_unfused.get() or _has_any_global_hook()) and library() is not None


def call(name: str, *arguments: Tensor | int | bytes | Sequence[Tensor | int | None] | None) -> int:
    """Run a kernel, once `address` has passed every tensor. The caller checks their shapes.

    A sequence goes as an array of addresses or numbers.
    """
    words: list[object] = []
    for given in arguments:
        if isinstance(given, list | tuple):
            items = [item if type(item) is int else address(item) for item in given]
            words.append(struct.pack(f"{len(items)}q", *items))
        elif type(given) is bytes:
            words.append(given)
        else:
            words.append(ctypes.c_void_p(given if type(given) is int else address(given)))
    return getattr(library(), name)(*words)


def address(tensor: Any) -> int:
    """Of plain fp32 numbers that lie without gaps in the CPU's memory. None is the null pointer."""
    if tensor is None:
        return 0
    if not (type(tensor) in PLAIN and tensor.dtype is torch.float32 and tensor.is_cpu):
        raise Unfit(f"it has a {type(tensor).__name__} of {tensor.dtype} on {tensor.device}")
    if not (tensor.is_contiguous() or tensor.is_contiguous(memory_format=LAST)):
        raise Unfit("it has a tensor that is not contiguous")
    return tensor.data_ptr()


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
    with atomic_path(kept) as unfinished:
        shutil.copy(built, unfinished)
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
