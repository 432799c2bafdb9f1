"""The methods by name. A new one needs its file and one line here."""

from tstm.core.errors import choose
from tstm.methods.custom import load_custom
from tstm.methods.madi import Madi
from tstm.methods.madi_gt import MadiGt
from tstm.methods.ppo import Ppo
from tstm.methods.sac import Sac
from tstm.methods.sgqn import Sgqn
from tstm.methods.simgrl import Simgrl
from tstm.methods.soda import Soda
from tstm.methods.svea import Svea
from tstm.methods.tstm import Tstm
from tstm.methods.tstm_ppo import TstmPpo
from tstm.rl.learner import Learner

METHODS: dict[str, type[Learner]] = {
    "tstm": Tstm,
    "sac": Sac,
    "soda": Soda,
    "svea": Svea,
    "sgqn": Sgqn,
    "madi": Madi,
    "madi_gt": MadiGt,
    "simgrl": Simgrl,
    "ppo": Ppo,
    "tstm_ppo": TstmPpo,
}


def method_name(name: str) -> str:
    """A built-in method's own spelling, or a user's `module:Class` as it is."""
    return name if ":" in name else choose(name, METHODS, "method")


def find_method(name: str) -> type[Learner]:
    return load_custom(name) if ":" in name else METHODS[method_name(name)]
