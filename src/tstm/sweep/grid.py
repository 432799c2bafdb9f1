"""Read a sweep's file: tasks x methods x variants x seeds."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from typing import Any

from tstm.core.errors import UserError
from tstm.core.files import check_format
from tstm.core.names import canonical, choose
from tstm.core.text import parse_toml, read_text
from tstm.core.trees import flatten

FORMAT = 1
BUILT_IN = (
    *("reach", "dmcgb", "components", "invariance", "window", "labels", "supervision", "ppo"),
    *("dmc20", "dmcgb2"),
)
MOST_RUNS = 10_000
_AXES = ("tasks", "methods", "seeds")
_KEYS = ("format", "recipe", *_AXES, "scenes", "settings", "variants", "grid", "optional")
_SINGULAR = {"task": "tasks", "method": "methods", "seed": "seeds"}

Flags = dict[str, str]
"""Settings by dotted name, as they would be typed on the command line."""


@dataclass(frozen=True)
class Sweep:
    name: str
    recipe: str
    tasks: list[str]
    methods: list[str]
    seeds: list[int]
    settings: Flags
    variants: dict[str, Flags]
    grid: dict[str, list[str]]
    optional: list[str]
    """Variants that are skipped if their label folder is missing."""
    scenes: list[str]
    """Those in which each run is scored, beside its usual ones."""

    def rows(self) -> Iterator[tuple[str, Flags]]:
        """Each variant at each point of the grid: its name, and what it changes."""
        for name, changes in (self.variants or {"": {}}).items():
            for values in itertools.product(*self.grid.values()):
                point = dict(zip(self.grid, values, strict=True))
                words = [name, *(f"{axis}={value}" for axis, value in point.items())]
                yield " ".join(filter(None, words)), changes | point

    def narrowed(self, chosen: Mapping[str, Any], flags: Flags) -> "Sweep":
        """With the command line's choices. A flag for an axis of the grid replaces its values."""
        changes = {name: _words(chosen[name]) for name in _AXES if chosen.get(name)}
        if "seeds" in changes:
            changes["seeds"] = _seeds(changes["seeds"], "--seeds")
        variants, grid, settings = self.variants, dict(self.grid), dict(self.settings)
        if chosen.get("variants"):
            names = [choose(name, variants, "variant") for name in _words(chosen["variants"])]
            variants = {name: variants[name] for name in names}
        for name in _SINGULAR.keys() & map(canonical, flags):
            raise UserError(f"A sweep has no --{name}. Use --{_SINGULAR[name]}.")
        for name, value in _flags(dict(flags), "The command").items():
            if name in grid:
                grid[name] = [value] if "," in grid[name][0] else _words([value])
            elif owner := next((v for v, own in variants.items() if name in own), None):
                raise UserError(
                    f"The variant {owner} sets {name} itself. Drop --{name}, or choose "
                    "other --variants."
                )
            else:
                settings[name] = value
        optional = [] if chosen.get("variants") else self.optional
        recipe = chosen.get("recipe") or self.recipe
        rest = {"variants": variants, "grid": grid, "settings": settings, "optional": optional}
        return replace(self, recipe=recipe, **changes, **rest)  # type: ignore[arg-type]


def read_sweep(name: str) -> Sweep:
    path = Path(name).expanduser()
    if canonical(name) in BUILT_IN:
        name = canonical(name)
        text = (resources.files(__package__) / f"built_in/{name}.toml").read_text()
        return _parse(parse_toml(text, name), name, f"The sweep {name}", Path())
    if not path.is_file() and not (path.suffix or len(path.parts) > 1):
        choose(name, BUILT_IN, "sweep", f"Or name a file, as in {name}.toml.")  # refuses
    return _parse(read_toml(path), path.stem, str(path), path.parent)


def read_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"There is no file {path}. Check the path.")
    table = parse_toml(read_text(path), str(path))
    for key in [key for key in table if canonical(key) == "format"]:
        check_format(path, table.pop(key), FORMAT)
    return table


