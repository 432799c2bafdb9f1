"""The published figures."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from tstm.core.names import canonical
from tstm.envs.suites import suites_by_task

SWITCHES = {"no_seg": "segmentation", "no_inv": "inv_weight", "no_pc": "consistency_weight"}
FULL_WEIGHTS = ([2.5, 1.25, 0.005], [1.25, 1.25, 0.005])
"""The invariance weights of the full method, in the paper and in its code."""


@dataclass(frozen=True)
class Published:
    mean: float
    spread: float | None
    source: str
    name: str
    """Of the method or ablation, as published."""
    clean: bool = False
    """It is from the training scene, whichever scene it stands beside."""

    def __str__(self) -> str:
        return f"{self.mean:g}" + ("" if self.spread is None else f" ± {self.spread:g}")


def published_figure(task: str, column: str, method: str, ablation: str = "") -> Published | None:
    """`task` may be several of one suite, joined by `+`."""
    wanted, suite = canonical(f"{method} {ablation}"), suites_by_task().get(task.split("+")[0])
    for source, figures in suite.published.items() if suite else ():
        for name, score in figures.get(task, {}).get(column, {}).items():
            if canonical(name.replace("+", "_")) == wanted:
                return Published(score[0], score[1] if score[1:] else None, source, name)
    return None


def ablation_name(settings: dict[str, Any]) -> str:
    """How flat settings depart from the published method, in the words of the suites' figures."""
    method = settings["method"]
    source = settings.get("labels.source", "simulator")
    labels = [] if source == "simulator" else [f"labels={PurePath(source).name}"]
    if f"{method}.inv_weight" not in settings:
        return " ".join(labels if method == "madi_gt" else [])
    parts = [name for name, key in SWITCHES.items() if not settings.get(f"{method}.{key}", True)]
    weights: list[Any] = [settings.get(f"{method}.inv_{name}") for name in ("lambda", "mu", "rho")]
    if weights not in FULL_WEIGHTS and None not in weights:
        parts.append("lambda={:g} mu={:g} rho={:g}".format(*weights))
    if settings.get("window", 5) != 5:
        parts.append(f"window={settings['window']}")
    return " ".join(parts + labels)
