"""A digest of the code behind a user's method or environment, to tell one version from another.

What a module defines is read from its files. A lambda, and what a script or a notebook defines, is
read from memory with the values that it uses, since its file also holds the seed and the next run.
"""

import dis
import hashlib
import importlib
import os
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
_DATA = _PLAIN | str | Path | tuple | list | dict | np.ndarray
_RECORDING = ("append", "extend", "add", "update", "write", "put", "clear")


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
            return "partial", [value.func, value.args, value.keywords | {"seed": None}]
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
        state = {k: v for k, v in state.items() if isinstance(v, _DATA)}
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
    scope.pop("seed", None)  # runs that differ in it are meant to share a row
    for step in steps:  # a counter is no setting
        if step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
            scope.pop(step.argval, None)
    for i, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME") and step.argval in scope:
            yield _followed(scope[step.argval], steps[i + 1 :])
        elif step.opname == "IMPORT_NAME":
            with suppress(Exception):  # now, so that what it registers counts from the first time
                yield importlib.import_module(step.argval)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _used(function, inner)


def _followed(value: Any, steps: list[dis.Instruction]) -> object:
    """What the next steps take out of a value, as `.name`, `["key"]` or `.get("key")`."""
    names, given = ([getattr(s, part) for s in steps[:2]] for part in ("opname", "argval"))
    is_attribute = names[0] in ("LOAD_ATTR", "LOAD_METHOD")
    if value is os.environ or given[0] == "seed" or (is_attribute and given[0] in _RECORDING):
        return None
    if isinstance(value, Mapping):
        if names == ["LOAD_CONST", "BINARY_SUBSCR"]:
            return _followed(value.get(given[0]), steps[2:])
        if is_attribute and given[0] == "get" and names[1] == "LOAD_CONST":
            return value.get(given[1])
    if is_attribute and hasattr(value, given[0]):
        return _followed(getattr(value, given[0]), steps[1:])
    return value


def _is_own(module: str) -> bool:
    return module == "__main__" or ((path := locate(module)) is not None and is_own(path))


def _in_files(module: str, name: str) -> list[str]:
    found = reached(module, name)
    return sorted({"\n".join(statements) for statements in found.values()} - {""})
