"""Stage 3: score a run's last policy in the task's scenes."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from pydantic import ValidationError

from tstm.core import trust as trusting
from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.files import damaged
from tstm.core.resources import count_threads
from tstm.core.runs import EVALUATION_FORMAT, RunFolder, versions
from tstm.core.seeds import evaluation_seed
from tstm.core.types import Policy, Segmenter
from tstm.core.user_code import MissingModule
from tstm.deploy.policy import ExportedPolicy, is_exported
from tstm.envs.backgrounds import refuse_seen
from tstm.envs.base import EnvSettings
from tstm.envs.data import data_folder
from tstm.envs.tasks import Task, choose_scenes, find_task
from tstm.policy.levelled import LevelledPolicy
from tstm.report.scores import score_line
from tstm.rl.scoring import Player, score_scenes
from tstm.run.identity import Protocol, own_protocol, seen_videos, source_of
from tstm.run.job import TaskJob
from tstm.run.policy_file import load_trained
from tstm.run.references import reference_scores
from tstm.run.scores import Score, ScoreBook
from tstm.tensors.device import keep_freed_memory, pick_device


@dataclass(frozen=True)
class _Subject:
    """What is scored, and how its recipe says to score it."""

    path: Path
    method: str
    protocol: Protocol
    env: EnvSettings
    bounds: tuple[list[float], list[float]]
    """The lowest and the highest action."""
    state_size: int
    policy: Policy
    segmenter: Segmenter | None
    seen: list[str]
    """The digests of the videos among its training backgrounds."""
    large_networks: bool = False
    unfinished_at: int | None = None


@dataclass(frozen=True)
class _Scoring:
    subject: _Subject
    task: Task
    protocol: Protocol
    data: Path
    workers: int
    device: torch.device
    book: ScoreBook | None
    is_own: bool = True
    """Whether these are the run's own conditions."""
    training: bool = False

    def stored(self, scenes: list[str]) -> dict[str, Score]:
        if not self.book:
            return {}
        find = self.book.find if self.is_own else self.book.with_exactly
        return {s: old for s in scenes if (old := find(s, self.protocol.conditions(s, self.data)))}

    def complete(self, result: dict[str, Any], scenes: list[str], skip: bool) -> None:
        """Play those of the scenes that `result` lacks, and keep each score as it comes."""
        subject, protocol, book, scores = self.subject, self.protocol, self.book, result["scenes"]

        def offer(scene: str) -> None:
            if book and self.is_own and scores[scene] != book.own().get(scene):
                book.offer(result, scene, self.task.all_scenes, training=self.training)

        for scene in scores:
            offer(scene)
        missing = [scene for scene in scenes if scene not in scores]
        refuse_seen(subject.seen, missing, self.data, subject.path)
        keep_freed_memory()
        conditions = {scene: protocol.conditions(scene, self.data) for scene in missing}
        sight = subject.policy, subject.segmenter, protocol.true_masks
        player = Player(self.task, subject.env, self.data, protocol.seed, *sight).on(self.device)
        for scene, new in score_scenes(player, missing, protocol.episodes, self.workers, skip=skip):
            scores[scene] = new | {"conditions": conditions[scene], "versions": versions()}
            log.info("%s", score_line(scene, new))
            if book:
                book.add(result, scene)
            offer(scene)


def evaluate(
    run: str | Path,
    *,
    scenes: Sequence[str] | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    data: str | Path | None = None,
    task: str | Callable[[], gym.Env] | None = None,
    true_masks: bool = False,
    resume: bool = False,
    threads: int | None = None,
    device: str = "auto",
    trust: trusting.Trusted = (),
) -> dict[str, Any]:
    """Score a run or an exported file, by default in its usual scenes, with seed + 42.

    `task` scores it in another environment with the same actions. `true_masks` is a diagnostic
    that gives the policy the simulator's masks. `trust` names the modules that someone else's run
    may import. A run keeps every score, with its conditions; `resume` plays only the scenes that
    have none under these.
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
    trust = trusting.listed(trust) + ([task] if isinstance(task, str) and ":" in task else [])
    subject = _from_file(folder.path) if exported else _from_run(folder, trust)
    own = subject.protocol
    found = _own_task(own.task, folder.path, trust) if task is None else find_task(task)
    source = source_of(found, None if exported else subject.method)
    seed = own.seed if seed is None else seed
    protocol = Protocol(found.name, source, episodes or own.episodes, seed, true_masks)
    same_code = own.source in (None, source)
    if not same_code and task is None:
        log.warning("The code behind this score differs from that which %s had.", folder.path)
    is_own = replace(protocol, source=own.source) == own and same_code
    is_own = is_own and (own.source is not None or task is None)
    lasts = not exported and subject.unfinished_at is None
    book = ScoreBook(folder) if lasts and os.access(folder.path, os.W_OK) else None

    chosen = _runnable(found, scenes, videos, subject.env)
    where = pick_device(device, subject.large_networks)
    result = _header(subject, found, protocol)
    scoring = _Scoring(subject, found, protocol, videos, workers, where, book, is_own)
    stored = scoring.stored(chosen) if resume else {}
    result["scenes"] = {scene: score for scene, score in stored.items() if "success" in score}
    scoring.complete(result, chosen, skip=not scenes)
    scores = result["scenes"]
    return result | {"scenes": {scene: scores[scene] for scene in chosen if scene in scores}}


def evaluate_missing(job: TaskJob, data: Path) -> dict[str, Any]:
    """The run's scores with this data. Only the scenes that have none are played."""
    folder, task = job.run, job.task
    subject, book = _from_run(folder, job.recipe.method), ScoreBook(folder)
    protocol = replace(subject.protocol, source=job.source)
    scoring = _Scoring(subject, task, protocol, data, job.threads, job.device, book, training=True)
    scenes = _runnable(task, None, data, subject.env)
    stored, result = scoring.stored(scenes), folder.evaluation()
    if len(stored) < len(scenes) or not result:
        result = _header(subject, task, protocol)
    result["scenes"] = stored
    scoring.complete(result, scenes, skip=True)
    scores = book.own() | result["scenes"]
    return result | {"scenes": {scene: scores[scene] for scene in task.scenes if scene in scores}}


