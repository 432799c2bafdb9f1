"""Resolve a recipe: defaults, then TOML, then flags."""

import re
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from tstm.core.errors import UserError
from tstm.core.files import check_format
from tstm.core.names import canonical, choose
from tstm.core.text import parse_toml, read_text
from tstm.core.trees import flatten, nest
from tstm.envs.tasks import BENCHMARKS
from tstm.methods.table import METHODS, find_method, method_name
from tstm.recipes.tree import ALONE, BRANCHES, Recipe
from tstm.rl.settings import PpoSettings

FORMAT = 1
BUILT_IN = ("quick", "any_view", "paper", "code", "smoke", "footage")
ALIASES = {"labels": "labels.source"}
OF_ANY_METHOD = ("augmented_share",)
"""Without a branch, each of these names the setting of whichever method runs."""
PATHS = ("backgrounds",)
ON_POLICY_TOO = ("sac.discount", "sac.autocast", "sac.compile", "sac.cuda_graphs")
_BUILT = "recipe "
"""How the origin of a built-in one starts."""
_BENCHMARKS = set(map(canonical, BENCHMARKS))


class BadValue(UserError):
    def __init__(self, setting: str, value: object, cause: str) -> None:
        super().__init__(f"Setting {setting} cannot be {value!r}: {cause}.")
        self.value = value


def resolve_recipe(
    task: str,
    recipe: str | Path,
    overrides: Mapping[str, Any],
    defaults: Mapping[str, Any] | None = None,
) -> Recipe:
    """`overrides` may be nested, or have dotted names such as `sac.lr`. They win over the recipe,
    which wins over the dotted `defaults`."""
    return validate(_merged(task, recipe, overrides, defaults or {}))


def refuse_typos(task: str, recipe: str | Path, overrides: Mapping[str, Any]) -> None:
    """Check each name and value alone. That is quick, since it loads no method and so no torch."""
    validate(_merged(task, recipe, overrides, {}), ALONE)


