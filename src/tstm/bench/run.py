"""Run the chosen parts of the benchmark, and gather their figures."""

import dataclasses
from typing import Any

import torch

from tstm.bench import costs, ratios
from tstm.bench.options import PARTS, Options
from tstm.bench.twins import Subject
from tstm.core import resources
from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.names import choose
from tstm.core.resources import count_threads
from tstm.envs.tasks import find_task
from tstm.kernels.library import library
from tstm.methods.table import METHODS
from tstm.tensors.device import cpu_threads, keep_freed_memory, pick_device

FORMAT = 1
STEPS = 40
"""Of experience to sample from. What a frame shows does not change what it costs."""


def benchmark(options: Options) -> dict[str, Any]:
    """A ratio is the baseline's time over the product's."""
    parts = {choose(part, PARTS, "part") for part in options.parts}
    methods = [choose(name, METHODS, "method") for name in options.methods or METHODS]
    task, repeats = find_task(options.task), options.repeats
    device, threads = pick_device(options.device, True), count_threads(options.threads)
    _check_memory(options, parts, device)
    found: dict[str, Any] = {}
    with cpu_threads(threads):
        for name, wanted in (("code", parts - {"paper", "methods"}), ("paper", parts & {"paper"})):
            if not wanted:
                continue
            log.info("Measuring the recipe %s on %s.", name, task.name)
            subject = Subject.of(task, name, options.settings)
            rows = subject.experience(STEPS)
            if wanted & {"update", "paper", "action"}:
                with ratios.both_sides(subject, rows, device, threads) as sides:
                    if wanted & {"update", "paper"}:
                        figures = ratios.update_figures(sides, subject, rows, device, repeats)
                        found["update" if name == "code" else "paper_update"] = figures
                    if "action" in wanted:
                        found["action"] = ratios.compare(sides, "action", "action", 3 * repeats)
            if "evaluation" in wanted:
                found["evaluation"] = ratios.evaluation_figures(
                    subject, options.episodes, threads, repeats
                )
            if "replay" in wanted:
                found["replay"] = costs.replay_figures(subject, rows, options.frames, repeats)
        for method in methods if "methods" in parts else ():
            log.info("Measuring the method %s.", method)
            keep_freed_memory()  # as training does; the baseline has run by now
            figures = costs.method_figures(task, method, options, device)
            found.setdefault("methods", {})[method] = figures

    compared = {name: figures for name, figures in found.items() if "ratio" in figures}
    resolved = {"task": task.name, "device": str(device), "threads": threads}
    return {
        "format": FORMAT,
        "ratios": {name: figures["ratio"] for name, figures in compared.items()},
        "cpu_ratios": {name: figures["cpu_ratio"] for name, figures in compared.items()},
        "options": dataclasses.asdict(options) | resolved,
        "torch": torch.__version__,
        "kernels": device.type == "cpu" and library() is not None,
        **found,
    }


def _check_memory(options: Options, parts: set[str], device: torch.device) -> None:
    """The most is taken by the baseline's update, or by the replays of 12 times --frames."""
    pixels = options.size**2
    needs = [(1e9, "Free some")]
    if parts & {"update", "paper"} and device.type == "cpu":
        needs.append((2e9 + 5000 * options.batch * pixels, "Lower --batch"))
    if "replay" in parts:
        needs.append((1e9 + 12 * 4 * options.frames * pixels, "Lower --frames"))
    (most, fix), available = max(needs), resources.available_memory()
    if most > available:
        raise UserError(
            f"The benchmark needs about {resources.format_bytes(most)} of memory, and "
            f"{resources.format_bytes(available)} is available. {fix}, or choose other --parts."
        )
