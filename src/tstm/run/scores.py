"""A run's stored scores. Each belongs to its conditions, and none is ever overwritten.

`scores/` has a file for every score. `evaluation.json` has the run's own: one a scene, in its own
environment, with its own episodes and seed.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from tstm.core.console import log
from tstm.core.files import write_json
from tstm.core.locks import locked
from tstm.core.runs import RunFolder
from tstm.envs.scene_data import compare_data

LOCK = ".evaluation.lock"
"""Not the run's own lock, which `tstm train` holds while it evaluates."""
_PROMOTE = " To make it the run's own, repeat its `tstm train` command with this --data."

Score = dict[str, Any]
"""One scene's entry in what `evaluate` returns."""


@dataclass(frozen=True)
class ScoreBook:
    run: RunFolder

    def own(self) -> dict[str, Score]:
        return self.run.evaluation().get("scenes", {})

    def find(self, scene: str, conditions: dict[str, Any]) -> Score | None:
        """A stored score that serves for these conditions, the run's own but for the data."""
        own = self.own().get(scene)
        if (
            own
            and not _repeats(own)
            and compare_data(scene, conditions["data"], own) in ("the same", "less")
        ):
            return own
        return self.with_exactly(scene, conditions)

    def with_exactly(self, scene: str, conditions: dict[str, Any]) -> Score | None:
        found = (result["scenes"].get(scene) for result in self.run.all_scores())
        return next((s for s in found if s and s.get("conditions") == conditions), None)

    def add(self, result: dict[str, Any], scene: str) -> None:
        """Store one scene of a result."""
        single = result | {"scenes": {scene: result["scenes"][scene]}}
        digest = hashlib.sha256(json.dumps(single, sort_keys=True).encode()).hexdigest()[:10]
        write_json(self.run.scores_folder / f"{scene}-{digest}.json", single)

    def offer(
        self, result: dict[str, Any], scene: str, order: Sequence[str], *, training: bool
    ) -> None:
        """Make it the run's own score if there is none, or if its data complete that one's.

        For the command that trains the run, the published files also come before any others.
        """
        busy = f"Another process keeps {self.run.evaluation_file} locked. Try again."
        with locked(self.run.path / LOCK, busy, wait=120):
            stored, score = self.run.evaluation(), result["scenes"][scene]
            scenes, files = stored.get("scenes", {}), score["conditions"]["data"]
            if scene in scenes:
                relation = compare_data(scene, files, scenes[scene])
                better = relation == "more" or (training and relation == "the published")
                if not (better or (relation == "the same" and _repeats(scenes[scene]))):
                    if score["returns"] != scenes[scene].get("returns"):
                        log.info(
                            "%s keeps its earlier score in %s. This one is in %s.%s",
                            *(self.run.evaluation_file, scene, self.run.scores_folder),
                            _PROMOTE if relation == "the published" else "",
                        )
                    return
                self.add(stored, scene)
            scenes[scene] = score
            in_order = {name: scenes[name] for name in (*order, *scenes) if name in scenes}
            write_json(self.run.evaluation_file, result | {"scenes": in_order})

    def drop_own(self) -> None:
        """The run's own conditions change. Its scores so far stay in `scores/`."""
        stored = self.run.evaluation()
        for scene in stored.get("scenes", {}):
            self.add(stored, scene)
        self.run.evaluation_file.unlink(missing_ok=True)

    def retire(self, *first: str) -> None:
        """Move a policy aside, with its scores and these files, before another takes its place."""
        run = self.run
        own = [run.evaluation_file, run.scores_folder, run.preview_file, run.policy_file]
        if not (paths := [*filter(Path.exists, [run.path / name for name in first] + own)]):
            return
        places = (run.path / "earlier" / str(number) for number in count(1))
        place = next(place for place in places if not place.exists())
        write_json(place / run.record_file.name, run.record())
        for path in paths:
            os.renames(path, place / path.relative_to(run.path))
        log.info("Its earlier results are now in %s.", place)


def _repeats(score: Score) -> bool:
    """The first release played one episode three times over where the seed was ignored."""
    returns = score.get("returns", [])
    return "conditions" not in score and len(returns) > 1 and len(set(returns[:3])) == 1
