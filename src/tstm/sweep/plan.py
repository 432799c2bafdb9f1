"""From a sweep to its runs: each one's folder, settings, command and segmenter."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from logging import LogRecord
from pathlib import Path
from typing import Any

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.names import canonical
from tstm.core.runs import RunFolder
from tstm.core.trees import flatten
from tstm.core.types import Images
from tstm.envs.backgrounds import training_images
from tstm.envs.suites import suites_by_task
from tstm.envs.tasks import Task, choose_scenes, find_task
from tstm.methods.table import method_name
from tstm.recipes import resolve as recipes
from tstm.recipes.task_defaults import resolve_for
from tstm.recipes.tree import Recipe
from tstm.report.manifest import read_manifest
from tstm.run.going_on import LEVEL
from tstm.run.identity import (
    Source,
    additions,
    as_begun,
    how_asked,
    other_run,
    own_protocol,
    refuse_other_code,
    source_of,
)
from tstm.run.plan import plan
from tstm.run.scores import ScoreBook
from tstm.sweep.grid import MOST_RUNS, Flags, Sweep, as_flag


@dataclass(frozen=True)
class Row:
    """What the seeds of one method and variant on one task have in common."""

    task: Task
    variant: str
    folder: str
    """It names the variant only if that changes something on this task."""
    recipe: Recipe
    flags: Flags
    scenes: list[str]
    source: Source
    segmenter_flags: Flags | None = None
    segmenter_key: str = ""


@dataclass(frozen=True)
class Command:
    name: str
    """Its folder, inside the sweep's."""
    words: list[str]
    """What follows `tstm`, without the options of the machine."""
    after: str | None = None
    """The command whose segmenter it takes over."""
    then: list[str] | None = None
    """The words of a second command, which scores the scenes that must be named."""


@dataclass(frozen=True)
class PlannedRun:
    row: Row
    recipe: Recipe
    name: str
    state: str
    """new, started or finished"""


@dataclass(frozen=True)
class Plan:
    name: str
    recipe: str
    out: Path
    runs: list[PlannedRun]
    """Seed by seed, so that a sweep cut short has every row."""
    recipe_tables: list[dict[str, Any]]
    """What the recipe's files held when the runs were planned."""
    data: Path | None

    @property
    def unfinished(self) -> list[PlannedRun]:
        return [run for run in self.runs if run.state != "finished"]

    def commands(self) -> list[Command]:
        """What is left to do, segmenters first."""
        segmenters, runs = {}, []
        for run in self.unfinished:
            row, seed, shared = run.row, run.recipe.seed, None
            words = self._words("train", run, row.flags, run.name)
            if row.segmenter_flags is not None and not self._has_student(run.name):
                shared = f"segmenters/{_file_name(row.task.name)}-{row.segmenter_key}/seed{seed}"
                words += ["--segmenter", str(self.out / shared)]
                if not self._has_student(shared):
                    own = self._words("segmenter", run, row.segmenter_flags, shared)
                    segmenters[shared] = Command(shared, own)
            named = [scene for scene in row.scenes if scene in row.task.named_only]
            then = ["eval", str(self.out / run.name), "--resume", "--scenes", *named]
            then += ["--data", str(self.data.resolve())] if self.data and self.data.is_dir() else []
            after = shared if shared in segmenters else None
            runs.append(Command(run.name, words, after, then if named else None))
        return [*segmenters.values(), *runs]

    def objection(self) -> str | None:
        """Each command reads the recipe anew, so none may start once that was edited."""
        with suppress(UserError):
            if recipes.recipe_tables(self.recipe) == self.recipe_tables:
                return None
        return (
            f"The recipe {self.recipe} was changed after the sweep began. "
            "Restore it to go on, or choose another --out."
        )

    def _has_student(self, name: str) -> bool:
        return (self.out / name / "student" / "done.json").exists()

    def _words(self, command: str, run: PlannedRun, flags: Flags, name: str) -> list[str]:
        settings = [f"--{flag}={value}" for flag, value in flags.items()]
        where = ["--seed", str(run.recipe.seed), "--out", str(self.out / name)]
        return [command, run.row.task.name, "--recipe", self.recipe, *settings, *where]


