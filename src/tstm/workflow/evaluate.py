"""Stage 3: score a run's last policy in the task's scenes."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import gymnasium as gym
import numpy as np
from pydantic import ValidationError

from tstm.core.console import log
from tstm.core.errors import UserError, choose
from tstm.core.files import check_format, damaged, read_json, write_json
from tstm.core.resources import count_threads
from tstm.core.runs import EVALUATION_FORMAT, RunFolder
from tstm.core.types import Policy, Segmenter
from tstm.deploy.policy import ExportedPolicy, is_exported
from tstm.envs.base import EnvSettings
from tstm.envs.data import data_folder
from tstm.envs.tasks import Task, find_task
from tstm.rl.evaluate import Player, score_scenes
from tstm.tensors.device import keep_freed_memory
from tstm.workflow.policies import load_trained

LOCK = ".evaluation.lock"
"""Not the run's own lock, which `tstm train` holds while it evaluates."""


@dataclass(frozen=True)
class _Subject:
    """What is scored, and how its recipe says to score it."""

    task: str
    method: str
    seed: int
    episodes: int
    env: EnvSettings
    action_low: list[float]
    action_high: list[float]
    policy: Policy
    segmenter: Segmenter | None


def evaluation_seed(run_seed: int) -> int:
    """The benchmark's rule. Training draws its episodes from another stream altogether."""
    return run_seed + 42


def evaluate(
    run: str | Path,
    *,
    scenes: Sequence[str] | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    data: str | Path | None = None,
    task: str | Callable[[], gym.Env] | None = None,
    true_masks: bool = False,
    threads: int | None = None,
) -> dict[str, Any]:
    """Score a run or an exported file, by default in every scene that can run, with seed + 42.

    `task` scores it in another environment with the same actions. `true_masks` is a diagnostic
    that gives the policy the simulator's masks. Scores under the recipe's own protocol are also
    kept in the run's `evaluation.json`.
    """
    folder, workers = RunFolder(Path(run).expanduser()), count_threads(threads)
    if episodes is not None and not 1 <= episodes <= 100_000:
        raise UserError(f"--episodes must be from 1 to 100000, not {episodes}.")
    if seed is not None and not 0 <= seed < 2**32:
        raise UserError(f"--seed must be from 0 to {2**32 - 1}, not {seed}.")
    videos = data_folder(None if data is None else Path(data))
    exported = is_exported(folder.path)
    if exported and true_masks:
        raise UserError("An exported policy cannot be given true masks. Name its run folder.")
    trained = _from_file(folder.path) if exported else _from_run(folder)
    if exported and task is None and ":" in trained.task:
        raise UserError(
            f"{folder.path} names code to run as its environment. If you trust it, pass "
            f"--task {trained.task}"
        )
    found = _own_task(trained.task, folder.path) if task is None else find_task(task)
    own = _header(trained)
    result = own | {"task": found.name, "true_masks": true_masks}
    result |= {
        "episodes": episodes or own["episodes"],
        "seed": own["seed"] if seed is None else seed,
    }
    keep = not exported and task is None and result == own and os.access(folder.path, os.W_OK)
    return _score(trained, found, result, scenes, videos, workers, folder if keep else None)


def evaluate_missing(folder: RunFolder, task: Task, data: Path, workers: int) -> dict[str, Any]:
    """Complete `evaluation.json`: score the scenes that it lacks."""
    trained = _from_run(folder)
    stored = _stored(folder, _header(trained))
    runnable = _runnable(task, None, data, trained.env)
    if scenes := [scene for scene in runnable if scene not in stored["scenes"]]:
        _score(trained, task, _header(trained), scenes, data, workers, folder)
    return _stored(folder, _header(trained))


def _from_run(folder: RunFolder) -> _Subject:
    trained = load_trained(folder)
    recipe, policy = trained.recipe, trained.policy
    protocol = recipe.method, recipe.seed, recipe.evaluation.episodes, recipe.env
    bounds = trained.facts.action_low, trained.facts.action_high
    return _Subject(trained.task, *protocol, *bounds, policy, policy.perception.segmenter)


def _from_file(path: Path) -> _Subject:
    policy = ExportedPolicy(path)
    about, segmenter = policy.about, policy if policy.has_masks else None
    try:
        env = EnvSettings(**about.env)
    except ValidationError as error:
        fix = "If a newer tstm wrote it, upgrade. Otherwise write it again with `tstm export`."
        raise damaged(path, "its environment settings are not valid", fix) from error
    protocol = about.method, about.training_seed, about.evaluation_episodes, env
    return _Subject(about.task, *protocol, about.action_low, about.action_high, policy, segmenter)