def _from_run(folder: RunFolder, trust: trusting.Trusted) -> _Subject:
    trained, record = load_trained(folder, trust), folder.record()
    recipe, policy, facts = trained.recipe, trained.policy, trained.facts
    segmenter = policy.perception.segmenter
    return _Subject(
        path=folder.path,
        method=recipe.method,
        protocol=own_protocol(trained.task, recipe, record.get("source")),
        env=recipe.env,
        bounds=(facts.action_low, facts.action_high),
        state_size=facts.state_size or 0,
        policy=policy,
        segmenter=policy if segmenter and isinstance(policy, LevelledPolicy) else segmenter,
        seen=seen_videos(record),
        large_networks=recipe.large_networks,
        unfinished_at=trained.unfinished_at,
    )


def _from_file(path: Path) -> _Subject:
    policy = ExportedPolicy(path)
    about, segmenter = policy.about, policy if policy.has_masks else None
    try:
        env = EnvSettings(**about.env)
    except ValidationError as error:
        fix = "If a newer tstm wrote it, upgrade. Otherwise write it again with `tstm export`."
        raise damaged(path, "its environment settings are not valid", fix) from error
    seed, bounds = evaluation_seed(about.training_seed), (about.action_low, about.action_high)
    protocol = Protocol(about.task, None, about.evaluation_episodes, seed)
    seen, step = about.background_videos, about.unfinished_at
    fit = env, bounds, about.state_size
    return _Subject(path, about.method, protocol, *fit, policy, segmenter, seen, False, step)


def _own_task(name: str, path: Path, trust: trusting.Trusted) -> Task:
    """A lambda, a partial or a local function cannot be found again by its name."""
    fix = "tstm.evaluate(run, task=make_env) in Python, or --task module:function."
    try:
        trusting.require(name, path, trust)
    except UserError as error:
        raise UserError(f"{error} Or say how to make the environment: {fix}") from None
    try:
        return find_task(name)
    except UserError as error:
        cause = f" {error}" if isinstance(error, MissingModule) or error.__cause__ else ""
        raise UserError(
            f"{path} was trained in the environment '{name}', which cannot be found by that "
            f"name.{cause} Say how to make it: {fix}"
        ) from error


def _header(subject: _Subject, task: Task, protocol: Protocol) -> dict[str, Any]:
    if protocol.true_masks and subject.segmenter is None:
        raise UserError("This policy uses no masks, so --true-masks would change nothing.")
    result: dict[str, Any] = {
        "format": EVALUATION_FORMAT,
        "task": task.name,
        "method": subject.method,
    }
    result |= {"seed": protocol.seed, "episodes": protocol.episodes}
    result |= {"true_masks": protocol.true_masks} | _reference(task, subject, protocol)
    if subject.unfinished_at is not None:
        result["unfinished_at"] = subject.unfinished_at
    return result | {"scenes": {}}


def _runnable(task: Task, named: Sequence[str] | None, data: Path, env: EnvSettings) -> list[str]:
    """The named scenes, which must all be able to run; or else the usual ones that can."""
    named = [named] if isinstance(named, str) else named
    scenes = choose_scenes(named, task.name) if named else task.scenes
    missing = {scene: why for scene in scenes if (why := task.missing(scene, data, env))}
    for why in list(missing.values())[:1]:
        if named:
            raise UserError(why)
        log.warning("Skipping %s. %s", " and ".join(missing), why)
    return [scene for scene in scenes if scene not in missing]


def _reference(task: Task, subject: _Subject, protocol: Protocol) -> dict[str, Any]:
    """Check that the policy fits the task, and give what must stand beside its scores."""
    blind = subject.env.model_copy(update={"size": 16, "cheap_render": True})
    with closing(
        task.make("train", subject.env if task.own else blind, training=not task.own)
    ) as env:
        if (actions := len(env.action_low)) != (own := len(subject.bounds[0])):
            raise UserError(f"{task.name} takes {actions} action values; this policy gives {own}.")
        if env.state_size != subject.state_size:
            raise UserError(
                f"{task.name} has a state of {env.state_size} numbers; this policy reads "
                f"{subject.state_size}."
            )
        if not np.allclose([env.action_low, env.action_high], subject.bounds):
            log.warning(
                "%s has other action bounds than the policy was trained with, so its actions are "
                "rescaled to them. An exported file on a robot would not do that.",
                task.name,
            )
        changed = {"changed_episodes": True} if env.changed_episodes and not task.own else {}
        return reference_scores(task, env, protocol.seed, protocol.episodes) | changed
