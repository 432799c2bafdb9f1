"""The methods by name. A new one needs its file and one line here."""

import importlib
import sys
from pathlib import Path

from tstm.core.errors import UserError, choose
from tstm.methods.tstm import Tstm
from tstm.rl.learner import Learner

METHODS: dict[str, type[Learner]] = {
    "tstm": Tstm,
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
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"Cannot load the method '{name}': {error}. Give module:Class, with the module "
            "installed or in the current folder."
        ) from error
    if missing := [part for part in ("Settings", "needs", "update") if not hasattr(method, part)]:
        raise UserError(f"The method '{name}' lacks {', '.join(missing)}. See docs/methods.md.")
    return method
