"""The methods by name. A new one needs its file and one line here."""

import importlib
import sys
from pathlib import Path

from tstm.core.errors import UserError, choose
from tstm.core.settings import Settings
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
    if ":" not in name:
        return METHODS[method_name(name)]
    module, _, attribute = name.partition(":")
    if str(Path.cwd()) not in sys.path:  # as `python -m` would: the console script leaves it out
        sys.path.append(str(Path.cwd()))
    try:
        method = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        raise UserError(
            f"Cannot load the method '{name}': {error}. Give module:Class, with the module "
            "installed or in the current folder."
        ) from error
    if missing := [part for part in ("Settings", "needs", "update") if not hasattr(method, part)]:
        raise UserError(f"The method '{name}' lacks {', '.join(missing)}. See docs/methods.md.")
    if not (isinstance(method.Settings, type) and issubclass(method.Settings, Settings)):
        raise UserError(
            f"The Settings of '{name}' must be a subclass of tstm.methods.kit.Settings."
        )
    return method
