"""Check that this machine can run tstm, and say how to mend what is missing."""

import os
import shutil
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from tstm.core import resources
from tstm.core.errors import UserError, installed
from tstm.core.resources import format_bytes
from tstm.core.runs import versions

QUICK_MEMORY, QUICK_DISK = 4e9, 1e9
PAPER_MEMORY = PAPER_DISK = 16e9
EXTRAS = {
    "export": ("onnx", "onnxruntime", "onnxscript"),
    "sweep": ("distributed", "dask_jobqueue"),
}

Status = Literal["ok", "warning", "failed"]
Finding = tuple[Status, str, str]


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    """`failed` stops the main job; `warning` limits what can be run, or how fast."""
    found: str
    fix: str


def doctor(data: str | Path | None = None) -> list[Check]:
    """Check versions, rendering, device, memory, disk, benchmark data, suites and extras."""
    from tstm.envs.data import data_folder

    folder = data_folder(None if data is None else Path(data))
    probes: dict[str, Callable[[], Finding]] = {
        "versions": _versions,
        "rendering": _rendering,
        "device": _device,
        "memory": _memory,
        "disk": _disk,
        "data": partial(_data, None if data is None else folder),
        "suites": _suites,
        "extras": _extras,
    }
    return [Check(name, *_examine(probe)) for name, probe in probes.items()]


def _examine(probe: Callable[[], Finding]) -> Finding:
    """A broken part must not hide the state of the others, so each probe imports its own."""
    try:
        return probe()
    except UserError as error:
        found, _, fix = str(error).partition(". ")
        return "failed", found, fix
    except Exception as error:  # a broken install surfaces as almost any type
        fix = "Install tstm again in a new virtual environment."
        return "failed", f"{type(error).__name__}: {error}", fix


def _versions() -> Finding:
    return "ok", ", ".join(f"{name} {version}" for name, version in versions().items()), ""


def _rendering() -> Finding:
    from tstm.envs.render.gl import ensure_gl, renderer_name
    from tstm.envs.tasks import make_env

    backend = ensure_gl()
    with closing(make_env("reach", size=32, masks=True)) as env:
        frame, info = env.reset(seed=0)
    if not (frame.std() and info["mask"].any()):
        fix = "Update the graphics driver, or install libosmesa6 and set MUJOCO_GL=osmesa."
        return "failed", f"{backend} draws empty frames", fix
    renderer = renderer_name()
    if "llvmpipe" in renderer and shutil.which("nvidia-smi"):
        fix = (
            "Install NVIDIA's EGL library. In a container, add graphics to "
            "NVIDIA_DRIVER_CAPABILITIES."
        )
        return "warning", f"{backend} draws on the CPU ({renderer}), beside a GPU", fix
    return "ok", f"{backend}, {renderer}", ""


def _device() -> Finding:
    import torch

    from tstm.tensors.cuda import compute_once, cuda_fault, has_nvidia_driver

    compute_once(torch.device("cpu"))
    cores = f"{resources.usable_cores()} core(s)"
    fault = cuda_fault(torch.device("cuda"))
    if fault is None:
        card = torch.cuda.get_device_properties()
        gpu = f"{card.name} with {format_bytes(card.total_memory)}"
        return "ok", f"cpu, {cores}; cuda for the paper's networks, {gpu}", ""
    if has_nvidia_driver() or torch.cuda.device_count():
        return "warning", f"cpu, {cores}. {fault.cause}", fault.fix
    return "ok", f"cpu, {cores}", ""


def _memory() -> Finding:
    available = resources.available_memory()
    fix = "Free some memory, raise the job's limit, or lower --replay.capacity."
    return _room(available, "available", QUICK_MEMORY, PAPER_MEMORY, fix)


def _disk() -> Finding:
    here = Path.cwd()
    if not os.access(here, os.W_OK):
        return "warning", f"{here} is read-only", "Work in another folder, or pass --out."
    fix = "Free some space, or pass --out with a folder on another disk."
    return _room(resources.free_disk(here), f"free in {here}", QUICK_DISK, PAPER_DISK, fix)


def _room(count: int, state: str, quick: float, paper: float, fix: str) -> Finding:
    found = f"{format_bytes(count)} {state}"
    if count < quick:
        return "warning", f"{found}; the recipe quick may need {format_bytes(quick)}", fix
    if count < paper:
        found += f"; enough for the recipe quick, while paper may need {format_bytes(paper)}"
    return "ok", found, ""


def _data(given: Path | None) -> Finding:
    from tstm.envs.data import data_folder
    from tstm.envs.dmc.colours import COLOUR_SCENES, load_colourings
    from tstm.envs.scene_data import VIDEO_SCENES, list_videos

    folder = data_folder(given)
    counts = {scene: len(list_videos(scene, given)) for scene in VIDEO_SCENES}
    lists = sum(not load_colourings(scene, given)[1] for scene in COLOUR_SCENES)
    parts = [f"{counts[scene]} of {total} {scene}" for scene, total in VIDEO_SCENES.items()]
    found = f"{', '.join(parts)}, {lists} of {len(COLOUR_SCENES)} colour lists in {folder}"
    if counts == VIDEO_SCENES and lists == len(COLOUR_SCENES):
        return "ok", found, ""
    command = "tstm data get dmcgb" + ("" if given is None else f" --to {folder}")
    return "warning", found, f"Reach needs none of it. For the DMC-GB test scenes, run: {command}"


def _suites() -> Finding:
    from tstm.envs.extras import MODULES, lack

    if present := [extra for extra in MODULES if lack(extra) is None]:
        return "ok", " and ".join(["reach", *present]), ""
    fixes = f"DMC {lack('dmc')}. Meta-World {lack('metaworld')}"
    return "warning", "only reach", fixes


def _extras() -> Finding:
    absent = [name for name, parts in EXTRAS.items() if not all(map(installed, parts))]
    if not absent:
        return "ok", " and ".join(EXTRAS), ""
    fix = f"In a tstm checkout, run: pip install '.[{','.join(absent)}]'"
    return "warning", f"not installed: {' and '.join(absent)}", fix
