"""Lower precision, compilation and CUDA graphs for any method's updates, where settings ask."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tstm.policy.trunk import CameraTrunks, Trunk
from tstm.rl.learner import Learner, Metrics, Setup
from tstm.rl.replay import Replay
from tstm.segment.network import SegmenterNetwork


def accelerated_update(
    learner: Learner, setup: Setup, backend: str | Callable = "inductor"
) -> Callable[[Replay], Metrics]:
    """`learner.update`, with its trunks and its segmenter run as `setup.sac` says.

    They hold nearly all the arithmetic; heads and losses stay in fp32. Between updates they are
    ordinary modules again, so acting, copying and saving never meet a compiled one.
    """
    settings, device = setup.sac, setup.device
    if not (settings.autocast or settings.compile or settings.cuda_graphs):
        return learner.update
    graphs = settings.cuda_graphs and device.type == "cuda"

    def faster(plain: Callable[..., Tensor]) -> Callable[..., Tensor]:
        run = plain
        if settings.compile or settings.cuda_graphs:
            mode = "reduce-overhead" if graphs else None
            run = torch.compile(plain, fullgraph=True, backend=backend, mode=mode)

        def forward(*inputs: Any) -> Tensor:
            if settings.autocast:
                with torch.autocast(device.type, torch.bfloat16):
                    return run(*inputs).to(torch.float32, copy=graphs)
            return run(*inputs).clone() if graphs else run(*inputs)  # a graph reuses its output

        return forward

    parts = [part for part in learner.parts.values() if isinstance(part, nn.Module)]
    modules = list(nn.ModuleList([setup.perception, *parts]).modules())
    inner = {trunk for m in modules if isinstance(m, CameraTrunks) for trunk in m.trunks}
    modules = [module for module in modules if module not in inner]
    forwards = {m: faster(m.forward) for m in modules if isinstance(m, Trunk | SegmenterNetwork)}

    def update(replay: Replay) -> Metrics:
        if graphs:
            torch.compiler.cudagraph_mark_step_begin()
        for module, forward in forwards.items():
            module.forward = forward  # type: ignore[method-assign]
        try:
            return learner.update(replay)
        finally:
            for module in forwards:
                del module.forward

    return update