def _own_task(name: str, path: Path) -> Task:
    """A lambda, a partial or a local function cannot be found again by its name."""
    try:
        return find_task(name)
    except UserError as error:
        cause = f" {error}" if "cannot be imported" in str(error) else ""
        raise UserError(
            f"{path} was trained in the environment '{name}', which cannot be found by that "
            f"name.{cause} Say how to make it: tstm.evaluate(run, task=make_env) in Python, or "
            "--task module:function."
        ) from error


def _header(trained: _Subject) -> dict[str, Any]:
    return {
        "format": EVALUATION_FORMAT,
        "task": trained.task,
        "method": trained.method,
        "seed": evaluation_seed(trained.seed),
        "episodes": trained.episodes,
        "true_masks": False,
    }


def _stored(folder: RunFolder, header: dict[str, Any]) -> dict[str, Any]:
    if not folder.evaluation_file.exists():
        return header | {"scenes": {}}
    stored = read_json(folder.evaluation_file)
    check_format(folder.evaluation_file, stored.get("format"), EVALUATION_FORMAT)
    return stored


def _runnable(task: Task, named: Sequence[str] | None, data: Path, env: EnvSettings) -> list[str]:
    """The named scenes, which must all be able to run; or else those of the task that can."""
    named = [named] if isinstance(named, str) else named
    scenes = [*dict.fromkeys(choose(scene, task.scenes, "scene") for scene in named or task.scenes)]
    missing = {scene: why for scene in scenes if (why := task.missing(scene, data, env))}
    for why in list(missing.values())[:1]:
        if named:
            raise UserError(why)
        log.warning("Skipping %s. %s", " and ".join(missing), why)
    return [scene for scene in scenes if scene not in missing]


def _score(
    trained: _Subject,
    task: Task,
    header: dict[str, Any],
    named: Sequence[str] | None,
    data: Path,
    workers: int,
    keep_in: RunFolder | None,
) -> dict[str, Any]:
    keep_freed_memory()
    policy, segmenter, settings = trained.policy, trained.segmenter, trained.env
    scenes = _runnable(task, named, data, settings)
    if header["true_masks"] and segmenter is None:
        raise UserError("This policy uses no masks, so --true-masks would change nothing.")
    result: dict[str, Any] = header | _reference(task, trained, header) | {"scenes": {}}
    if not task.own and (settings.episode_steps or settings.action_repeat):
        result["changed_episodes"] = True
    player = Player(task, settings, data, header["seed"], policy, segmenter, header["true_masks"])
    for scene, scores in score_scenes(player, scenes, header["episodes"], workers):
        result["scenes"][scene] = scores
        if keep_in is not None:
            _keep(keep_in, task, result, scene)
    return result


def _keep(folder: RunFolder, task: Task, result: dict[str, Any], scene: str) -> None:
    """Add one scene's score to `evaluation.json`, which other processes may be adding to."""
    with filelock.FileLock(folder.path / LOCK):
        merged, scores = _stored(folder, result)["scenes"], result["scenes"][scene]
        # A further note means that the scene lacked some of the published videos or colours.
        if scene in merged and set(merged[scene].get("notes", [])) < set(scores["notes"]):
            log.warning(
                "%s keeps its score in %s, which came from the full set.",
                folder.evaluation_file,
                scene,
            )
            return
        merged[scene] = scores
        in_order = {name: merged[name] for name in task.scenes if name in merged}
        write_json(folder.evaluation_file, result | {"scenes": in_order})


def _reference(task: Task, trained: _Subject, header: dict[str, Any]) -> dict[str, Any]:
    """Check that the policy fits the task, and score its scripted controller, if it has one."""
    blind = trained.env.model_copy(update={"size": 16, "cheap_render": True})
    with closing(task.make("train", blind, training=True)) as env:
        if (actions := len(env.action_low)) != (own := len(trained.action_low)):
            raise UserError(f"{task.name} takes {actions} action values; this policy gives {own}.")
        bounds = [trained.action_low, trained.action_high]
        if not np.allclose([env.action_low, env.action_high], bounds):
            log.warning(
                "%s has other action bounds than the policy was trained with, so its actions are "
                "rescaled to them. An exported file on a robot would not do that.",
                task.name,
            )
        if not (controller := getattr(env, "straight_line_action", None)):
            return {}
        returns = []
        for episode in range(1, header["episodes"] + 1):
            env.reset(seed=header["seed"], options={"episode": episode})
            returns.append(sum(env.step(controller())[1] for _ in range(env.episode_steps)))
    return {"straight_line": float(np.mean(returns))}
