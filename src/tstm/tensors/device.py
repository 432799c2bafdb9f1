"""Choose the device, and set the CPU up for many small operations."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import torch

from tstm.core.errors import UserError, choose

WORKING_MEMORY = 6 << 30
"""Bytes of a GPU that are left for the networks and their activations."""


def pick_device(name: str, large_networks: bool) -> torch.device:
    """`auto` takes CUDA for large networks, and otherwise the CPU."""
    kind, _, index = name.partition(":")
    kind = choose(kind, ["auto", "cpu", "cuda", "mps"], "device")
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.mps.is_available()), "cpu": 1}
    if kind == "auto":
        return torch.device("cuda" if large_networks and counts["cuda"] else "cpu")
    if not (index or "0").isdecimal() or int(index or 0) >= counts[kind]:
        raise UserError(
            f"Device '{name}' is not available: torch {torch.__version__} sees {counts[kind]} "
            f"{kind} device(s). Use --device auto, or install a torch built for that device."
        )
    return torch.device(kind, int(index)) if index and kind == "cuda" else torch.device(kind)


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