def asked_for(task: str, recipe: str | Path, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The built-in recipe beneath, and the settings that the user's own files and flags name."""
    layers = _layers(task, recipe, overrides)
    built_in = [origin.removeprefix(_BUILT) for origin, _ in layers if origin.startswith(_BUILT)]
    names = {name for origin, layer in layers if not origin.startswith(_BUILT) for name in layer}
    flags = sorted(layers[-1][1].keys() - {"method", "seed"})
    return {"base": built_in[-1], "names": sorted(names), "flags": flags}


def _layers(
    task: str, recipe: str | Path, overrides: Mapping[str, Any]
) -> list[tuple[str, dict[str, Any]]]:
    """Flat settings with their origin. Later ones win."""
    files = list(_with_bases(str(recipe), ()))
    flags = _checked(dict(overrides), "")
    plain = [_checked(_without_tables(table), origin) for origin, table in files]
    method = next((layer["method"] for layer in (flags, *plain[::-1]) if "method" in layer), "tstm")
    method = method_name(str(method))
    for name in flags:
        if not applies_to(method, name):
            raise _of_another_method(name, method)
    layers = []
    for (origin, table), settings in zip(files, plain, strict=True):
        scopes = _entries(table, "tasks", task, origin)
        scopes += [e for s in (table, *scopes) for e in _entries(s, "methods", method, origin)]
        layers += [(origin, settings)]
        layers += [(origin, _checked(_without_tables(scope), origin)) for scope in scopes]
    for _, layer in (layers := [*layers, ("", flags)]):
        for name in layer.keys() & OF_ANY_METHOD:
            value = layer.pop(name)
            if f"{method}.{name}" in all_settings():
                layer.setdefault(f"{method}.{name}", value)
    return layers


def _merged(
    task: str, recipe: str | Path, overrides: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    merged = dict(defaults)
    for _, layer in _layers(task, recipe, overrides):
        merged |= ({"least_steps": None} if "steps" in layer else {}) | layer
    for name in PATHS:
        if merged.get(name) == "":  # an unset shell variable must not mean the working folder
            raise UserError(f"Setting {name} is empty. Name a folder, or leave it out.")
        if merged.get(name) is not None:
            merged[name] = str(Path(str(merged[name])).expanduser().resolve())
    # A whole tree, so that a branch keeps the defaults of its own place.
    return nest(flatten(Recipe.model_construct().model_dump()) | merged)


def applies_to(method: str, setting: str) -> bool:
    """False for a setting in another method's branch. A misspelt one is refused elsewhere."""
    branch = canonical(setting).partition(".")[0]
    if branch == "custom":
        return method not in METHODS
    if branch == "sac" and method in METHODS:
        on_policy = issubclass(METHODS[method], PpoSettings)
        own = not on_policy or canonical(setting) in ON_POLICY_TOO
    else:
        own = branch == method or branch not in BRANCHES
    return own or canonical(setting) not in all_settings()


def setting_names(overrides: Mapping[str, Any]) -> list[str]:
    """Dotted, and spelt as a stored recipe spells them."""
    return sorted(_checked(dict(overrides), ""))


def idle_settings(recipe: Recipe, overrides: Mapping[str, Any]) -> list[str]:
    """Those that nothing in the run reads. They are no error: one grid may serve every method."""
    idle = ["segmenter", "refine", "transfer", "self_label"]
    idle += [] if recipe.needs.labels else ["labels"]
    if recipe.needs.segmenter:
        reads_glimpses = recipe.view.centred and recipe.method in METHODS
        idle = ["sac.shift", "networks.trunk"] if reads_glimpses else []
    starts = tuple(f"{name}." for name in idle)
    return [name for name in flatten(dict(overrides)) if f"{canonical(name)}.".startswith(starts)]


def _of_another_method(name: str, method: str) -> UserError:
    branch, _, leaf = name.partition(".")
    own = f"{method if method in METHODS else 'custom'}.{leaf}"
    if method in METHODS:
        exists = own in all_settings()
    else:
        exists = leaf in find_method(method).Settings.model_fields
    owner = "a module:Class method" if branch == "custom" else f"the method {branch}"
    fix = f"Use --{own.replace('_', '-')}." if exists else "Drop it, or choose another --method."
    return UserError(f"--{name.replace('_', '-')} is a setting of {owner}, not of {method}. {fix}")


def validate(tree: dict[str, Any], context: str | None = None) -> Recipe:
    """This imports the method that it names, unless the context is `ALONE`."""
    try:
        return Recipe.model_validate(tree, context=context)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name = ".".join(str(part) for part in error["loc"] if isinstance(part, str))
        cause = error["msg"].removeprefix("Value error, ")
        if error["type"] == "missing" and isinstance(error["loc"][-1], int):
            cause = "more values are needed"
        if not name:
            raise UserError(f"These settings do not fit together: {cause}.") from None
        cause = cause[0].lower() + cause[1:]
        raise BadValue(name, error["input"], cause) from None


def all_settings(model: type[BaseModel] = Recipe, prefix: str = "") -> dict[str, FieldInfo]:
    """Every setting by its dotted name."""
    found: dict[str, FieldInfo] = {}
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            found |= all_settings(type(field.default), f"{prefix}{name}.")
        else:
            found[prefix + name] = field
    return found


def recipe_name(recipe: str | Path) -> str:
    return canonical(str(recipe)) if canonical(str(recipe)) in BUILT_IN else Path(recipe).stem


def recipe_tables(recipe: str | Path) -> list[dict[str, Any]]:
    """What its file and those of its bases hold just now."""
    return [table for _, table in _with_bases(str(recipe), ())]


def _with_bases(recipe: str, seen: tuple[str, ...]) -> Iterator[tuple[str, dict[str, Any]]]:
    """A recipe's tables, its base first. A user's file builds on `quick` unless it names a base."""
    if canonical(recipe) in BUILT_IN:
        origin, base = _BUILT + canonical(recipe), None
        text = (resources.files(__package__) / f"{canonical(recipe)}.toml").read_text()
    elif (path := Path(recipe).expanduser()).is_file():
        origin, base, text = str(path.resolve()), "quick", read_text(path)
    elif path.suffix or path.exists() or len(path.parts) > 1:
        raise UserError(
            f"No recipe file {path}. Give a TOML file, or one of {', '.join(BUILT_IN)}."
        )
    else:
        raise AssertionError(choose(recipe, BUILT_IN, "recipe"))  # `choose` refuses
    if origin in seen:
        raise UserError(f"{origin} is its own base. Change its `base` line.")
    if not text.strip():
        raise UserError(f"{origin} is empty. Write settings in it, or leave out --recipe.")
    table = _spelt(parse_toml(text, origin), origin)
    check_format(Path(origin), table.pop("format", FORMAT), FORMAT)
    if (base := table.pop("base", base)) is not None:
        if not (base and isinstance(base, str)):
            raise UserError(f"In {origin}, base is {base!r}. Name a recipe, or drop that line.")
        beside = base if canonical(str(base)) in BUILT_IN else Path(origin).parent / str(base)
        yield from _with_bases(str(beside), (*seen, origin))
    yield origin, table


def _spelt(table: dict[str, Any], origin: str) -> dict[str, Any]:
    """A table under its names' own spelling. Two spellings of one must not hide each other."""
    spelt: dict[str, Any] = {}
    for name, value in table.items():
        if canonical(name) in spelt:
            raise UserError(f"{origin} sets {canonical(name)} twice. Keep one of them.")
        spelt[canonical(name)] = value
    return spelt


def _without_tables(table: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in table.items() if name not in ("tasks", "methods")}


def _entries(table: dict[str, Any], group: str, name: str, origin: str) -> list[dict[str, Any]]:
    """The tables such as `[group.name]`, in the file's order."""
    entries = table.get(group, {})
    if not isinstance(entries, dict) or not all(isinstance(e, dict) for e in entries.values()):
        raise UserError(f"In {origin}, `{group}` must hold tables such as [{group}.{name}].")
    name = name.partition("(")[0]  # a task's table serves it with any arguments
    short = name.rpartition(":")[2]  # a user's file may leave the module out
    if group != "tasks" or origin.startswith(_BUILT) or canonical(short) in _BENCHMARKS:
        short = name
    found = []
    for key, entry in entries.items():
        entry = _spelt(entry, origin)
        _checked(_without_tables(entry), origin)  # a slip is refused whichever task is run
        if canonical(key) in (canonical(name), canonical(short)):
            found.append(entry)
        elif group == "methods":
            method_name(key)
        elif not re.search(r":|-v\d+$", key):  # not a Gymnasium id
            choose(key, [*BENCHMARKS, name], f"task in {origin}:")
    return found


def _checked(table: dict[str, Any], origin: str) -> dict[str, Any]:
    """Flat settings under their own names, with values as people write them made plain."""
    known, checked = all_settings(), {}
    for name, value in flatten(table).items():
        if canonical(name).startswith("custom.") or canonical(name) in OF_ANY_METHOD:
            checked[canonical(name)] = value
            continue
        try:
            name = _known_name(ALIASES.get(canonical(name), name), known)
        except UserError as error:
            raise UserError(f"{origin}: {error}" if origin else str(error)) from None
        if name in checked:
            raise UserError(f"{origin or 'The command'} sets {name} twice. Keep one of them.")
        checked[name] = _plain(value, known[name])
    return checked


def _known_name(name: str, known: dict[str, FieldInfo]) -> str:
    if canonical(name) not in known:
        inside = [full for full in known if full.endswith(f".{canonical(name)}")]
        if inside:
            raise UserError(f"Unknown setting '{name}'. Did you mean {' or '.join(inside)}?")
    return choose(name, known, "setting", "--settings lists them all.")


def _plain(value: Any, field: FieldInfo) -> Any:
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, bool) and field.annotation not in (bool, bool | None):
        return str(value).lower()  # refused, where pydantic would take it as 0 or 1
    if not isinstance(value, str):
        return value
    if choices := getattr(field.annotation, "__args__", ()):
        if canonical(value) in choices:
            return canonical(value)
        if canonical(value) == "none" and type(None) in choices:
            return None
    if get_origin(field.annotation) is tuple:
        return value.strip("[]()").replace(",", " ").split()
    return value