def make_plan(sweep: Sweep, out: Path, data: Path | None) -> Plan:
    """Check every run's settings, and that its folder holds no other run. Nothing is written."""
    if not sweep.tasks:
        raise UserError(f'The sweep {sweep.name} names no task. Add `tasks = ["reach"]`.')
    sizes = sweep.tasks, sweep.methods, sweep.seeds, sweep.variants or [""], *sweep.grid.values()
    if (count := math.prod(map(len, sizes))) > MOST_RUNS:
        raise UserError(f"That is {count} runs, and a sweep holds up to {MOST_RUNS}. Split it.")
    if (out.exists() and not out.is_dir()) or (out / "run.json").exists():
        raise UserError(f"{out} is a file or a single run. Choose another --out.")
    images = cache(lambda backgrounds: training_images(backgrounds, data))
    with _each_message_once():
        rows = _with_segmenters(sweep, list(_rows(sweep, data)), images)
    folders: dict[str, Row] = {}
    for row in rows:
        if (other := folders.setdefault(row.folder.casefold(), row)) is not row:
            raise UserError(
                f"'{other.variant}' and '{row.variant}' would share {row.folder}. Rename one."
            )
    runs = []
    for name, (row, recipe) in _placed(sweep, rows, out).items():
        state = _state(RunFolder(out / name), sweep, row, recipe, images(recipe.backgrounds), data)
        runs.append(PlannedRun(row, recipe, name, state))
    built_in = canonical(sweep.recipe) in recipes.BUILT_IN
    recipe_path = sweep.recipe if built_in else str(Path(sweep.recipe).expanduser().resolve())
    tables = recipes.recipe_tables(recipe_path)
    return Plan(sweep.name, recipe_path, out.resolve(), runs, tables, data)


def stage_1_settings(recipe: Recipe) -> dict[str, Any]:
    """All that decides a segmenter, but for the task and the seed."""
    return plan(recipe, with_rl=False).key("student", recipe)


def _placed(sweep: Sweep, rows: list[Row], out: Path) -> dict[str, tuple[Row, Recipe]]:
    """Each run by its folder. One that has begun stays where it is, though its variant has been
    renamed since, or the recipe's defaults, which decide a folder's name, have changed."""
    begun = {n: e for n, e in read_manifest(out).items() if (out / n / "run.json").exists()}
    same = {_identity(entry.task, entry.settings): name for name, entry in begun.items()}
    own = sweep.name, recipes.recipe_name(sweep.recipe)
    asked = {
        _request(entry.task, entry.settings, entry.overrides): name
        for name, entry in begun.items()
        if entry.overrides and (entry.sweep, entry.recipe) == own
    }
    runs = [(row, row.recipe.model_copy(update={"seed": s})) for s in sweep.seeds for row in rows]
    homes = [
        asked.get(_request(row.task.name, recipe.stored(), recipes.setting_names(row.flags)))
        for row, recipe in runs
    ]
    placed, taken = {}, set(homes)
    for (row, recipe), home in zip(runs, homes, strict=True):
        name = f"{row.folder}/seed{recipe.seed}"
        if name in taken:
            name = f"{row.folder}-default/seed{recipe.seed}"
        twin = same.get(_identity(row.task.name, recipe.stored()))
        if twin and twin not in taken and not (out / name).exists():
            name = twin
        placed[home or name] = row, recipe
    return placed


def _request(task: str, settings: dict[str, Any], named: list[str]) -> str:
    """Like `_identity`, but of the settings that the sweep gave alone."""
    flat, method = flatten(settings), settings["method"]
    values = {name: flat.get(name, flat.get(f"{method}.{name}")) for name in [*named, "seed"]}
    return _identity(task, values)


@contextmanager
def _each_message_once() -> Iterator[None]:
    said: dict[str, LogRecord] = {}

    def is_new(record: LogRecord) -> bool:
        return said.setdefault(record.getMessage(), record) is record

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def _rows(sweep: Sweep, data: Path | None) -> Iterator[Row]:
    """Of rows that come out the same on a task, only the first runs there."""
    tasks = list({task.name: task for task in map(find_task, sweep.tasks)}.values())
    for name in (task.name for task in tasks if not task.own):
        suites_by_task()[name].require(name)
    scenes = {task.name: _scenes(task, sweep.scenes, data) for task in tasks}
    resolve = cache(lambda task, *flags: resolve_for(task, sweep.recipe, dict(flags)))
    seen = set()
    used: dict[str, bool] = {}

    def effective(flags: Flags) -> tuple[Flags, list[Recipe]]:
        """The flags that reach the method's runs, and the recipe on each task."""
        own = {n: value for n, value in flags.items() if recipes.applies_to(flags["method"], n)}
        idle = recipes.idle_settings(resolve(tasks[0], *own.items()), own)
        own = {name: value for name, value in own.items() if name not in idle}
        return own, [resolve(task, *own.items()) for task in tasks]

    for method, (variant, changes) in product(sweep.methods, sweep.rows()):
        plain = {"method": method_name(changes.get("method", method))} | sweep.settings
        try:
            usual = effective(plain)[1]
        except UserError as error:
            listed = isinstance(error, recipes.BadValue) and "," in str(error.value)
            hint = " To try several values, list them under [grid] in a sweep's file." * listed
            raise UserError(f"{error}{hint}") from None
        try:
            flags, resolved = effective(plain | changes | {"method": plain["method"]})
        except UserError as error:
            raise UserError(f"In '{variant}': {error}") from None
        used |= {name: used.get(name, False) or name in flags for name in plain | changes}
        if (labels := resolved[0].labels.folder) and not labels.is_dir():
            lack = f"needs the mask data set {labels}, which is not there"
            if not any(f"{variant} ".startswith(f"{name} ") for name in sweep.optional):
                raise UserError(f"The sweep {lack}. Correct the path, or put it there.")
            log.warning("Skipping '%s': it %s.", variant, lack)
            continue
        changed = [a.stored() != b.stored() for a, b in zip(resolved, usual, strict=True)]
        for task, recipe, differs in zip(tasks, resolved, changed, strict=True):
            if (identity := _identity(task.name, recipe.stored())) not in seen:
                seen.add(identity)
                name = f"{recipe.method} {variant}" if differs else recipe.method
                folder = f"{_file_name(task.name)}/{_file_name(name)}"
                label = variant if any(changed) else ""
                source = source_of(task, recipe.method)
                yield Row(task, label, folder, recipe, flags, scenes[task.name], source)
    if names := [name for name in used if not used[name]]:
        log.warning("No method of this sweep has %s, so that changes nothing.", ", ".join(names))


