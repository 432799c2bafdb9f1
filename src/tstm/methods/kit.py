"""The public names for writing a method of your own. docs/methods.md says how they fit together."""

from torch import Tensor

from tstm.augment.basic import overlay, shift
from tstm.core.settings import Settings
from tstm.policy.acting import Actor, FilteredActor, Perception, PixelPolicy
from tstm.policy.trunk import Trunk
from tstm.rl.learner import Learner, Metrics, Setup
from tstm.rl.needs import Needs
from tstm.rl.ppo import PpoCore
from tstm.rl.replay import Batch, Replay
from tstm.rl.sac import SacCore
from tstm.rl.settings import PpoSettings

__all__ = [
    "Actor",
    "Batch",
    "FilteredActor",
    "Learner",
    "Metrics",
    "Needs",
    "PixelPolicy",
    "PpoCore",
    "PpoSettings",
    "Replay",
    "SacCore",
    "Settings",
    "Setup",
    "Trunk",
    "batch_views",
    "overlay",
    "shift",
]


def batch_views(perception: Perception, replay: Replay, batch: Batch) -> tuple[Tensor, Tensor]:
    """A batch's observations and next observations, as the encoder reads them when acting."""
    return batch.views, batch.next_views
