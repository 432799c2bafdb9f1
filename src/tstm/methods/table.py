"""The methods by name. A new one, `my_method`, is the class MyMethod in my_method.py, with its
settings and one line here."""

import importlib
from typing import TYPE_CHECKING

from tstm.core.names import choose
from tstm.core.settings import Settings
from tstm.methods import settings
from tstm.rl.settings import PpoSettings

if TYPE_CHECKING:
    from tstm.rl.learner import Learner

METHODS: dict[str, type[Settings]] = {
    "tstm": settings.TstmSettings,
    "sac": Settings,
    "soda": settings.SodaSettings,
    "svea": settings.SveaSettings,
    "sgqn": settings.SgqnSettings,
    "madi": settings.MadiSettings,
    "madi_gt": settings.MadiGtSettings,
    "simgrl": settings.SimgrlSettings,
    "ppo": PpoSettings,
    "tstm_ppo": settings.TstmPpoSettings,
}


def method_name(name: str) -> str:
    """A built-in method's own spelling, or a user's `module:Class` as it is."""
    return name if ":" in name else choose(name, METHODS, "method")


def find_method(name: str) -> type["Learner"]:
    """This loads torch."""
    if ":" in name:
        from tstm.methods.custom import load_custom

        return load_custom(name)
    name = method_name(name)
    return getattr(importlib.import_module(f"{__package__}.{name}"), name.title().replace("_", ""))
