"""The public names for writing a method of your own. docs/methods.md says how they fit together."""

from tstm.core.settings import Settings
from tstm.rl.baseline import FilteredActor, batch_views
from tstm.rl.learner import Learner, Metrics, Setup
from tstm.rl.needs import Needs
from tstm.rl.policy import Actor, PixelPolicy
from tstm.rl.ppo import PpoCore
from tstm.rl.replay import Batch, Replay
from tstm.rl.sac import SacCore
from tstm.rl.settings import PpoSettings
from tstm.rl.trunk import Trunk
from tstm.tensors.augment import overlay, shift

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
