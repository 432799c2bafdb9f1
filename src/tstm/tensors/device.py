"""Choose the device, and set the CPU up for many small operations."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import torch

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.names import choose
from tstm.tensors.cuda import Fault, compute_once, cuda_fault, has_nvidia_driver

WORKING_MEMORY = 6 << 30
"""Bytes of a GPU that are left for the networks and their activations."""


def pick_device(name: str, large_networks: bool) -> torch.device:
    """`auto` takes CUDA for large networks if it works, and otherwise the CPU.

    Call it before the first environment is made, so that `cuda:N` also renders on that GPU.
    """
    kind, numbered, index = name.partition(":")
    kind = choose(kind, ["auto", "cpu", "cuda", "mps"], "device")
    if numbered and not (index.isdecimal() and int(index) < (128 if kind == "cuda" else 1)):
        raise UserError(f"Device '{name}' is not available. Use auto, cpu, cuda, cuda:N or mps.")
    if kind == "auto":
        return _automatic() if large_networks else torch.device("cpu")
    device = torch.device(kind, int(index)) if index and kind == "cuda" else torch.device(kind)
    if fault := cuda_fault(device) if kind == "cuda" else _mps_fault() if kind == "mps" else None:
        raise UserError(
            f"Device '{name}' is not available. {fault.cause}. Use --device auto, or mend that. "
            f"{fault.fix}"
        )
    if device.index is not None:
        torch.cuda.set_device(device)  # or pinned memory and CUDA graphs would go through GPU 0
        os.environ["TSTM_RENDER_GPU"] = str(device.index)  # for envs.gl, here and in workers
    return device


def _automatic() -> torch.device:
    fault = cuda_fault(torch.device("cuda"))
    if fault is None:
        return torch.device("cuda")
    if has_nvidia_driver() or torch.cuda.device_count():
        log.warning("%s, so the CPU is used. %s", *fault)
    else:
        log.info("%s, so the CPU is used.", fault.cause)
    return torch.device("cpu")


def _mps_fault() -> Fault | None:
    fix = "MPS needs Apple silicon and a recent macOS."
    if not torch.mps.is_available():
        return Fault(f"torch {torch.__version__} finds no MPS", fix)
    try:
        compute_once(torch.device("mps"))
    except RuntimeError as error:
        return Fault(f"MPS cannot start ({str(error).strip().splitlines()[0]})", fix)
    return None


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """An array on the device. CUDA copies pinned memory without waiting for its queue to drain."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def has_room(device: torch.device, size: int) -> bool:
    """Whether a device with memory of its own can hold `size` more bytes and still compute."""
    if device.type != "cuda":
        return device.type == "meta"
    torch.cuda.empty_cache()  # what an earlier stage left there would count as taken
    free, _ = torch.cuda.mem_get_info(device)
    return size <= free - WORKING_MEMORY


@contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    """Compute with `count` threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def keep_freed_memory() -> None:
    """Stop glibc from returning each freed activation to the kernel and faulting it in again."""
    if sys.platform == "linux":
        trim_threshold, mmap_threshold = -1, -3
        with suppress(OSError, AttributeError):  # another C library
            libc = ctypes.CDLL(None)
            libc.mallopt(trim_threshold, 1 << 30)
            libc.mallopt(mmap_threshold, 32 << 20)
