"""What the methods without a segmenter share: their views of a batch, and a filtered actor."""

from torch import Tensor

from tstm.augment.basic import shift
from tstm.policy.acting import Perception
from tstm.rl.learner import Setup
from tstm.rl.pairs import plain_views
from tstm.rl.replay import Batch, Replay


def batch_views(perception: Perception, replay: Replay, batch: Batch) -> tuple[Tensor, Tensor]:
    """A batch's observations and next observations, as the encoder reads them when acting."""
    return (
        plain_views(perception, replay, batch.frames, batch.rows),
        plain_views(perception, replay, batch.next_frames, batch.next_rows),
    )


def shifted_views(setup: Setup, replay: Replay, batch: Batch) -> tuple[Tensor, Tensor]:
    """`batch_views` after the random shifts that the SAC settings ask for."""
    views, next_views = batch_views(setup.perception, replay, batch)
    views = shift(views, setup.sac.shift, setup.random)
    if setup.sac.shift_next:
        next_views = shift(next_views, setup.sac.shift, setup.random)
    return views, next_views


def share_of(rows: int, share: float) -> int:
    """How many of a batch's rows make up `share` of it. Batch statistics need two."""
    return min(rows, max(2, round(share * rows)))
