"""Settings that a stored run may be too old to name, so that old and new runs compare equal."""

from copy import deepcopy
from typing import Any

LATER_SETTINGS: dict[str, Any] = {
    "networks.contrast": None,
    "sac.shift_next": True,
    "segmenter.student.muon_rate": 6.0,
    "segmenter.teacher.muon_rate": 6.0,
    "view.glimpse.follow": True,
    "view.glimpse.outline": False,
}
"""With their defaults, which do what tstm does for a run that lacks them."""


def with_later_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """A copy of stored settings, completed in those branches that it has."""
    completed = deepcopy(settings)
    for name, default in LATER_SETTINGS.items():
        *branches, leaf = name.split(".")
        node: Any = completed
        for branch in branches:
            node = node.get(branch) if isinstance(node, dict) else None
        if isinstance(node, dict):
            node.setdefault(leaf, default)
    return completed
