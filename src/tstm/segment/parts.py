"""Where each part of a mask lies: a head for the segmenter, its labels and its loss.

For each part the head gives a map at a quarter of the frame's side: the logarithm of the share
of each cell that the part covers. A pose is that map's centroid, spread and size.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tstm.core.console import log
from tstm.core.types import Clip

CELL = 4
"""Pixels along the side of a cell."""
POSE = 6
"""Numbers in a pose."""
HIDDEN = 32
TAUGHT = 2
"""The newest frames of a window on which parts are taught. The others would add little."""
RAREST = 0.1
"""A number that marks a smaller share of the frames than this is no part of its own."""
BRIDGE, REACH = 0.1, 6
"""A part is followed through cells of which it covers that share, for so many cells."""
FAINT = -20.0
"""Maps end here, short of the denormal range, where processors crawl."""


def choose_parts(clips: Sequence[Clip], most: int) -> tuple[int, ...]:
    """The numbers that are seen most often. Where a clip has none, all is the one part 0."""
    if not most:
        return ()
    maps = [clip.parts for clip in clips if clip.parts is not None]
    if most == 1 or len(maps) < len(clips):
        return (0,)
    seen = np.mean([np.bincount(m.ravel(), minlength=256) > 0 for ms in maps for m in ms], axis=0)
    numbers = [int(n) for n in 1 + np.argsort(-seen[1:], kind="stable") if seen[n] >= RAREST]
    if left := numbers[most:]:
        log.warning(
            "The labels have %d parts, too many to tell apart. These stay in the mask, but get no "
            "pose: %s. If a goal or an object is among them, raise --segmenter.parts.",
            len(numbers),
            ", ".join(map(str, sorted(left))),
        )
    return tuple(sorted(numbers[:most])) or (0,)


class PartHead(nn.Sequential):
    def __init__(self, inputs: int, parts: int) -> None:
        last = nn.Conv2d(HIDDEN, parts, 3, padding=2, dilation=2)
        super().__init__(nn.Conv2d(inputs, HIDDEN, 3, padding=1), nn.ReLU(inplace=True), last)
        assert last.bias is not None
        nn.init.constant_(last.bias, -5)  # a part covers few cells


def cover(labels: Tensor, numbered: Tensor | None, parts: Sequence[int]) -> Tensor:
    """Masks and their part numbers [..., H, W] to the share of each cell, [..., P, H/4, W/4].

    A pixel is divided between the four nearest cells, so that centroids stay exact.
    """
    *lead, height, width = labels.shape
    frame, y, x = labels.reshape(-1, height, width).nonzero().unbind(1)
    plane = frame * len(parts)
    if numbered is not None and tuple(parts) != (0,):
        numbers = numbered.reshape(-1, height, width)[frame, y, x]
        kept, which = (numbers[:, None] == numbers.new_tensor(parts)).nonzero().unbind(1)
        plane, y, x = plane[kept] + which, y[kept], x[kept]
    h, w = height // CELL, width // CELL
    (rows, down), (columns, across) = _nearest(y, h), _nearest(x, w)
    cells = (plane * h + rows[:, None]) * w + columns
    shares = labels.new_zeros(math.prod(lead) * len(parts) * h * w)
    shares.index_put_((cells.flatten(),), (down[:, None] * across).flatten(), accumulate=True)
    return shares.view(*lead, len(parts), h, w)


def poses(maps: Tensor) -> Tensor:
    """Logarithms of `cover` [..., P, h, w] to [..., P, 6], in pixels.

    Row and column of the centroid from the frame's centre; the square root of the covariance
    matrix, which turns smoothly with a limb; and the square root of the area.
    """
    return _poses(maps.clamp(FAINT, -FAINT).exp())


def without_strays(maps: Tensor) -> Tensor:
    """Each map, less what is not joined to its strongest place, or to one nearly as strong.

    A far speck would otherwise pull at a small part's centroid, and swell its spread.
    """
    planes = maps.clamp(FAINT, -FAINT).flatten(0, -3)[None]
    shares = planes.contiguous(memory_format=torch.channels_last).exp()  # pooling is then quick
    strength = F.avg_pool2d(shares, 3, 1, 1)
    joined = (strength / strength.amax((2, 3), keepdim=True)).clamp(min=1e-2) ** 8
    passable = (shares / BRIDGE).clamp(max=1)
    for _ in range(REACH):
        joined = torch.minimum(F.max_pool2d(joined, 3, 1, 1), passable)
    return (planes + F.max_pool2d(joined, 3, 1, 1).log()).reshape(maps.shape)


def part_loss(maps: Tensor, true: Tensor, taught: Tensor | None = None) -> Tensor:
    """`true` is a `cover`, and so is `taught`, which then takes its place in the first term.

    Each part counts alike however small it is, and its cells compete, so that a look-alike
    elsewhere in the frame must lose to it.
    """
    target = (true if taught is None else taught).flatten(-2)
    shares = target / target.sum(-1, keepdim=True).clamp(min=1e-6)
    misplaced = (torch.xlogy(shares, shares) - shares * maps.flatten(-2).log_softmax(-1)).sum(-1)
    errors = F.smooth_l1_loss(poses(maps), _poses(true), reduction="none", beta=0.5) / CELL
    visible = true.sum((-2, -1)) > 0
    return (visible * (misplaced + errors[..., :-1].sum(-1) / 2) + errors[..., -1] / 2).mean()


def overlap_loss(
    logits: Tensor, maps: Tensor, true: Tensor, own: Tensor, known: Tensor | None
) -> Tensor:
    """Each part's Dice loss, so that a small one counts like a large one, and the cross-entropy
    between the parts. `true` is their `cover`, and `own` marks their pixels, [..., P, H, W]."""
    which = maps.flatten(0, -4).log_softmax(1)
    true, own = true.flatten(0, -4), own.flatten(0, -4)
    confusion = -(true * which).sum() / true.sum().clamp(min=1)
    found = (logits.sigmoid() if known is None else logits.sigmoid() * known).flatten(0, -3)
    found = found[:, None] * F.interpolate(which.exp(), scale_factor=CELL, mode="bilinear")
    shared, total = (found * own).sum((0, 2, 3)), found.sum((0, 2, 3)) + own.sum((0, 2, 3))
    return confusion + 1 - ((2 * shared + CELL**2) / (total + CELL**2)).mean()


def _poses(shares: Tensor) -> Tensor:
    rows, columns = (_centres(cells, shares) for cells in shares.shape[-2:])
    powers = [torch.stack([torch.ones_like(at), at, at * at]) for at in (rows, columns)]
    sums = powers[0] @ (shares @ powers[1].T)
    area = sums[..., 0, 0]
    moments = sums / (area[..., None, None] + 1e-9)
    y, x = moments[..., 1, 0], moments[..., 0, 1]
    yy, xx = (moments[..., 2, 0] - y * y).relu() + 0.1, (moments[..., 0, 2] - x * x).relu() + 0.1
    xy = moments[..., 1, 1] - x * y
    root = (yy * xx - xy * xy).clamp(min=1e-3).sqrt()
    scale = (yy + xx + 2 * root).sqrt()
    spread = (yy + root) / scale, (xx + root) / scale, xy / scale
    return torch.stack([y, x, *spread, (CELL**2 * area + 1).sqrt()], -1)


def _centres(cells: int, like: Tensor) -> Tensor:
    return CELL * (torch.arange(cells, device=like.device, dtype=like.dtype) - (cells - 1) / 2)


def _nearest(pixels: Tensor, cells: int) -> tuple[Tensor, Tensor]:
    """Along one side, the two cells around each pixel and what it adds to each, [2, N] both."""
    place = ((pixels + 0.5) / CELL - 0.5).clamp(0, cells - 1)
    below = place.long().clamp(max=cells - 2)
    return torch.stack([below, below + 1]), torch.stack([below + 1 - place, place - below]) / CELL
