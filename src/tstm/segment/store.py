"""Build, save and load segmenter networks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from tstm.segment.compact_network import CompactNetwork
from tstm.segment.network import SegmenterNetwork
from tstm.segment.paper_network import PaperNetwork
from tstm.segment.settings import Architecture
from tstm.segment.unet import UNet
from tstm.tensors.checkpoint import load_checkpoint, save_checkpoint
from tstm.tensors.randomness import seeded_weights

ARCHITECTURES = {"paper": PaperNetwork, "compact": CompactNetwork, "unet": UNet}


def build_segmenter(
    settings: Architecture, window: int, size: int, seed: int = 0, parts: Sequence[int] = ()
) -> SegmenterNetwork:
    with seeded_weights(seed):
        network = ARCHITECTURES[settings.architecture](settings, window, size)
        if parts:
            network.add_parts(parts)
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def pack_segmenter(network: SegmenterNetwork) -> dict[str, Any]:
    """The weights, with all that is needed to rebuild the network."""
    return {
        "network": network.settings.model_dump(include=set(Architecture.model_fields)),
        "window": network.window,
        "size": network.size,
        "shape": list(network.shape),
        "parts": list(network.parts),
        "weights": network.state_dict(),
    }


def unpack_segmenter(state: dict[str, Any]) -> SegmenterNetwork:
    """The frozen network, on the CPU."""
    settings, parts = Architecture(**state["network"]), state.get("parts", ())
    network = build_segmenter(settings, state["window"], state["size"], parts=parts)
    network.shape = tuple(state.get("shape", network.shape))
    network.load_state_dict(state["weights"])
    return network.eval().requires_grad_(False)


def save_segmenter(path: Path, network: SegmenterNetwork) -> None:
    save_checkpoint(path, pack_segmenter(network))


def read_segmenter(path: Path) -> SegmenterNetwork:
    """The weights in a stage's folder. A teacher is only trained again for a missing student."""
    stages = [path.parent]
    if path.parent.name == "teacher" and (student := path.parent.with_name("student")).exists():
        stages.append(student)
    fix = (
        f"Restore it from a copy, or delete {' and '.join(map(str, stages))}, then repeat the "
        "command that trained the run."
    )
    return unpack_segmenter(load_checkpoint(path, fix))
