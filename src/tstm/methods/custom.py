"""Load a user's `module:Class` method, and name what it lacks."""

import inspect

from tstm.core.errors import UserError
from tstm.core.settings import Settings
from tstm.core.user_code import import_own
from tstm.policy.acting import Actor, PixelPolicy
from tstm.rl.learner import Learner


def load_custom(name: str) -> type[Learner]:
    module, _, attribute = name.partition(":")
    method = getattr(import_own(module, f"The method '{name}'"), attribute, None)
    if method is None:
        raise UserError(f"Cannot load the method '{name}': {module} has no '{attribute}'.")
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
    actors = [part for part in learner.policy.modules() if isinstance(part, Actor)]
    for actor in actors if learner.policy.perception.state_size else ():
        try:
            inspect.signature(actor.forward).bind("views", "state")
            inspect.signature(actor.explore).bind("views", "random", "state")
        except TypeError:
            raise UserError(
                f"This task has a state, so {type(actor).__name__} in '{name}' must have "
                "forward(self, views, state) and explore(self, views, random, state)."
            ) from None


def _require(name: str, owner: object, members: tuple[str, ...]) -> None:
    if missing := [member for member in members if not hasattr(owner, member)]:
        raise UserError(f"The method '{name}' lacks {', '.join(missing)}. See docs/methods.md.")
