"""One run's scores as a table for the terminal."""

from typing import Any

from tstm.core.runs import RunFolder
from tstm.core.trees import flatten
from tstm.envs.suites import suites_by_task
from tstm.report.formats import aligned
from tstm.report.published import ablation_name, published_figure
from tstm.report.tables import decimals


def score_table(result: dict[str, Any], run: RunFolder) -> str:
    """An ablation stands beside its own published figure. An exported file does not tell of one."""
    task, method, scenes = result["task"], result["method"], result["scenes"]
    record = run.record() if run.path.is_dir() else {}
    ablation = ablation_name(flatten(record["settings"])) if record else ""
    trained_on, suite = record.get("task", task), suites_by_task().get(task)
    comparable = trained_on == task and not (result.get("changed_episodes") or result["true_masks"])
    sources: dict[str, None] = {}

    def published(scene: str) -> str:
        if not (comparable and (figure := published_figure(task, scene, method, ablation))):
            return ""
        sources[figure.source] = None
        return str(figure)

    rows = [["scene", "return", "published", "episode std", "mask IoU"]]
    for scene, score in scenes.items():
        iou = "" if score["mask_iou"] is None else f"{score['mask_iou']:.2f}"
        digits = decimals([score["mean"], score["std"]])
        spread = f"{score['std']:.{digits}f}" if result["episodes"] > 1 else ""
        rows.append([scene, f"{score['mean']:.{digits}f}", published(scene), spread, iou])
    means = suite.mean({scene: score["mean"] for scene, score in scenes.items()}) if suite else {}
    controller = ""
    if suite and suite.controller_name in result:
        controller = suite.controller_name.replace("_", " ")
        means[controller] = result[suite.controller_name]
    for name, mean in means.items():
        rows.append([name, f"{mean:.{decimals([mean])}f}", published(name), "", ""])

    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    name = f"{method} {ablation}".strip()
    lines = [f"{name} on {task}: 1 training seed, {result['episodes']} episode(s) a scene", ""]
    lines.append(aligned([list(row) for row in zip(*columns, strict=True)]))

    notes = [note for score in scenes.values() for note in score["notes"]]
    if sources:
        about = "the mean ± spread across training seeds, after the full recipe"
        notes.append(f"Published: {about} ({' / '.join(sources)}).")
    if result.get("changed_episodes"):
        notes.append("The run changes the episode length or action repeat: not a benchmark score.")
    if step := result.get("unfinished_at"):
        notes.append(f"The run had not finished: this is its policy at agent step {step}.")
    if controller:
        about = "a controller that reads the true state, on the same episodes"
        notes.append(f"{controller.capitalize()}: {about}.")
    if trained_on != task:
        notes.append(f"The policy was trained on {trained_on}.")
    if result["true_masks"]:
        notes.append(
            "DIAGNOSTIC: the policy was given the simulator's masks. Not a benchmark score. "
            "The IoU is still the student's."
        )
    return "\n".join([*lines, "", *dict.fromkeys(notes)]).rstrip()
