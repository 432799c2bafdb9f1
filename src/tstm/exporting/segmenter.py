"""A segmenter alone as one ONNX file."""

import copy
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tstm.core.errors import UserError
from tstm.core.files import atomic_path
from tstm.core.runs import RunFolder
from tstm.core.types import NEARLY_EMPTY, NEARLY_FULL
from tstm.deploy.about import SegmenterAbout
from tstm.deploy.segmenter import ExportedSegmenter
from tstm.exporting.graph import describe, translate
from tstm.exporting.layers import SplitLstm
from tstm.kernels.accelerate import plain
from tstm.media.leaves import DeadLeaves
from tstm.media.masking import STEP
from tstm.run.segmenter_file import load_segmenter
from tstm.segment.network import SegmenterNetwork

_TOLERANCE = 0.01


class _Look(nn.Module):
    def __init__(self, network: SegmenterNetwork) -> None:
        super().__init__()
        self.network = plain(copy.deepcopy(network)).to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self.network.lstms = nn.ModuleList(SplitLstm(lstm) for lstm in self.network.lstms)
        # Tracing would take a side for fixed that shrinks to one place.
        shape = (4 * STEP, 6 * STEP) if network.any_size else network.shape
        self.inputs = {"frames": torch.zeros(2, network.window, *shape, 3, dtype=torch.uint8)}
        self.outputs = ["parts", "coverage", "mask", "logits"]

    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        parts, logits = self.network.numbered(frames.float().permute(0, 1, 4, 2, 3))
        return parts, (logits > 0).float().mean((1, 2)), logits > 0, logits


def export_segmenter(run: RunFolder, path: Path, overwrite: bool) -> dict[str, Any]:
    network = load_segmenter(run.path)
    assert isinstance(network, SegmenterNetwork)
    about = SegmenterAbout(
        tstm_version=metadata.version("tstm"),
        task=run.record()["task"],
        window=network.window,
        size=network.size,
        height=network.shape[0],
        width=network.shape[1],
        part_numbers=[max(number, 1) for number in network.parts or (1,)],
        any_size=network.any_size,
        coverage_limits=[NEARLY_EMPTY, NEARLY_FULL],
    )
    if path.exists() and not overwrite and not _holds(path, network, network.shape):
        raise UserError(
            f"{path} exists, and is not this segmenter. Choose another --out, or pass --overwrite."
        )
    model = translate(_Look(network), network.any_size)
    ends = describe(model, about, f"A segmenter for {about.task}.")
    with atomic_path(path) as partial:
        partial.write_bytes(model.SerializeToString())
        shapes = [network.shape, (5 * STEP, 3 * STEP)] if network.any_size else [network.shape]
        if not all(_holds(partial, network, shape) for shape in shapes):
            raise UserError(
                f"In onnxruntime, the segmenter in {run.path} gives other masks than in PyTorch. "
                "Try another version of onnxruntime."
            )
    return {"out": str(path), "bytes": path.stat().st_size, **about.model_dump(), **ends}


def _holds(path: Path, network: SegmenterNetwork, shape: tuple[int, ...]) -> bool:
    (height, width), rng = shape, np.random.default_rng(0)
    window = DeadLeaves().draw(rng, network.window, max(height, width))[None, :, :height, :width]
    ours = network.newest(torch.tensor(window).float().movedim(-1, -3))[0].numpy()
    with suppress(UserError):
        exported = ExportedSegmenter(path)
        if (exported.window, exported.shape) == (network.window, network.shape):
            return np.allclose(exported.run(window)["logits"], ours, _TOLERANCE, _TOLERANCE)
    return False
