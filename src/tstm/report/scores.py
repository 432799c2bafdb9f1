"""One run's scores as a table for the terminal."""

from statistics import fmean
from typing import Any

from tstm.report.published import published_score


def score_table(result: dict[str, Any]) -> str:
    task, method, scenes = result["task"], result["method"], result["scenes"]
    comparable = not (result.get("changed_episodes") or result["true_masks"])

    def published(scene: str) -> str:
        numbers = published_score(task, scene, method) if comparable else None
        return " ± ".join(f"{number:g}" for number in numbers or [])

    rows = [["scene", "return", "published", "episode std", "mask IoU"]]
    for scene, score in scenes.items():
        iou = "" if score["mask_iou"] is None else f"{score['mask_iou']:.2f}"
        spread = f"{score['std']:.1f}" if result["episodes"] > 1 else ""
        rows.append([scene, f"{score['mean']:.1f}", published(scene), spread, iou])
    tests = [score["mean"] for scene, score in scenes.items() if scene.startswith("test")]
    if len(tests) == 5:
        rows.append(["test1-5", f"{fmean(tests):.1f}", published("test_average"), "", ""])
    if "straight_line" in result:
        rows.append(["straight line", f"{result['straight_line']:.1f}", "", "", ""])

    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = [f"{method} on {task}: 1 training seed, {result['episodes']} episode(s) a scene", ""]
    for name, *cells in zip(*columns, strict=True):
        padded = [cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True)]
        lines.append("  ".join([name.ljust(widths[0]), *padded]).rstrip())

    notes = [note for score in scenes.values() for note in score["notes"]]
    if any("±" in row[2] for row in rows):
        notes.append("Published: the mean ± spread across 3 training seeds, after the full recipe.")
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
