import numpy as np
import pytest
import torch

from tstm.segment.parts import cover, overlap_loss
from tstm.segment.settings import Architecture
from tstm.segment.store import build_segmenter, pack_segmenter, unpack_segmenter


def test_training_and_masking_read_the_same_heads_and_a_file_keeps_them():
    network = build_segmenter(Architecture(architecture="unet"), 2, 32, parts=(3, 5))
    network.shape = 20, 44
    torch.nn.init.zeros_(network.head.bias)
    windows = 255 * torch.rand(2, 2, 3, 20, 44, generator=torch.Generator().manual_seed(0))
    seen, loaded = network.see(windows), unpack_segmenter(pack_segmenter(network))
    logits, which = loaded.newest(windows)
    assert loaded.shape == (20, 44) and torch.allclose(logits, seen.logits[:, -1], atol=1e-4)
    assert torch.allclose(which.softmax(1), seen.maps[:, -1].softmax(1), atol=1e-4)

    large = torch.nn.functional.interpolate(which, (20, 44), mode="bilinear")
    expected = torch.tensor([3, 5])[large.argmax(1)] * (logits > 0)
    assert expected.any() and torch.equal(loaded.numbered(windows)[0].long(), expected)


def test_the_overlap_loss_by_hand():
    parts = torch.zeros(1, 1, 16, 16, dtype=torch.uint8)
    parts[..., :4, :], parts[..., 8:10, :8] = 1, 2  # 64 and 16 pixels
    own = torch.stack([parts == 1, parts == 2], 2).float()
    maps = torch.tensor([0.75, 0.25]).log().view(1, 1, 2, 1, 1).expand(1, 1, 2, 4, 4)
    true = cover((parts > 0).float(), parts, (1, 2))
    loss = overlap_loss(torch.zeros(1, 1, 16, 16), maps, true, own, None)
    confusion = -(64 * np.log(0.75) + 16 * np.log(0.25)) / 80
    dice = [(2 * p * area + 16) / (256 * p + area + 16) for p, area in ((0.375, 64), (0.125, 16))]
    assert loss.item() == pytest.approx(confusion + 1 - np.mean(dice), rel=1e-4)
