"""Scores in another environment, or with other videos, as scenes of their own."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from tstm.core.runs import RunFolder
from tstm.core.seeds import evaluation_seed
from tstm.envs.scene_data import compare_data


class Other(NamedTuple):
    name: str
    conditions: str
    """A digest of what must agree between runs for their scores to share a column."""
    score: dict[str, Any]
    header: dict[str, Any]
    """What was stored with it, such as the return of random actions."""


def other_scores(folder: RunFolder, record: dict[str, Any]) -> Iterator[Other]:
    """Diagnostics and other seeds are left out, and other episodes of a scene with a score."""
    settings, own = record["settings"], folder.evaluation().get("scenes", {})
    environment = record.get("source", {}).get("environment")
    for result in sorted(folder.all_scores(), key=lambda found: "train" not in found["scenes"]):
        ((scene, score),) = result["scenes"].items()
        if result["true_masks"] or result["seed"] != evaluation_seed(settings["seed"]):
            continue
        other_episodes = result["episodes"] != settings["evaluation"]["episodes"]
        stands_in = other_episodes and scene not in own
        if (given := score.get("conditions")) is None:  # the first release's
            if stands_in:
                yield Other(f"{scene}, {result['episodes']} episodes", "unknown", score, result)
            continue
        theirs, files = given["source"].get("environment"), given["data"]
        if given["task"] != record["task"]:
            name = f"{given['task']} {scene}"
        elif environment not in (None, theirs):
            name = f"{scene}, other code"
        elif scene in own and compare_data(scene, files, own[scene]) not in ("the same", "less"):
            name = f"{scene}, other data"
        elif stands_in:
            name = scene
        else:
            continue
        if other_episodes:
            name += f", {result['episodes']} episodes"
        digest = hashlib.sha256(json.dumps([theirs, files]).encode()).hexdigest()[:6]
        yield Other(name, digest, score, result)


def column_names(others: list[Other]) -> dict[tuple[str, str], str]:
    """Scores of one name from different conditions get their digests."""
    digests = defaultdict(set)
    for other in others:
        digests[other.name].add(other.conditions)
    return {
        (name, digest): f"{name} ({digest})" if len(found) > 1 else name
        for name, found in digests.items()
        for digest in found
    }
