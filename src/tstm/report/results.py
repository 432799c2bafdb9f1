"""Find run folders, and read what a report needs of each."""

import hashlib
import json
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tstm.core.errors import UserError
from tstm.core.files import damaged
from tstm.core.metrics import LINES
from tstm.core.runs import RunFolder
from tstm.core.trees import flatten
from tstm.envs.suites import suites_by_task
from tstm.report import manifest
from tstm.report.other_scores import Other, column_names, other_scores

NOT_STARTED = "not started"
RANDOM_ACTIONS = "random_actions"
CURVE_EPISODES = 400
"""Of a longer run, about this many evenly spaced training episodes are read."""

_UNREADABLE = (UserError, OSError, KeyError, TypeError, ValueError, AttributeError)

Curve = list[tuple[float, float]]
"""(agent step, return)"""


@dataclass
class Result:
    path: Path
    task: str
    method: str
    recipe: str
    seed: int
    settings: dict[str, Any]
    """By dotted name. Under `reused.` stands how a segmenter that it took over was trained
    otherwise, and under `source.` the digests of the user's code."""
    overrides: list[str] | None = None
    """The settings that did not come from its recipe, if that is known."""
    variant: str = ""
    """What its sweep calls it."""
    sweep: str = ""
    problem: str | None = None
    """Why it is not finished."""
    record: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    successes: dict[str, float] = field(default_factory=dict)
    random: dict[str, float] = field(default_factory=dict)
    """The return of random actions on the same episodes."""
    random_success: dict[str, float] = field(default_factory=dict)
    ious: dict[str, float] = field(default_factory=dict)
    mujoco: dict[str, str] = field(default_factory=dict)
    """The version behind each score."""
    coverage: float | None = None
    """The share of a frame that its first student's masks cover."""
    notes: dict[str, str] = field(default_factory=dict)
    """What the evaluation says of each scene's data."""
    data: dict[str, str] = field(default_factory=dict)
    """A digest of each scene's videos or colours."""
    others: list[Other] = field(default_factory=list)
    elsewhere: set[str] = field(default_factory=set)
    """The names under which those stand among its scores."""
    episodes: int | None = None
    changed_episodes: bool = False
    """From the benchmark's length or action repeat."""
    steps: int | None = None
    """The agent steps that it took, once its training is over."""
    seconds: float | None = None
    hardware: str = ""
    curves: dict[str, Curve] = field(default_factory=dict)
    """By scene. The training episodes have the empty name."""

    @property
    def budget(self) -> str:
        """In agent steps."""
        return "at most " * bool(self.settings.get("least_steps")) + str(self.settings["steps"])

    @property
    def ended_early(self) -> bool:
        return self.steps is not None and self.steps < self.settings["steps"]


def read_results(folders: Sequence[Path]) -> tuple[list[Result], list[str]]:
    """Every run in or under the folders, and a warning for each that cannot be read."""
    planned: dict[Path, manifest.Entry] = {}
    found: dict[Path, None] = {}
    warnings = []
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder. Name runs, or folders that hold runs.")
        root = folder.resolve()
        inside = list(_marked_folders(root))
        found |= {path: None for path in inside if (path / "run.json").exists()}
        for path in (*root.parents[:3], *inside):  # a run lies three levels inside its sweep
            try:
                entries = manifest.read_manifest(path)
            except UserError as error:
                if path in inside:
                    warnings.append(str(error))
                continue
            for name, entry in entries.items():
                if path in inside or (path / name).is_relative_to(root):
                    planned[(path / name).resolve()] = entry
    results = []
    for path in dict.fromkeys([*planned, *found]):
        try:
            if result := _read(path, planned.get(path)):
                results.append(result)
        except _UNREADABLE as error:
            warnings.append(f"Left out: {_fault(path, error)}")
    if not results:
        raise UserError(
            f"Found no runs with a policy in {', '.join(map(str, folders))}. "
            + (warnings[0] if warnings else "Name what `tstm train` or `tstm sweep` wrote.")
        )
    names = column_names([other for result in results for other in result.others])
    for result in results:
        for other in result.others:
            name = names[other[:2]]
            _add_score(result, name, other.score, other.header)
            result.elsewhere.add(name)
            if result.notes[name]:  # which would else read as a note on one of its own scenes
                result.notes[name] = f'For "{name}": {result.notes[name]}'
    return results, warnings


def _marked_folders(root: Path) -> Iterator[Path]:
    """Runs and sweeps. Links are followed, each folder once."""
    seen = set()
    for folder, children, files in os.walk(root, followlinks=True):
        real = Path(folder).resolve()
        if real not in seen and ("run.json" in files or manifest.NAME in files):
            yield real
        leaf = real in seen or "run.json" in files
        children[:] = [] if leaf else sorted(name for name in children if name[0] != ".")
        seen.add(real)


def _read(path: Path, entry: manifest.Entry | None) -> Result | None:
    """A damaged run that is known by its record or its sweep counts as one without results."""
    folder = RunFolder(path)
    if entry and not folder.record_file.exists():
        result = _named(path, entry.model_dump(), entry)
        result.problem = NOT_STARTED
    else:
        record = entry and entry.model_dump()
        try:
            record = folder.record()
            if record.get("kind") == "segmenter":
                return None
            result = _named(path, record, entry)
            result.record = record
            result.curves = _curves(path / "rl" / LINES)
            _add_evaluation(result, folder)
            result.problem = _add_stages(result, folder, entry.scenes if entry else [])
        except _UNREADABLE as error:
            if not record:
                raise
            result = _named(path, record, entry)
            result.problem = _fault(path, error)
    if result.problem and entry and entry.failure:
        result.problem = f"failed: {entry.failure}"
    return result


