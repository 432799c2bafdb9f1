"""A digest of the code behind a user's method or environment, to tell one version from another.

What a module defines is read from its files. A lambda, and what a script or a notebook defines, is
read from memory with the values that it uses, since its file also holds the seed and the next run.
"""

import dis
import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import Path
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tstm.core.files import file_digest
from tstm.core.source_files import ALL, MODEL_SUFFIXES, is_file, reached, split_name
from tstm.core.user_code import is_own, locate

_PLAIN = int | float | complex | bytes | range | np.generic | Enum | None
_read: dict[Path, str] = {}
"""Each file that a digest has covered, as it was then."""


def source_digest(thing: object, inside: Callable[[object], list | None] = lambda _: None) -> str:
    """`inside` gives the parts that count of the values that it knows, such as a registered id."""
    digest, waiting = hashlib.sha256(), [thing]
    seen: dict[int, object] = {}  # kept alive, so that no other value takes an id
    while waiting:
        value = waiting.pop()
        if not isinstance(value, str | _PLAIN):
            if id(value) in seen:
                continue
            seen[id(value)] = value
        known = inside(value)
        text, parts = _opened(value) if known is None or isinstance(value, str) else ("", [])
        digest.update(f"{text}\0".encode(errors="replace"))
        waiting += parts + (known or [])
    return digest.hexdigest()[:12]


def edited_since_read() -> bool:
    """Whether a new process would import other code than this one holds."""
    return any(path.is_file() and file_digest(path) != was for path, was in _read.items())


def _opened(value: Any) -> tuple[object, list[Any]]:
    """What a value says by itself, and the values inside it."""
    match value:
        case _ if isinstance(value, _PLAIN):
            return repr(value), []
        case str() | Path() if str(value).endswith(MODEL_SUFFIXES) and is_file(Path(value)):
            return file_digest(Path(value)), []
        case str() if (named := split_name(value)) and named[0] == "__main__":
            return "", [getattr(sys.modules["__main__"], named[1], None)]
        case str() if named := split_name(value):
            return (value, _in_files(*named)), []
        case str() | Path():
            return str(value), []
        case np.ndarray():
            return value.shape, [value.tolist() if value.dtype.hasobject else value.tobytes()]
        case Mapping():
            return "map", sorted(value.items(), key=lambda pair: str(pair[0]))
        case list() | tuple():
            return len(value), list(value)
        case set() | frozenset():
            return "set", sorted(value, key=str)
        case ModuleType():
            return value.__name__, [f"{value.__name__}:{ALL}"] * _is_own(value.__name__)
        case CodeType():
            return (value.co_code, value.co_names), list(value.co_consts)
        case partial():
            return "partial", [value.func, value.args, value.keywords]
        case MethodType() | BuiltinMethodType():
            return value.__name__, [value.__self__]
        case staticmethod() | classmethod():
            return "", [value.__func__]
        case property():
            return "", [value.fget, value.fset]
        case FunctionType() | type():
            return _definition(value)
    state = getattr(value, "__dict__", {})
    if not _is_own(type(value).__module__):  # a library's object may lead anywhere
        state = {k: v for k, v in state.items() if isinstance(v, str | tuple | list | _PLAIN)}
    return "", [type(value), state, getattr(value, "__wrapped__", None)]


def _definition(value: Any) -> tuple[object, list[Any]]:
    module, name = value.__module__ or "", value.__qualname__
    if module != "__main__" and "<" not in name and locate(module):
        return "", [f"{module}:{name.partition('.')[0]}"] if _is_own(module) else [module, name]
    if isinstance(value, FunctionType):
        given = [value.__defaults__, value.__kwdefaults__]
        return "function", [value.__code__, *given, *_used(value, value.__code__)]
    members = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith("__")}
    return name, [*value.__bases__, members]


def _used(function: FunctionType, code: CodeType) -> Iterator[object]:
    """The values that it reads from outside: `args.gravity`, and not all of `args`."""
    scope = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not set yet
            scope[name] = cell.cell_contents
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for i, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME") and step.argval in scope:
            yield _followed(scope[step.argval], steps[i + 1 :])
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _used(function, inner)


def _followed(value: Any, steps: list[dis.Instruction]) -> object:
    """What the next steps take out of a value, as `.name` or `["key"]`."""
    with suppress(AttributeError, LookupError):
        if steps[0].opname in ("LOAD_ATTR", "LOAD_METHOD"):
            return _followed(getattr(value, steps[0].argval), steps[1:])
        indexes = [step.opname for step in steps[:2]] == ["LOAD_CONST", "BINARY_SUBSCR"]
        if indexes and isinstance(value, Mapping) and steps[0].argval in value:
            return _followed(value[steps[0].argval], steps[2:])
    return value


def _is_own(module: str) -> bool:
    return module == "__main__" or ((path := locate(module)) is not None and is_own(path))


def _in_files(module: str, name: str) -> list[str]:
    found = reached(module, name)
    _read.update({path: file_digest(path) for path, _ in found if path.is_file()})
    return sorted({"\n".join(statements) for statements in found.values()} - {""})
