"""The report's tables, as numbers. Every format shows these same ones."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from statistics import fmean, stdev

from tstm.envs.suites import Suite, suites_by_task
from tstm.report.groups import Group, by_task, scenes_of
from tstm.report.intervals import RESAMPLES, iqm, iqm_interval
from tstm.report.published import Published
from tstm.report.results import Result, whole_episodes
from tstm.report.rivals import rival_rows, wants_clean_figures

AVERAGE = "average"
SPREAD = "Mean ± standard deviation across n training seeds."
SUCCESS = f"Of episodes, in which any step succeeded. {SPREAD}"
AVERAGED = "The average is over the seeds that have every task."
RANDOM = "random actions"
_EPISODES = ("env.episode_steps", "env.action_repeat", "source.environment")


def decimals(numbers: Iterable[float]) -> int:
    """So many that a return of any size keeps three digits, or two from 1 on."""
    largest = max(map(abs, numbers), default=0)
    return 2 - math.floor(math.log10(largest)) if 0 < largest < 1 else 1


@dataclass(frozen=True)
class Cell:
    groups: list[Group]
    """Where its runs are."""
    n: int = 0
    value: float | None = None
    spread: float | None = None
    interval: tuple[float, float] | None = None
    published: Published | None = None
    expected: int = 0
    """What n would be if every run had a figure here."""

    def figure(self, digits: int | None) -> str:
        if self.value is None:
            return "no result"
        digits = self._digits(digits)
        text = f"{self.value:z.{digits}f}"
        if self.spread is not None:
            text += f" ± {self.spread:.{digits}f}"
        if self.interval is not None:
            text += f" [{self.interval[0]:z.{digits}f}, {self.interval[1]:z.{digits}f}]"
        return text

    def printed(self, digits: int | None) -> float | None:
        return None if self.value is None else round(self.value, self._digits(digits))

    def _digits(self, given: int | None) -> int:
        return given or decimals([self.value or 0, self.spread or 0, *(self.interval or ())])

    @property
    def count(self) -> str:
        return f"n={self.n}" + (f" of {self.expected}" if self.n < self.expected else "")


@dataclass(frozen=True)
class Table:
    section: str
    title: str
    note: str
    columns: list[str]
    rows: dict[str, list[Cell | None]]
    places: list[tuple[str, str]]
    """Each column's task and scene. Pooled tasks are joined by `+`."""
    digits: int | None = None
    """None: as many as each cell needs."""
    unit: float = 1
    """What a cell's numbers are multiplied by to give the CSV's."""
    lower_is_better: bool = False
    rivals: dict[str, list[Published | None]] = field(default_factory=dict)
    """Rows of methods that were not run."""
    random: list[Cell | None] = field(default_factory=list)
    """The row of random actions, which is nobody's rival."""

    @cached_property
    def best(self) -> set[tuple[str, int]]:
        """The row and column of each best figure, as printed. A figure with no rival is none."""
        found = set()
        for column, cells in enumerate(zip(*self.rows.values(), strict=True)):
            shown = zip(self.rows, (c and c.printed(self.digits) for c in cells), strict=True)
            values = {label: value for label, value in shown if value is not None}
            if len(values) > 1:
                top = (min if self.lower_is_better else max)(values.values())
                found |= {(label, column) for label in values if values[label] == top}
        return found

    @property
    def sources(self) -> list[str]:
        cells = (cell for row in self.rows.values() for cell in row)
        figures = [cell and cell.published for cell in cells]
        figures += (figure for row in self.rivals.values() for figure in row)
        return sorted({figure.source for figure in figures if figure})


def build_tables(groups: list[Group]) -> list[Table]:
    tasks, suites = by_task(groups), _by_suite(groups)
    pools = {suite: own for suite, own in suites.items() if suite.pooled}
    alone = [own for task, own in tasks.items() if suites_by_task().get(task) not in pools]
    headlines = [
        (suite, scene, [group for group in own if suite.offers(group.task, scene)])
        for suite, own in suites.items()
        for scene in (
            *([suite.headline_mean] if suite.headline_mean else suite.headline),
            *suite.means,
        )
        if scene in scenes_of(own)
    ]
    uses = Counter(scene for _, scene, _ in headlines)
    tables = [
        *(_across_tasks(own, scene, s.pooled, uses[scene] > 1) for s, scene, own in headlines),
        *map(_returns, tasks.values()),
        *(_success_across(own, scene, uses[scene] > 1) for _, scene, own in headlines),
        *map(_success, tasks.values()),
        *map(_iqm, [*pools.values(), *alone]),
        _time(groups),
        *map(_ious, tasks.values()),
    ]
    return [table for table in tables if table.columns and table.rows]


def _by_suite(groups: list[Group]) -> dict[Suite, list[Group]]:
    """The suites of which there are several tasks."""
    found: dict[Suite, list[Group]] = {}
    for group in groups:
        if suite := suites_by_task().get(group.task):
            found.setdefault(suite, []).append(group)
    return {suite: own for suite, own in found.items() if len(by_task(own)) > 1}


