"""Which published scores of other methods stand beside a report's own."""

from collections.abc import Sequence
from statistics import fmean

from tstm.envs.rivals import Rival
from tstm.envs.suites import Suite, suites_by_task
from tstm.report.published import Published

CLEAN_SWEEP = "dmc20"


def rival_rows(
    places: Sequence[tuple[str, str]], clean_in: str = "", metric: str = "return"
) -> dict[str, list[Published | None]]:
    """For each method that has any, its figure at each task and scene. Pooled tasks are joined by
    `+`. Figures from the clean scene stand in the scene `clean_in`, or else nowhere."""
    suite = suites_by_task().get(places[0][0].split("+")[0]) if places else None
    rows: dict[str, list[Published | None]] = {}
    for rival in suite.rivals if suite else ():
        assert suite
        row = [
            _figure(suite, rival, tasks, "train" * (scene == clean_in) if rival.clean else scene)
            for tasks, scene in places
        ]
        if any(row) and rival.metric == metric:
            rows[f"{rival.name}, published" + " on the clean scene" * rival.clean] = row
    return rows


def wants_clean_figures(task: str, sweep: str) -> bool:
    """They would only crowd the paper's tables, whose tasks have figures from the test scenes."""
    suite = suites_by_task().get(task)
    has_figures = suite is not None and any(task in table for table in suite.published.values())
    return sweep == CLEAN_SWEEP or not has_figures


def _figure(suite: Suite, rival: Rival, tasks: str, scene: str) -> Published | None:
    by_task = [rival.scores.get(task, {}) for task in tasks.split("+")]
    means = [{**scores, **suite.mean(scores)}.get(scene) for scores in by_task]
    known = [mean for mean in means if mean is not None]
    if len(known) < len(means):
        return None
    return Published(round(fmean(known), 1), None, rival.source, rival.name, rival.clean)
