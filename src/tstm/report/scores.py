"""One run's scores as a table for the terminal."""

from statistics import fmean
from typing import Any

from tstm.core.runs import RunFolder, flatten
from tstm.report.formats import aligned
from tstm.report.published import ablation_name, published_figure
from tstm.report.tables import decimals


def score_table(result: dict[str, Any], run: RunFolder) -> str:
    """An ablation stands beside its own published figure. An exported file does not tell of one."""
    task, method, scenes = result["task"], result["method"], result["scenes"]
    comparable = not (result.get("changed_episodes") or result["true_masks"])
    ablation = ablation_name(flatten(run.record()["settings"])) if run.path.is_dir() else ""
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
    tests = [score["mean"] for scene, score in scenes.items() if scene.startswith("test")]
    if len(tests) == 5:
        rows.append(["test1-5", f"{fmean(tests):.1f}", published("test_average"), "", ""])
    if "straight_line" in result:
        rows.append(["straight line", f"{result['straight_line']:.1f}", "", "", ""])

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
    if "straight_line" in result:
        notes.append("Straight line: a controller that reads the true state, on the same episodes.")
    if result["true_masks"]:
        notes.append(
            "DIAGNOSTIC: the policy was given the simulator's masks. Not a benchmark score. "
            "The IoU is still the student's."
        )
    return "\n".join([*lines, "", *dict.fromkeys(notes)]).rstrip()