def _scenes(task: Task, named: list[str], data: Path | None) -> list[str]:
    """A named scene must be able to run."""
    named = choose_scenes(named, task.name)
    scenes = [scene for scene in task.all_scenes if scene in (*task.scenes, *named)]
    missing = {scene: why for scene in scenes if (why := task.missing(scene, data))}
    for scene in (scene for scene in named if scene in missing):
        raise UserError(missing[scene])
    for why in list(missing.values())[:1]:
        runs = f"Runs on {task.name}" if task.own else "Runs"  # the benchmarks' is said once
        log.warning("%s will not be scored in %s. %s", runs, " or ".join(missing), why)
    return [scene for scene in scenes if scene not in missing]


def _with_segmenters(
    sweep: Sweep, rows: list[Row], images: Callable[[str | None], Images]
) -> list[Row]:
    """`tstm segmenter` resolves the recipe for tstm, so its flags are what differs from that.

    Its folder records all of that recipe and can be resumed under no other, so the key covers it.
    """
    whole = cache(lambda task: recipes.resolve_recipe(task, sweep.recipe, {}))
    usual = cache(lambda task: flatten(whole(task).model_dump(mode="json")))

    def completed(row: Row) -> Row:
        if not row.recipe.needs.segmenter:
            return row
        wanted = stage_1_settings(row.recipe)
        pictures = row.recipe.backgrounds and images(row.recipe.backgrounds).describe()
        code = [row.task.source] if row.task.source else []
        key = _digest([row.task.name, wanted, pictures, whole(row.task.name).stored(), *code])
        flags = {n: as_flag(v) for n, v in wanted.items() if v != usual(row.task.name)[n]}
        flags["labels.source"] = wanted["labels.source"]  # its default depends on the task
        return replace(row, segmenter_flags=flags, segmenter_key=key)

    return list(map(completed, rows))


def _state(
    folder: RunFolder, sweep: Sweep, row: Row, recipe: Recipe, images: Images, data: Path | None
) -> str:
    if not folder.record_file.exists():
        return "new"
    try:
        stored = folder.record()["settings"]
    except UserError:  # the run will fail alone, and say what is damaged
        return "started"
    refuse_other_code(folder, row.source)
    if stored != recipe.stored():
        about = how_asked("policy", row.task.name, sweep.recipe, row.flags)
        recipe = as_begun(folder, recipe, about)
        more = additions(folder, row.task.name, recipe, images, about["asked"]["names"])
        if any(name.startswith(LEVEL) for name in more):  # it may be a row of another sweep
            raise other_run(folder, [f"its {LEVEL}* differ"])
        if more:
            return "started"
    protocol, book = own_protocol(row.task.name, recipe, row.source), ScoreBook(folder)
    try:
        scored = all(book.find(scene, protocol.conditions(scene, data)) for scene in row.scenes)
    except UserError:
        return "started"
    whole = folder.policy_file.exists() and folder.preview_file.exists()
    return "finished" if whole and scored else "started"


def _identity(task: str, settings: dict[str, Any]) -> str:
    return json.dumps([task, settings], sort_keys=True)


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:10]


def _file_name(name: str) -> str:
    """Safe as one part of a path. A name that loses too much by that gets a hash."""
    plain = name.replace(" ", "-").replace(":", "-")
    safe = re.sub(r"[^\w.=,+-]", "_", plain)[:60]
    return safe if safe == plain else f"{safe}-{_digest(name)}"
