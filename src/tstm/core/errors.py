"""The error that the command line shows as one message."""

import importlib.util


class UserError(Exception):
    """Something the user can mend. The message names the cause and the fix."""


class Busy(UserError):
    """Another process holds a lock, so the same command may succeed later."""


def installed(module: str) -> bool:
    """A plain folder of that name, beside the user's script, imports too but has no origin."""
    spec = importlib.util.find_spec(module)
    return spec is not None and spec.origin is not None


def require_extra(extra: str, *modules: str) -> None:
    """Refuse to go on without the optional packages of an install extra."""
    for module in modules:
        if not installed(module):
            raise UserError(
                f"This needs {module}, which comes with the extra '{extra}'. "
                f"In a tstm checkout, run: pip install '.[{extra}]'"
            )