def _elsewhere(groups: list[Group]) -> set[str]:
    """The scenes that `tstm eval` added: other tasks, episodes, data or code."""
    return {scene for group in groups for run in group.runs for scene in run.elsewhere}


def _scene_columns(
    groups: list[Group], scenes: list[str], cell: Callable[[list[Group], str], Cell | None]
) -> dict[str, list[Cell | None]]:
    """A row that was never scored elsewhere lacks nothing, so that cell stays empty."""
    added, rows = _elsewhere(groups), {}
    for label, own in _by_label(groups).items():
        row = list(own.values())
        skipped = added - _elsewhere(row)
        rows[label] = [None if scene in skipped else cell(row, scene) for scene in scenes]
    return rows


def _mean(groups: list[Group], values: Iterable[float], published: Published | None) -> Cell:
    found = list(values)
    mean, spread = fmean(found) if found else None, stdev(found) if found[1:] else None
    expected = max(len(group.runs) for group in groups)
    return Cell(groups, len(found), mean, spread, published=published, expected=expected)


def _score(group: Group, scene: str) -> Cell:
    return _mean([group], group.scores(scene).values(), group.published(scene))


def _by_label(groups: list[Group]) -> dict[str, dict[str, Group]]:
    rows: dict[str, dict[str, Group]] = {}
    for group in groups:
        rows.setdefault(group.label, {})[group.task] = group
    return rows


def _task_columns(
    groups: list[Group], cell: Callable[[Group], Cell]
) -> dict[str, list[Cell | None]]:
    tasks = by_task(groups)
    return {
        label: [cell(own[task]) if task in own else None for task in tasks]
        for label, own in _by_label(groups).items()
    }


def _caveats(groups: list[Group]) -> list[str]:
    kinds: dict[str, Callable[[Result], object]] = {
        "With another episode length or action repeat, so not a benchmark score": (
            lambda run: run.changed_episodes
        ),
        "Went on from a shorter run": lambda run: run.settings.get("went_on_from"),
    }
    return [
        f"{why}: {'; '.join(names)}."
        for why, holds in kinds.items()
        if (names := dict.fromkeys(g.label for g in groups if any(map(holds, g.runs))))
    ]


def _returns(groups: list[Group]) -> Table:
    scenes = scenes_of(groups)
    rows = _scene_columns(groups, scenes, lambda row, scene: _score(row[0], scene))
    notes = {note for group in groups for run in group.runs for note in run.notes.values()}
    if added := "; ".join(sorted(_elsewhere(groups))):
        notes.add(f"Scored in another task, or with other episodes, data or code: {added}.")
    note = " ".join([SPREAD, *sorted(notes - {""}), *_caveats(groups)])
    places = [(groups[0].task, scene) for scene in scenes]
    table = Table("Returns", f"Return on {groups[0].task}", note, scenes, rows, places)
    random = _random(groups, scenes, lambda run: run.random)
    return replace(table, rivals=_rivals(groups, places, "train"), random=random)


def _rivals(
    groups: list[Group], places: list[tuple[str, str]], clean_in: str, metric: str = "return"
) -> dict[str, list[Published | None]]:
    """Beside other methods a policy may have any action repeat, but no shorter episodes."""
    runs = [run for group in groups for run in group.runs]
    if not any(whole_episodes(run.settings) for run in runs):
        return {}
    clean = any(wants_clean_figures(run.task, run.sweep) for run in runs)
    return rival_rows(places, clean_in * clean, metric)


def _random(
    groups: list[Group],
    scenes: list[str],
    figures: Callable[[Result], dict[str, float]],
    scale: float = 1,
) -> list[Cell | None]:
    """Rows that differ in their episodes or code have no one figure."""

    def cell(scene: str) -> Cell | None:
        by_seed: dict[int, set[float]] = {}
        for run in (run for group in groups for run in group.runs if scene in figures(run)):
            by_seed.setdefault(run.seed, set()).add(scale * figures(run)[scene])
        mean = _mean(groups, map(fmean, by_seed.values()), None)
        return replace(mean, expected=0) if by_seed else None

    kinds = {tuple(group.runs[0].settings.get(name) for name in _EPISODES) for group in groups}
    cells = list(map(cell, scenes))
    return cells if len(kinds) == 1 and any(cells) else []


def _share(row: list[Group], scene: str) -> Cell:
    return _mean(row, (100 * r.successes[scene] for r in row[0].runs if scene in r.successes), None)


def _success(groups: list[Group]) -> Table:
    runs = [run for group in groups for run in group.runs]
    scenes = [scene for scene in scenes_of(groups) if any(scene in r.successes for r in runs)]
    rows, places = _scene_columns(groups, scenes, _share), [(runs[0].task, s) for s in scenes]
    random = _random(groups, scenes, lambda run: run.random_success, 100)
    title, note = f"Success on {runs[0].task}, in %", " ".join([SUCCESS, *_caveats(groups)])
    rivals = _rivals(groups, places, "train", "success")
    return Table(
        "Success", title, note, scenes, rows, places, 1, 0.01, random=random, rivals=rivals
    )


