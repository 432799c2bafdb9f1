"""Numbered migrations of stored settings, so that what any release wrote reads as today's.

To add, rename or drop a setting, raise `FORMAT` and give the step from the format before.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tstm.core.files import check_format
from tstm.core.trees import flatten, nest

FORMAT = 2
"""Of `run.json`, of `sweep.json`, and of the settings in a policy file."""

Flat = dict[str, Any]

_UNMOVED = {"share": 0.0, "roll": 15.0, "zoom": 1.3, "stretch": 1.15, "shift": 0.1, "tilt": 0.1}
_ADDED_IN_2: dict[str, Any] = {
    "env": {"cameras": [], "state": [], "crop": [], "bodies": []},
    "labels": {"davis.hold_out": "sequences"},
    "segmenter": {
        "parts": 0,
        "part_weight": 0.2,
        "part_loss": "pose",
        "scenery": 0.0,
        "short": 0.0,
        "empty": 0.0,
        "warp": _UNMOVED | {"drift": 0.0, "crop": None},
    },
    "view": {
        "warp": _UNMOVED,
        "level": {"enabled": False, "roll": 180.0, "shift": 12.0, "field_of_view": 45.0},
    },
    "networks": {"normalise": False},
    "loop": {"envs": 1, "noise_hold": 1, "short_episodes": 0},
    "replay": {"demo_share": 0.5},
}
"""By branch, with the values that do what format 1 did."""


def upgrade(settings: dict[str, Any], version: object, path: Path) -> dict[str, Any]:
    """`settings` may be only some branches of a recipe. `path` is the file that held them."""
    check_format(path, version, FORMAT)
    assert isinstance(version, int)
    flat = flatten(settings)
    for step in _STEPS[version - 1 :]:
        flat = step(flat)
    return {name: {} for name, value in settings.items() if value == {}} | nest(flat)


def _from_1(flat: Flat) -> Flat:
    """Six settings came during that format's time. Only the label source in use keeps a branch."""
    later = {"networks.contrast": None, "sac.shift_next": True}
    later |= {"view.glimpse.follow": True, "view.glimpse.outline": False}
    branches = {name.rpartition(".")[0] for name in flat}
    rates = {f"segmenter.{role}.muon_rate": 6.0 for role in ("teacher", "student")}
    added = {k: v for k, v in (later | rates).items() if k.rpartition(".")[0] in branches}
    tops = {name.partition(".")[0] for name in flat}
    added |= flatten({top: new for top, new in _ADDED_IN_2.items() if top in tops})
    added |= {"least_steps": None, "demos": None} if "steps" in flat else {}
    source = flat.get("labels.source", "simulator")
    used = source if source in ("simulator", "motion", "flow") else "davis"
    unused = tuple(f"labels.{name}." for name in ("motion", "flow", "davis") if name != used)
    return {k: v for k, v in (added | flat).items() if not k.startswith(unused)}


_STEPS: list[Callable[[Flat], Flat]] = [_from_1]
