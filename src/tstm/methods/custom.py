"""Load a user's `module:Class` method, and name what it lacks."""

import importlib
import inspect
import sys
from pathlib import Path

from tstm.core.errors import UserError
from tstm.core.settings import Settings
from tstm.rl.learner import Learner
from tstm.rl.policy import PixelPolicy


def load_custom(name: str) -> type[Learner]:
    module, _, attribute = name.partition(":")
    if str(Path.cwd()) not in sys.path:  # as `python -m` would: the console script leaves it out
        sys.path.append(str(Path.cwd()))
    try:
        method = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        raise UserError(
            f"Cannot load the method '{name}': {error}. Give module:Class, and install the module "
            "or run from the folder that holds it."
        ) from error
    _require(name, method, ("Settings", "needs", "update"))
    if not (isinstance(method.Settings, type) and issubclass(method.Settings, Settings)):
        raise UserError(
            f"The Settings of '{name}' must be a subclass of tstm.methods.kit.Settings."
        )
    for part, arguments, form in (
        (method.needs, 1, "a static method needs(settings)"),
        (method, 2, "__init__(self, settings, setup)"),
        (method.update, 2, "update(self, replay)"),
    ):
        try:
            inspect.signature(part).bind(*[None] * arguments)
        except TypeError:
            raise UserError(f"The method '{name}' must have {form}.") from None
    return method


def check_learner(name: str, learner: Learner) -> None:
    """The members that `__init__` may set."""
    _require(name, learner, ("policy", "parts", "updates_due"))
    if not isinstance(learner.policy, PixelPolicy):
        raise UserError(f"The policy of '{name}' must be a kit.PixelPolicy, such as its core's.")
    if not isinstance(learner.parts, dict) or not all(
        hasattr(part, "state_dict") for part in learner.parts.values()
    ):
        raise UserError(f"The parts of '{name}' must be a dict of objects with a state_dict.")


def saved_after(name: str, other: Path) -> Path | None:
    """The method's source file, if it is newer than `other`."""
    source = getattr(inspect.getmodule(load_custom(name)), "__file__", None)
    if source and Path(source).is_file() and Path(source).stat().st_mtime > other.stat().st_mtime:
        return Path(source)
    return None


def _require(name: str, owner: object, members: tuple[str, ...]) -> None:
    if missing := [member for member in members if not hasattr(owner, member)]:
        raise UserError(f"The method '{name}' lacks {', '.join(missing)}. See docs/methods.md.")
