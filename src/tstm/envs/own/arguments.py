"""A constructor's arguments as part of a task's name, as in `Pendulum-v1(g=3.7)`.

So runs, scores and reports tell two variants apart as they do two tasks.
"""

import ast
from typing import Any

from tstm.core.errors import UserError


def split_arguments(name: str) -> tuple[str, dict[str, Any]]:
    """Values are Python's literals, and a bare word is text. Nothing is run."""
    bare, bracket, rest = name.strip().partition("(")
    try:
        if ":" in rest:  # it would pass for the end of a module's name
            raise ValueError
        arguments = _value(ast.parse(f"dict({rest}", mode="eval").body) if bracket else {}
        if isinstance(arguments, dict):
            return bare.strip(), arguments
    except (SyntaxError, ValueError, TypeError):
        pass
    raise UserError(
        f"Cannot read the arguments in {name}. Write them as in \"Name-v0(width=64, file='a.xml', "
        'camera=dict(distance=2))": plain values by name, with no colon.'
    )


def with_arguments(name: str, arguments: dict[str, Any]) -> str:
    """One spelling, whatever the order and the spaces were."""
    return name + _written(dict(sorted(arguments.items())))[4:] if arguments else name


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Name(id=word):
            return {"true": True, "false": False, "none": None}.get(word, word)
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=named) if all(
            keyword.arg for keyword in named
        ):
            return {keyword.arg: _value(keyword.value) for keyword in named}
    return ast.literal_eval(node)


def _written(value: Any) -> str:
    if not isinstance(value, dict):
        return repr(value)
    return f"dict({','.join(f'{name}={_written(entry)}' for name, entry in value.items())})"