def _success_across(groups: list[Group], scene: str, name_tasks: bool) -> Table:
    """Shares are on one scale, so every suite has an average."""
    tasks, rows = list(by_task(groups)), _task_columns(groups, lambda g: _share([g], scene))
    if not any(scene in run.successes for group in groups for run in group.runs):
        rows = {}
    for label, cells in rows.items():
        row = list(_by_label(groups)[label].values())
        shares = [
            {r.seed: 100 * r.successes[scene] for r in g.runs if scene in r.successes} for g in row
        ]
        cells.append(_average(row, shares, None) if len(row) == len(tasks) else None)
    places = [(task, scene) for task in [*tasks, "+".join(tasks)]]
    title = f"Success in {scene}" + f" on {', '.join(tasks)}" * name_tasks + ", in %"
    note = " ".join([SUCCESS, AVERAGED, *_caveats(groups)])
    rivals = _rivals(groups, places, scene, "success")
    return Table("Success", title, note, [*tasks, AVERAGE], rows, places, 1, 0.01, rivals=rivals)


def _average(row: list[Group], scores: list[dict[int, float]], published: Published | None) -> Cell:
    seeds = [seed for seed in scores[0] if all(seed in task for task in scores)]
    return _mean(row, (fmean(task[seed] for task in scores) for seed in seeds), published)


def _across_tasks(groups: list[Group], scene: str, pooled: bool, name_tasks: bool) -> Table:
    tasks, rows = list(by_task(groups)), _task_columns(groups, partial(_score, scene=scene))
    for label, own in _by_label(groups).items() if pooled else ():
        row = list(own.values())
        scores = [group.scores(scene) for group in row]
        average = _average(row, scores, row[0].published(scene, "+".join(tasks)))
        rows[label].append(average if len(row) == len(tasks) else None)
    notes = {run.notes.get(scene, "") for group in groups for run in group.runs}
    note = " ".join([SPREAD, *[AVERAGED] * pooled, *sorted(notes - {""}), *_caveats(groups)])
    places = [(task, scene) for task in tasks + ["+".join(tasks)] * pooled]
    title = f"Return in {scene}" + f" on {', '.join(tasks)}" * name_tasks
    hardest = suites_by_task()[tasks[0]].headline[-1:]
    rivals = _rivals(groups, places, "".join(hardest))
    return Table("Returns", title, note, tasks + [AVERAGE] * pooled, rows, places, rivals=rivals)


def _iqm(groups: list[Group]) -> Table:
    tasks = list(by_task(groups))
    unpooled = _elsewhere(groups) if tasks[1:] else set()
    scenes = [scene for scene in scenes_of(groups) if scene not in unpooled]

    def cell(row: list[Group], scene: str) -> Cell | None:
        scores = [list(group.scores(scene).values()) for group in row]
        if len(row) < len(tasks):
            return None
        empty = Cell(row, expected=sum(len(group.runs) for group in row))
        if not all(scores):
            return empty
        pool = [score for task in scores for score in task]
        return replace(empty, n=len(pool), value=float(iqm(pool)), interval=iqm_interval(scores))

    rows = _scene_columns(groups, scenes, cell)
    note = (
        f"Interquartile mean of n runs [95% interval from {RESAMPLES} resamples of the seeds "
        "within each task]. With under five seeds the interval tends to be too narrow."
    )
    note += " A row needs every task." if tasks[1:] else ""
    places = [("+".join(tasks), scene) for scene in scenes]
    return Table("IQM", f"IQM on {', '.join(tasks)}", note, scenes, rows, places)


def _time(groups: list[Group]) -> Table:
    timed = [run for group in groups for run in group.runs if run.seconds is not None]
    long = any((run.seconds or 0) > 3 * 3600 for run in timed)
    unit, seconds = ("hours", 3600) if long else ("minutes", 60)

    def cell(group: Group) -> Cell:
        times = (run.seconds / seconds for run in group.runs if run.seconds is not None)
        if published := group.published("training_time"):
            published = replace(published, mean=published.mean * 3600 / seconds)
        return _mean([group], times, published)

    note = (
        f"{SPREAD} Every training stage counts, a shared segmenter in full for each run; the "
        f"final evaluation does not. Hardware: {'; '.join(sorted({r.hardware for r in timed}))}."
    )
    rows = _task_columns(groups, cell) if timed else {}
    tasks = list(by_task(groups))
    places = [(task, "") for task in tasks]
    title = f"Wall-clock time in {unit}"
    return Table("Time", title, note, tasks, rows, places, 1, seconds, lower_is_better=True)


def _ious(groups: list[Group]) -> Table:
    masked = [group for group in groups if any(run.ious for run in group.runs)]
    scenes = [s for s in scenes_of(masked) if any(s in r.ious for g in masked for r in g.runs)]

    def cell(row: list[Group], scene: str) -> Cell:
        return _mean(row, (run.ious[scene] for run in row[0].runs if scene in run.ious), None)

    rows = _scene_columns(masked, scenes, cell)
    note = f"Overlap of the student's masks with the true ones. {SPREAD}"
    places = [(groups[0].task, scene) for scene in scenes]
    return Table("Masks", f"Mask IoU on {groups[0].task}", note, scenes, rows, places, digits=2)