def _fault(path: Path, error: Exception) -> str:
    plain = isinstance(error, UserError | OSError)
    return str(error if plain else damaged(path, f"{type(error).__name__}: {error}"))


def _named(path: Path, record: dict[str, Any], entry: manifest.Entry | None) -> Result:
    settings = flatten(record["settings"])
    method, seed = str(settings["method"]), int(settings["seed"])
    result = Result(path, record["task"], method, str(record.get("recipe", "")), seed, settings)
    result.overrides = record.get("overrides")
    result.variant, result.sweep = (entry.variant, entry.sweep) if entry else ("", "")
    if earlier := record.get("earlier_steps"):  # it need not equal one longer run
        settings["went_on_from"] = ",".join(map(str, earlier))
    sources = [*record.get("earlier_sources", []), record.get("source", {})]
    for part in sources[-1]:
        settings[f"source.{part}"] = "+".join(dict.fromkeys(s.get(part, "") for s in sources))
    if origin := record.get("segmenter_origin"):
        own = settings | {"task": result.task}
        theirs = origin["settings"] | {"task": origin["task"]}
        for name, value in flatten(theirs).items():
            if name != "seed" and value != own.get(name):
                settings[f"reused.{name}"] = value
    return result


def _add_score(result: Result, scene: str, score: dict[str, Any], header: dict[str, Any]) -> None:
    if not math.isfinite(score["mean"]):
        raise damaged(result.path / "evaluation.json", f"the return in {scene} is {score['mean']}")
    result.scores[scene] = float(score["mean"])
    result.notes[scene] = " ".join(score.get("notes", []))
    if files := score.get("conditions", {}).get("data"):
        result.data[scene] = hashlib.sha256(json.dumps(files).encode()).hexdigest()[:6]
    if score.get("success") is not None:
        result.successes[scene] = float(score["success"])
    if version := score.get("versions", {}).get("mujoco"):
        result.mujoco[scene] = str(version)
    if score.get("mask_iou") is not None:
        result.ious[scene] = float(score["mask_iou"])
    for figures, kind in ((result.random, ""), (result.random_success, "_success")):
        if RANDOM_ACTIONS + kind in header:
            figures[scene] = float(header[RANDOM_ACTIONS + kind])


def whole_episodes(settings: dict[str, Any]) -> bool:
    """Whether the run is known to play the task's own length, at whatever action repeat."""
    return bool(settings) and not settings.get("env.episode_steps")


def off_protocol(task: str, evaluation: dict[str, Any], settings: dict[str, Any]) -> bool:
    """Whether it has an episode length or action repeat that the benchmark does not allow."""
    suite = suites_by_task().get(task)
    free = suite and evaluation["scenes"].keys() <= set(suite.any_repeat)
    return bool(evaluation.get("changed_episodes") and not (free and whole_episodes(settings)))


def _add_evaluation(result: Result, folder: RunFolder) -> None:
    result.others = list(other_scores(folder, result.record))
    if not (evaluation := folder.evaluation()):
        return
    result.episodes = evaluation["episodes"]
    result.changed_episodes = off_protocol(result.task, evaluation, result.settings)
    for scene, score in evaluation["scenes"].items():
        _add_score(result, scene, score, evaluation)
    if suite := suites_by_task().get(result.task):
        result.scores |= suite.mean(result.scores)
        result.successes |= suite.mean(result.successes)


def _add_stages(result: Result, folder: RunFolder, scenes: list[str]) -> str | None:
    """Returns what is left to do."""
    stages = folder.stage_summaries()
    if (coverage := stages.get("mask_check", {}).get("coverage")) is not None:
        result.coverage = float(coverage)
    if "rl" not in stages:
        step = result.curves[""][-1][0] if "" in result.curves else 0
        return f"at agent step {step:.0f} of {result.budget}"
    result.steps = int(stages["rl"].get("agent_steps", result.settings["steps"]))
    result.seconds = sum(float(stage["seconds"]) for stage in stages.values())
    result.hardware = f"{stages['rl']['device']}, {stages['rl']['threads']} thread(s)"
    if not result.scores:
        return "not evaluated"
    missing = [scene for scene in scenes if scene not in result.scores]
    return f"not evaluated in {', '.join(missing)}" if missing else None


def _curves(path: Path) -> dict[str, Curve]:
    lines = path.read_bytes().splitlines() if path.exists() else []
    stride = math.ceil(len(lines) / CURVE_EPISODES)
    curves: dict[str, Curve] = {}
    for to_go, line in zip(reversed(range(len(lines))), lines, strict=True):
        if to_go % stride and b'"evaluation/' not in line:
            continue
        try:
            row = json.loads(line)
        except ValueError:  # a kill cut it short
            break
        for name in row:
            if name == "return" or name.startswith("evaluation/"):
                point = float(row["agent_step"]), float(row[name])
                curves.setdefault(name.partition("/")[2], []).append(point)
    return curves
