"""The statements of a user's files that one name in them rests on. Nothing is imported."""

import ast
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from tstm.core.files import file_digest
from tstm.core.user_code import is_own, locate

MODEL_SUFFIXES = (".xml", ".urdf", ".yaml", ".yml")
"""Files that count as source, if the code names them."""
ALL = "*"
_read: dict[Path, tuple[object, bytes]] = {}
"""Each file as it was first read, with what marks that loading of its module."""
_set_outside: dict[tuple[Path, str], list[str]] = {}


def reached(module: str, name: str) -> dict[tuple[Path, str], list[str]]:
    """By file and name, the statements that `module.name` needs, without comments or layout.

    Imports are followed within the module's own package, and into the user's other files.
    """
    package = module.partition(".")[0]
    found: dict[tuple[Path, str], list[str]] = {}
    waiting = [(module, name)]
    while waiting:
        module, name = waiting.pop()
        parent, top = module.rpartition(".")[0], module.partition(".")[0]
        path = locate(module) if module and top not in ("tstm", "gymnasium") else None
        if path is None or (path, name) in found or not (is_own(path) or top == package):
            continue
        waiting.append((parent, ""))
        if (body := _parsed(_as_loaded(module, path)) if path.is_file() else ()) is None:
            found[path, name] = [file_digest(path)]  # compiled, or being edited
            continue
        kept, words = _needed(body, name)
        models = (path.parent / word for word in sorted(words) if word.endswith(MODEL_SUFFIXES))
        found[path, name] = [*map(ast.unparse, kept), *map(file_digest, filter(is_file, models))]
        _set_outside[path, name] = list(_overridden(sys.modules.get(module), kept, body))
        found[path, name] += _set_outside[path, name]
        home = module if path.stem == "__init__" else parent
        for statement in body:  # an import that is not needed still runs its module
            used = statement in kept
            if used or isinstance(statement, ast.Import | ast.ImportFrom):
                waiting += [(m, n if used else "") for m, n in _imports(statement, home)]
    return found


def edited_since_read() -> bool:
    """Whether a new process would import other code than this one holds."""
    edited = (path.is_file() and path.read_bytes() != was for path, (_, was) in _read.items())
    return any(_set_outside.values()) or any(edited)


def _overridden(
    owner: object, statements: Iterable[ast.stmt], body: tuple[ast.stmt, ...]
) -> Iterator[str]:
    """Constants of a loaded module or class that hold another value now, as in a script's
    `my_env.GRAVITY = 2`. What the module changes itself is state, and is left out."""
    for statement in statements if owner is not None else ():
        if not isinstance(name := _defines(statement), str) or not hasattr(owner, name):
            continue
        now = getattr(owner, name)
        if isinstance(statement, ast.ClassDef):
            yield from _overridden(now, statement.body, body)
        elif isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            with suppress(ValueError, TypeError):  # no constant
                written = ast.literal_eval(statement.value)
                if (
                    " at 0x" not in repr(now)
                    and written not in ([], {}, now)
                    and name not in _changed(body)
                ):
                    yield f"{name} = {now!r}"


@lru_cache(64)
def _changed(body: tuple[ast.stmt, ...]) -> set[str]:
    """The names that this code assigns to while it runs, or whose content it changes."""
    names: set[str] = set()
    for node in (node for statement in body for node in ast.walk(statement)):
        match node:
            case ast.Global():
                names.update(node.names)
            case ast.Attribute(ctx=ast.Store()) if ast.unparse(node.value) != "self":
                names.add(node.attr)
            case (
                ast.Subscript(ctx=ast.Store(), value=changed)
                | ast.Attribute(attr="append" | "extend" | "update" | "pop", value=changed)
            ):
                names.add(ast.unparse(changed).partition("[")[0].rpartition(".")[2])
    return names


def _as_loaded(module: str, path: Path) -> bytes:
    """An edit counts in this process only once the module is loaded again."""
    loading = getattr(sys.modules.get(module), "__spec__", None)
    if loading is None or path not in _read or _read[path][0] is not loading:
        _read[path] = loading, path.read_bytes()
    return _read[path][1]


def is_file(path: Path) -> bool:
    with suppress(OSError, ValueError):  # any text may end in .xml
        return path.is_file()
    return False


@lru_cache(1024)
def _parsed(content: bytes) -> tuple[ast.stmt, ...] | None:
    """Without docstrings, and without what runs only in a script. An import binds one name."""
    try:
        tree = ast.parse(content)
    except (SyntaxError, ValueError):
        return None
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [s for s in body if not isinstance(getattr(s, "value", 0), ast.Constant)
                       or not isinstance(s, ast.Expr)]  # fmt: skip
    statements: list[ast.stmt] = []
    for node in tree.body:
        if isinstance(node, ast.ImportFrom):
            statements += [ast.ImportFrom(node.module, [name], node.level) for name in node.names]
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"):
            statements.append(node)
    return tuple(statements)


def _needed(body: tuple[ast.stmt, ...], name: str) -> tuple[list[ast.stmt], set[str]]:
    """The statements that define `name`, those that they mention, and all that define nothing."""
    words, kept = {name}, set[ast.stmt]()
    while more := [
        s for s in body if s not in kept and (name == ALL or _defines(s) in (None, *words))
    ]:
        kept.update(more)
        for node in (node for statement in more for node in ast.walk(statement)):
            if isinstance(node, ast.Name):
                words.add(node.id)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                words |= {node.value, node.value.rpartition(":")[2]}
    return [statement for statement in body if statement in kept], words


def _defines(statement: ast.stmt) -> object:
    """The one name or Gymnasium id that a statement defines, if it does nothing else."""
    match statement:
        case ast.FunctionDef(name=name, decorator_list=[]):
            return name
        case ast.ClassDef(name=name, decorator_list=[]):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
        case ast.Import(names=[alias]) | ast.ImportFrom(names=[alias]) if alias.name != ALL:
            return alias.asname or alias.name.partition(".")[0]
        case ast.Expr(value=ast.Call() as call) if ast.unparse(call.func).endswith("register"):
            ids = [*call.args[:1], *(given.value for given in call.keywords if given.arg == "id")]
            return ids[0].value if ids and isinstance(ids[0], ast.Constant) else None
    return None


def _imports(statement: ast.stmt, package: str) -> Iterator[tuple[str, str]]:
    """Each module that a statement imports or names as `module:Name`, with what it takes."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            yield from ((alias.name, ALL) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    yield from ((base, alias.name), (f"{base}.{alias.name}", ALL))
        elif isinstance(node, ast.Constant) and (named := split_name(node.value)):
            yield named


def split_name(text: object) -> tuple[str, str] | None:
    """`module:Name` as its two parts."""
    module, _, name = text.partition(":") if isinstance(text, str) else ("", "", "")
    is_name = name and len(module) < 200 and all(map(str.isidentifier, module.split(".")))
    return (module, name) if is_name else None
