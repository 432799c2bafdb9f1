"""What several methods do with a batch."""

from torch import Tensor

from tstm.augment.basic import shift
from tstm.rl.learner import Setup
from tstm.rl.replay import Batch


def shifted_views(setup: Setup, batch: Batch) -> tuple[Tensor, Tensor]:
    """Its observations and next observations, after the shifts that SAC's settings ask for."""
    views, next_views = shift(batch.views, setup.sac.shift, setup.random), batch.next_views
    if setup.sac.shift_next:
        next_views = shift(next_views, setup.sac.shift, setup.random)
    return views, next_views


def share_of(rows: int, share: float) -> int:
    """How many of a batch's rows make up `share` of it. Batch statistics need two."""
    return min(rows, max(2, round(share * rows)))
