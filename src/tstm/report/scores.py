"""One run's scores as a table for the terminal."""

from typing import Any

from tstm.core.runs import RunFolder
from tstm.core.trees import flatten
from tstm.envs.suites import suites_by_task
from tstm.report.formats import aligned
from tstm.report.published import ablation_name, published_figure
from tstm.report.results import RANDOM_ACTIONS, off_protocol, whole_episodes
from tstm.report.rivals import rival_rows
from tstm.report.tables import decimals


def score_line(scene: str, score: dict[str, Any]) -> str:
    line = f"{scene}: return {score['mean']:.{decimals([score['mean']])}f}"
    return line if score["success"] is None else f"{line}, success {score['success']:.0%}"


def score_table(result: dict[str, Any], run: RunFolder) -> str:
    """An ablation stands beside its own published figure. An exported file does not tell of one."""
    task, method, scenes = result["task"], result["method"], result["scenes"]
    record = run.record() if run.path.is_dir() else {}
    settings = flatten(record.get("settings", {}))
    ablation = ablation_name(settings) if record else ""
    trained_on, suite = record.get("task", task), suites_by_task().get(task)
    fair = trained_on == task and not result["true_masks"]
    comparable = fair and not result.get("changed_episodes")
    sources: dict[str, None] = {}

    def published(scene: str) -> str:
        if not (comparable and (figure := published_figure(task, scene, method, ablation))):
            return ""
        sources[figure.source] = None
        return str(figure)

    rows = [["scene", "return", "success", "published", "episode std", "mask IoU"]]
    for scene, score in scenes.items():
        iou = "" if score["mask_iou"] is None else f"{score['mask_iou']:.2f}"
        digits = decimals([score["mean"], score["std"]])
        spread = f"{score['std']:.{digits}f}" if result["episodes"] > 1 else ""
        figures = f"{score['mean']:.{digits}f}", _percent(score.get("success"))
        rows.append([scene, *figures, published(scene), spread, iou])
    means = suite.mean({scene: score["mean"] for scene, score in scenes.items()}) if suite else {}
    known = {scene: s["success"] for scene, s in scenes.items() if s.get("success") is not None}
    shares: dict[str, Any] = suite.mean(known) if suite else {}
    key = suite.controller_name if suite else RANDOM_ACTIONS
    if reference := key.replace("_", " ") * (key in result):
        means[reference], shares[reference] = result[key], result.get(f"{key}_success")
    for name, mean in means.items():
        figures = f"{mean:.{decimals([mean])}f}", _percent(shares.get(name))
        rows.append([name, *figures, published(name), "", ""])
    # Beside other methods, a policy may hold its actions for as long as it likes.
    whole = comparable or (fair and whole_episodes(settings))
    for rival, theirs in rival_rows([(task, row[0]) for row in rows[1:] if whole]).items():
        for row, text in zip(rows, [rival, *(str(f or "") for f in theirs)], strict=True):
            row.append(text)
        sources |= {figure.source: None for figure in theirs if figure}

    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    name = f"{method} {ablation}".strip()
    lines = [f"{name} on {task}: 1 training seed, {result['episodes']} episode(s) a scene", ""]
    lines.append(aligned([list(row) for row in zip(*columns, strict=True)]))

    notes = [note for score in scenes.values() for note in score["notes"]]
    if sources:
        about = "the mean ± spread across training seeds, after the full recipe"
        notes.append(f"Published: {about} ({' / '.join(sources)}).")
    if off_protocol(task, result, settings):
        notes.append("The run changes the episode length or action repeat: not a benchmark score.")
    if step := result.get("unfinished_at"):
        notes.append(f"The run had not finished: this is its policy at agent step {step}.")
    if known:
        notes.append("Success: the share of episodes in which any step succeeded.")
    if reference:
        about = "a controller that reads the true state" if suite else "uniform, anew at each step"
        notes.append(f"{reference.capitalize()}: {about}, on the same episodes.")
    if trained_on != task:
        notes.append(f"The policy was trained on {trained_on}.")
    if result["true_masks"]:
        notes.append(
            "DIAGNOSTIC: the policy was given the simulator's masks. Not a benchmark score. "
            "The IoU is still the student's."
        )
    return "\n".join([*lines, "", *dict.fromkeys(notes)]).rstrip()


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"
