"""Whether CUDA really works on this machine, and if not, why."""

import os
import re
import shutil
import warnings
from typing import NamedTuple

import torch


class Fault(NamedTuple):
    cause: str
    fix: str


def has_nvidia_driver() -> bool:
    return shutil.which("nvidia-smi") is not None


def cuda_fault(device: torch.device) -> Fault | None:
    """None once the device has computed. torch also counts cards on which it cannot start."""
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        count, failure = torch.cuda.device_count(), None
        if (device.index or 0) < count:
            try:
                compute_once(device)
            except Exception as error:  # RuntimeError, AssertionError or a type of torch's own
                failure = str(error).strip() or type(error).__name__
            else:
                return None
    said = " ".join([failure or "", *(str(warning.message) for warning in heard)])
    return _mismatch(said) or (_absence(count) if failure is None else _other(failure))


def compute_once(device: torch.device) -> None:
    """Use the three libraries that training does: torch's own kernels, cuDNN and cuBLAS."""
    ones = torch.ones(2, 2, 4, 4, device=device)
    found = torch.nn.functional.conv2d(ones, ones).flatten(1)
    (found @ found).sum().item()


def _mismatch(said: str) -> Fault | None:
    """A driver or card that does not go with this build of torch."""
    build = f"torch {torch.__version__}"
    if re.search(r"driver.* (too old|insufficient)", said):
        needed = "to 580 or newer" if (torch.version.cuda or "13").startswith("13") else "first"
        fix = f"Update the driver {needed}, or install torch for CUDA 12: {_reinstall('cu126')}"
        return Fault(f"The NVIDIA driver is too old for {build}", fix)
    if re.search(r"no kernel image|CUDA capability sm_|compute capability|devices with SM", said):
        if (torch.version.cuda or "13").startswith("13"):
            fix = f"For a V100, Pascal or Maxwell card, run: {_reinstall('cu126')}"
        else:
            fix = f"For a recent card, run: {_reinstall('cu130')}"
        return Fault(f"This build of {build} does not support the GPU", fix)
    return None


def _absence(count: int) -> Fault:
    if count:
        return Fault(f"torch sees {count} GPU(s)", f"Name one up to cuda:{count - 1}.")
    if not has_nvidia_driver():
        return Fault("No NVIDIA driver was found", "If there is an NVIDIA GPU, install its driver.")
    if not torch.backends.cuda.is_built():
        fix = (
            f"Install a CUDA build: {_reinstall('cu130')} (cu126 for a driver before 580, or for "
            "a V100, Pascal or Maxwell card)"
        )
        return Fault(f"torch sees no GPU, since {torch.__version__} is a CPU build", fix)
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        cause = f"torch sees no GPU with CUDA_VISIBLE_DEVICES='{visible}'"
        return Fault(cause, "Unset it, or name a GPU that nvidia-smi lists.")
    return Fault("torch sees no GPU", "Check that nvidia-smi lists one.")


def _other(failure: str) -> Fault:
    cause = f"CUDA cannot start ({failure.splitlines()[0].rstrip('.')})"
    if re.search(r"out of memory|busy or unavailable|ALLOC_FAILED", failure):
        return Fault(cause, "See in nvidia-smi what holds the GPU, or name another one.")
    if "forked subprocess" in failure:
        return Fault(cause, "Start this process with the method 'spawn'.")
    return Fault(cause, "Check that nvidia-smi works; after a driver update, restart the machine.")


def _reinstall(build: str) -> str:
    release = torch.__version__.partition("+")[0]
    return (
        f"pip install torch=={release}+{build} --index-url https://download.pytorch.org/whl/{build}"
    )
