"""The error that the command line shows as one message."""

import importlib.util


class UserError(Exception):
    """Something the user can mend. The message names the cause and the fix."""


class Busy(UserError):
    """Another process holds a lock, so the same command may succeed later."""


def require_extra(extra: str, *modules: str) -> None:
    """Refuse to go on without the optional packages of an install extra."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise UserError(
                f"This needs {module}, which comes with the extra '{extra}'. "
                f"In a tstm checkout, run: pip install '.[{extra}]'"
            )
