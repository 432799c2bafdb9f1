"""Published scores of methods that tstm does not have."""

import tomllib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Rival:
    name: str
    source: str
    scores: Mapping[str, Mapping[str, float]]
    """By task and scene."""
    metric: str = "return"
    """Or `success`, in %."""

    @property
    def clean(self) -> bool:
        """It was scored only in the scene that it trained in."""
        return all(set(scenes) == {"train"} for scenes in self.scores.values())


def read_rivals(path: Path) -> tuple[Rival, ...]:
    rivals = []
    for table in tomllib.loads(path.read_text(encoding="utf-8"))["rivals"]:
        returns: dict[str, dict[str, float]] = defaultdict(dict)
        for task, mean in table.get("train", {}).items():
            returns[task]["train"] = mean
        for scene, means in table.get("scenes", {}).items():
            for task, mean in zip(table["tasks"], means, strict=True):
                returns[task][scene] = mean
        rivals.append(Rival(table["name"], table["source"], dict(returns)))
    return tuple(rivals)