def as_flag(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(as_flag, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _parse(content: dict[str, Any], name: str, origin: str, beside: Path) -> Sweep:
    table: dict[str, Any] = {}
    for written, value in content.items():
        try:
            key = choose(_SINGULAR.get(canonical(written), written), _KEYS, "entry")
        except UserError as error:
            raise UserError(f"{origin}: Settings go under [settings]. {error}") from None
        if key in table:
            raise UserError(f"{origin} gives {key} twice. Keep one of them.")
        if canonical(written) == "seeds" and isinstance(value, int):
            raise UserError(f"{origin}: `seeds = {value}` is unclear. List them, as in [0, 1, 2].")
        if isinstance(value, dict) != (key in ("settings", "variants", "grid")):
            form = f"`{key} = ...`" if isinstance(value, dict) else f"the table [{key}]"
            raise UserError(f"{origin}: write {key} as {form}.")
        if value == []:
            raise UserError(f"{origin}: {key} is empty. List one or more, or leave it out.")
        table[key] = value

    def listed(key: str, default: list) -> list[str]:
        value = table.get(key, default)
        return _words(value if isinstance(value, list) else [value])

    variants = {}
    for variant, changes in table.get("variants", {}).items():
        if not isinstance(changes, dict):
            raise UserError(f"{origin}: write each variant as a table, [variants.{variant}].")
        variants[variant] = _flags(changes, origin, allowed="method")
    grid = {}
    for axis, values in flatten(table.get("grid", {})).items():
        if not (isinstance(values, list) and values):
            raise UserError(f"{origin}: in [grid], {axis} needs a list of values, as in [1, 2].")
        grid[_setting(axis, origin)] = list(dict.fromkeys(map(as_flag, values)))
    for variant, changes in variants.items():
        for axis in changes.keys() & grid.keys():
            raise UserError(
                f"{origin}: [grid] and the variant {variant} both set {axis}. Keep one."
            )
    recipe = str(table.get("recipe", "quick"))
    if Path(recipe).suffix:
        recipe = str(beside / Path(recipe).expanduser())
    return Sweep(
        name,
        recipe,
        listed("tasks", []),
        listed("methods", ["tstm"]),
        _seeds(listed("seeds", [0, 1, 2]), f"{origin}: seeds"),
        _flags(table.get("settings", {}), origin),
        variants,
        grid,
        [choose(variant, variants, "variant") for variant in listed("optional", [])],
        listed("scenes", []),
    )


def _flags(table: dict[str, Any], origin: str, allowed: str = "") -> Flags:
    flags: Flags = {}
    for written, value in flatten(table).items():
        if (name := _setting(written, origin, allowed)) in flags:
            raise UserError(f"{origin} sets {name} twice. Keep one of them.")
        flags[name] = as_flag(value)
    return flags


def _setting(written: str, origin: str, allowed: str = "") -> str:
    name = canonical(written)
    if name != allowed and (name in _SINGULAR or name in _KEYS):
        raise UserError(
            f"{origin}: {name} is not a setting here. Give `{_SINGULAR.get(name, name)} = ...` at "
            "the top of the sweep's file, above every [table]."
        )
    return "labels" if name == "labels.source" else name


def _words(values: Iterable[Any]) -> list[str]:
    """Each once. Commas part them too, but not those between a task's arguments."""
    words: list[str] = []
    for first, *rest in (as_flag(value).split(",") for value in values):
        words.append(first)
        for piece in rest:
            if words[-1].count("(") > words[-1].count(")"):
                words[-1] += f",{piece}"
            else:
                words.append(piece)
    return list(dict.fromkeys(filter(None, map(str.strip, words))))


def _seeds(words: list[str], origin: str) -> list[Any]:
    for word in words or [""]:
        if not (word.isdecimal() and len(word) <= 10 and int(word) < 2**31):
            raise UserError(f"{origin} must be whole numbers from 0 to {2**31 - 1}, not '{word}'.")
    return list(dict.fromkeys(map(int, words)))
