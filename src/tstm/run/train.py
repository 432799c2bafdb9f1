"""One command from nothing to a scored policy. Running it again resumes."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import gymnasium as gym

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.runs import RunFolder
from tstm.envs.base import SceneUnavailable
from tstm.envs.data import data_folder
from tstm.envs.own.gym_ids import is_anonymous
from tstm.envs.tasks import find_task
from tstm.labels.davis_layout import is_footage
from tstm.recipes.resolve import idle_settings
from tstm.report.curves import write_curve
from tstm.run.budget import check_budget
from tstm.run.demo_stage import check_demos
from tstm.run.evaluate import evaluate_missing
from tstm.run.footage import Footage, is_for_real_frames, train_from_footage
from tstm.run.gif import write_preview
from tstm.run.job import TaskJob
from tstm.run.locate import locate
from tstm.run.plan import plan
from tstm.run.policy_file import load_trained
from tstm.run.record import check_record, claim
from tstm.run.reuse import check_copies, check_reusable, copy_segmenter
from tstm.tensors.device import cpu_threads, keep_freed_memory

TaskLike = str | Callable[[], gym.Env]


@dataclass(frozen=True)
class Run:
    """A finished run. It can stand wherever the path of its folder can."""

    path: Path
    scores: dict[str, Any] | None
    """What `evaluate` returns; None if the run was not evaluated."""

    def __fspath__(self) -> str:
        return os.fspath(self.path)


def train(
    task: TaskLike,
    *,
    method: str | None = None,
    recipe: str | Path = "quick",
    seed: int | None = None,
    steps: int | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    data: str | Path | None = None,
    segmenter: str | Path | None = None,
    device: str = "auto",
    threads: int | None = None,
    evaluate: bool = True,
    snapshot_seconds: float = 30,
    accept_edits: bool = False,
) -> Run:
    """Run every stage that the method needs, then evaluate. Finished stages are skipped.

    `settings` override the recipe, as in `{"sac.lr": 3e-4}`. `segmenter` is a run whose labels,
    teacher and student are taken over in place of training new ones. `accept_edits` lets an
    unfinished run go on after the code of its environment or method was edited.
    """
    if not snapshot_seconds >= 0:
        raise UserError(f"--snapshot-seconds must be 0 or more, not {snapshot_seconds}.")
    videos = data_folder(None if data is None else Path(data))
    named = {"method": method, "seed": seed, "steps": steps}
    source = None if segmenter is None else RunFolder(Path(segmenter).expanduser())
    job, about = _prepare(task, recipe, named, settings, out, device, threads, source, videos)
    if source and is_for_real_frames(source) and job.recipe.needs.segmenter:
        log.info("%s is for large frames, so this run takes only its labels.", source.path)
        source = None
    job, run = replace(job, snapshot_seconds=snapshot_seconds), job.run
    about |= {"segmenter_from": source and str(source.path.resolve()), "scenes": job.task.scenes}
    stages, more = plan(job.recipe), check_record(job, about, accept_edits)
    if idle := idle_settings(job.recipe, settings or {}):
        why = "reads a glimpse" if "student" in stages else "trains no segmenter"
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in idle)
        log.warning("This run %s, so it ignores %s.", why, flags)
    if run.stage_summary("rl") is None or "steps" in more:
        check_demos(job)
        if source is not None:
            check_reusable(job, source, videos, about["asked"]["names"])
        if "labels" in stages and (source is None or job.recipe.refines):
            _check_labels(job)
        check_budget(job)
    if source is not None:
        check_copies(job, source)

    with run.locked(), cpu_threads(job.threads):
        claim(job, about, accept_edits)
        _announce(job)
        if source is not None:
            copy_segmenter(job, source)
        stages.carry_out(job)
        write_curve(run.path)
        if not evaluate:
            load_trained(run, job.recipe.method)  # refuses a damaged policy
            return Run(run.path, None)
        scores = evaluate_missing(job, videos)
        _preview(job, scores, videos)
    return Run(run.path, scores)


def train_segmenter(
    task: TaskLike | Footage,
    *,
    recipe: str | Path | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> Run:
    """Stage 1 alone: labels, teacher and student, with no RL.

    In place of a task it takes labelled footage: a folder in DAVIS layout, or a list of `Clip`s.
    The default recipe is `quick`, or `footage` for a folder of large frames.
    """
    if is_footage(task):
        footage = cast(Footage, task)
        return Run(train_from_footage(footage, recipe, seed, settings, out, device, threads), None)
    named = {"method": "tstm", "seed": seed}
    task, recipe = cast(TaskLike, task), recipe or "quick"
    job, about = _prepare(task, recipe, named, settings, out, device, threads, kind="segmenter")
    check_record(job, about)
    check_demos(job)
    _check_labels(job)
    check_budget(job, with_rl=False)
    with job.run.locked(), cpu_threads(job.threads):
        claim(job, about)
        plan(job.recipe, with_rl=False).carry_out(job)
    return Run(job.run.path, None)


def _prepare(
    task: TaskLike,
    recipe: str | Path,
    named: dict[str, Any],
    settings: Mapping[str, Any] | None,
    out: str | Path | None,
    device: str,
    threads: int | None,
    source: RunFolder | None = None,
    data: Path | None = None,
    kind: str = "policy",
) -> tuple[TaskJob, dict[str, Any]]:
    """The job, and what its record says of how it was asked for."""
    found = find_task(task)
    if callable(task) and not out and is_anonymous(task):
        raise UserError(
            "A lambda, a partial or a local function has no name of its own, so its run needs "
            'one. Pass out="runs/NAME".'
        )
    overrides = {**(settings or {}), **{k: v for k, v in named.items() if v is not None}}
    run, resolved, about = locate(kind, found, recipe, overrides, out, source)
    run.check_usable()
    keep_freed_memory()
    return TaskJob.prepare(found, resolved, run.path, device, threads, data), about


def _check_labels(job: TaskJob) -> None:
    if job.run.stage_summary("labels") is None:
        job.recipe.labels.chosen.check(job.recorder)


def _announce(job: TaskJob) -> None:
    recipe, run = job.recipe, job.run
    if run.stage_summary("rl") is not None:
        log.info("%s is already trained.", run.path)
        return
    log.info(
        "%s %s: %s on %s for %s%d agent steps (%d control steps), on the %s.",
        "Resuming" if any(p.is_dir() for p in run.path.iterdir()) else "Starting",
        run.path,
        recipe.method,
        job.task.name,
        "at most " if recipe.least_steps else "",
        recipe.steps,
        recipe.steps * job.facts.action_repeat,
        job.device.type.upper(),
    )
    if job.task.own and job.facts.action_repeat > 1:
        log.info(
            "Each action is held for %d steps of %s (--env.action-repeat). Run the policy so too.",
            job.facts.action_repeat,
            job.task.name,
        )
    if recipe.steps < (first := recipe.needs.rollout or recipe.loop.random_steps):
        log.warning(
            "This run ends before its first update, at agent step %d, so its policy will be "
            "untrained. Raise --steps, or lower %s.",
            first,
            "the method's rollout" if recipe.needs.rollout else "--loop.random-steps",
        )


def _preview(job: TaskJob, scores: dict[str, Any], data: Path) -> None:
    path = job.run.preview_file
    if path.exists() and path.stat().st_mtime >= job.run.evaluation_file.stat().st_mtime:
        return
    scene = [s for s in scores["scenes"] if not job.task.missing(s, data, job.recipe.env)][-1]
    env = job.task.make(scene, job.recipe.env, data=data)
    policy = load_trained(job.run, job.recipe.method).policy
    with suppress(SceneUnavailable):
        write_preview(path, policy, env, scores["seed"], scene)
