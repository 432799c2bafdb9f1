"""The published figures."""

import tomllib
from functools import cache
from importlib import resources
from typing import Any

from tstm.core.errors import canonical


@cache
def published_tables() -> dict[str, Any]:
    return tomllib.loads((resources.files(__package__) / "published.toml").read_text())


def published_score(task: str, scene: str, method: str) -> list[float] | None:
    """[mean, spread] or [mean] from the TSTM paper, if it gives one."""
    for table in ("C1", "main", "G1", "I1"):
        scores = published_tables()[table]["results"].get(task, {}).get(scene, {})
        for name, score in scores.items():
            if canonical(name.replace("+", "_")) == method:
                return score
    return None
