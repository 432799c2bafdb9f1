"""Settings as a tree, and flat under dotted names."""

from typing import Any


def flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings as {"sac.lr": 0.001}."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        is_branch = isinstance(value, dict)
        flat |= flatten(value, f"{prefix}{name}.") if is_branch else {prefix + name: value}
    return flat


def differences(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    old, new = flatten(stored), flatten(wanted)
    return [
        f"{name} is {old.get(name)} there and {new.get(name)} here"
        for name in {**old, **new}
        if old.get(name) != new.get(name)
    ]


def nest(flat: dict[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, value in flat.items():
        *branches, leaf = name.split(".")
        node = tree
        for branch in branches:
            node = node.setdefault(branch, {})
        node[leaf] = value
    return tree
