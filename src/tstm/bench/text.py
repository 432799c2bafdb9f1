"""The benchmark's figures as tables for a terminal."""

from typing import Any

from tstm.core.resources import format_bytes
from tstm.report.formats import aligned

WORK = {
    "update": "update, recipe code",
    "paper_update": "update, recipe paper",
    "action": "action, recipe code",
    "evaluation": "evaluation",
}
COLUMNS = ("training_fps", "training_hours", "inference_fps", "inference_hours")


def describe(result: dict[str, Any]) -> str:
    options = result["options"]
    heading = (
        f"{options['task']}, batch {options['batch']}, {options['size']} px, on "
        f"{options['device']} with {options['threads']} thread(s), "
        f"{'with' if result['kernels'] else 'without'} the C kernels. Times are medians."
    )
    sections = (write(result) for write in (_ratios, _updates, _replay, _methods))
    return "\n\n".join([heading, *filter(None, sections)])


def _time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.1f} ms"


def _ratios(result: dict[str, Any]) -> str:
    rows = [["", "plain PyTorch", "tstm", "ratio", "by CPU time"]]
    for name in filter(result.get, WORK):
        figures = result[name]
        label = WORK[name] + (f", {figures['episodes']} episodes" if "episodes" in figures else "")
        times = [_time(figures[side]["seconds"]) for side in ("baseline", "tuned")]
        rows.append([label, *times, f"{figures['ratio']:.1f}x", f"{figures['cpu_ratio']:.1f}x"])
    return aligned(rows) if rows[1:] else ""


def _updates(result: dict[str, Any]) -> str:
    rows = [["", "peak memory", "plain PyTorch's", "GFLOP", "matrix peak", "share of peak"]]
    for name in filter(result.get, ("update", "paper_update")):
        figures = result[name]
        memory = [
            format_bytes(figures[side].get("peak_device_memory", figures[side]["peak_memory"]))
            for side in ("tuned", "baseline")
        ]
        work = f"{figures['gflop']:.0f}", f"{figures['peak_gflops']:.0f} GFLOPS"
        rows.append([WORK[name], *memory, *work, f"{figures['share_of_peak']:.0%}"])
    note = "Convolutions count by their definition; the kernels do less, so a share can pass 100%."
    return f"{aligned(rows)}\n{note}" if rows[1:] else ""


def _replay(result: dict[str, Any]) -> str:
    if not (replay := result.get("replay")):
        return ""
    small, large, disk = (replay[name] for name in ("small", "large", "disk"))
    return (
        f"Replay: {replay['frame_bytes']:,} bytes a frame, {replay['mask_bytes']:,} for its masks "
        f"and {replay['step_bytes']} for its step.\n"
        f"A batch takes {_time(small['seconds'])} from {small['frames']:,} frames, "
        f"{_time(large['seconds'])} from {large['frames']:,}, and {_time(disk['seconds'])} from a "
        "file that the system has cached."
    )


def _methods(result: dict[str, Any]) -> str:
    rows = [["method", *(column.replace("_", " ") for column in COLUMNS)]]
    for method, figures in result.get("methods", {}).items():
        published = figures["published"] or {}
        cells = [
            f"{figures[name]:.{2 if figures[name] < 10 else 1}f}"
            + (f" [{published[name]}]" if name in published else "")
            for name in COLUMNS
        ]
        rows.append([method, *cells])
    note = "Hours are projected from the speeds. In brackets: published, on an RTX 4090 (Table H1)."
    return f"{aligned(rows)}\n{note}" if rows[1:] else ""
