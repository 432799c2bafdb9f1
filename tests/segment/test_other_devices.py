"""The segmenter's training off the CPU, with `meta` in the place of a GPU."""

import numpy as np
import pytest
import torch

from tstm.core.types import Clip
from tstm.media.leaves import DeadLeaves
from tstm.segment.fit import Lesson
from tstm.segment.muon import Muon
from tstm.segment.settings import SegmenterSettings
from tstm.segment.store import build_segmenter
from tstm.segment.windows import WindowSet
from tstm.tensors.device import WORKING_MEMORY

META = torch.device("meta")


@pytest.mark.parametrize("size", [84, 168])
def test_the_papers_teacher_learns_a_batch_within_the_working_memory(size):
    settings = SegmenterSettings(augment="none")
    clip = Clip(np.zeros((128, size, size, 3), np.uint8), np.zeros((128, size, size), bool))
    windows = WindowSet([clip], 5)
    lesson = Lesson(settings, windows, windows, DeadLeaves(), META)
    teacher, passes = build_segmenter(settings.teacher, 5, size).to(META), []
    saved = {}

    def keep(tensor):
        saved[tensor.untyped_storage()._cdata] = tensor
        return tensor

    def in_turn(gradients, parts, seeds):
        passes.extend(parts)
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            return [gradients(max(parts, key=len), seeds[0])]

    lesson.learn(teacher, None, np.arange(128), np.random.default_rng(0), in_turn)

    held = sum(tensor.untyped_storage().nbytes() for tensor in saved.values())
    assert 1e9 < held < 0.6 * WORKING_MEMORY
    assert np.concatenate(passes).tolist() == list(range(128))


def test_muon_steps_where_torch_has_no_foreach_kernels(monkeypatch):
    """That is so on MPS and on `meta`. Fused Adam exists on the first alone."""
    monkeypatch.setattr(torch.optim.Adam, "step", lambda _: None)
    layer = torch.nn.Conv2d(8, 6, 3, device=META)
    layer.weight.grad, layer.bias.grad = map(torch.ones_like, (layer.weight, layer.bias))
    optimiser = Muon(layer, lr=0.01, kernel_rate=1)
    optimiser.step()
    assert optimiser.state[layer.weight]["momentum"].is_meta
