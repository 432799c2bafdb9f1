"""The public names for writing a method of your own. docs/methods.md says how they fit together."""

from tstm.augment.basic import overlay, shift
from tstm.core.settings import Settings
from tstm.policy.acting import Actor, FilteredActor, PixelPolicy
from tstm.policy.trunk import Trunk
from tstm.rl.baseline import batch_views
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
