"""One command from nothing to a scored policy. Running it again resumes."""

import os
import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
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
from tstm.recipes.label_default import resolve_for
from tstm.recipes.resolve import idle_settings, recipe_name, setting_names
from tstm.report.curves import write_curve
from tstm.run.budget import check_budget
from tstm.run.evaluate import evaluate_missing
from tstm.run.footage import Footage, train_from_footage
from tstm.run.gif import write_preview
from tstm.run.job import Job
from tstm.run.policy_file import load_trained
from tstm.run.reuse import check_copies, check_reusable, copy_segmenter
from tstm.run.rl_stage import learn
from tstm.run.segmenter_stages import check_labels, check_masks, first_student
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
    job = _prepare(
        task, recipe, named, settings, out, device, threads, None, source, videos, accept_edits
    )
    needs, run = job.recipe.needs, job.run
    if idle := idle_settings(job.recipe, settings or {}):
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in idle)
        log.warning("This run trains no segmenter, so it ignores %s.", flags)
    if run.stage_summary("rl") is None:
        if source is not None:
            check_reusable(job, source, videos)
        refines = job.recipe.refine.at and job.recipe.labels.folder is None
        if (needs.segmenter or needs.labels) and (source is None or refines):
            check_labels(job)
        check_budget(job)
    if source is not None:
        check_copies(job, source)

    with run.locked(), cpu_threads(job.threads):
        reused = source and str(source.path.resolve())
        about = {"kind": "policy", "recipe": recipe_name(recipe), "segmenter_from": reused}
        given = setting_names(settings or {}) + ([] if steps is None else ["steps"])
        job.claim(about | {"overrides": given, "scenes": job.task.scenes})
        _announce(job)
        if source is not None:
            copy_segmenter(job, source)
        job.stage("rl", partial(learn, job, videos, snapshot_seconds))
        load_trained(run, job.recipe.method)  # the snapshot goes only if the policy is whole
        shutil.rmtree(run.path / "rl" / "replay", ignore_errors=True)
        (run.path / "rl" / "snapshot.safetensors").unlink(missing_ok=True)
        write_curve(run.path)
        if not evaluate:
            return Run(run.path, None)
        scores = evaluate_missing(run, job.task, job.recipe.method, videos, job.threads, job.device)
        _preview(job, scores, videos)
    return Run(run.path, scores)


def train_segmenter(
    task: TaskLike | Footage,
    *,
    recipe: str | Path = "quick",
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> Run:
    """Stage 1 alone: labels, teacher and student, with no RL.

    In place of a task it takes labelled footage: a folder in DAVIS layout, or a list of `Clip`s.
    """
    if is_footage(task):
        footage = cast(Footage, task)
        return Run(train_from_footage(footage, recipe, seed, settings, out, device, threads), None)
    task = cast(TaskLike, task)
    job = _prepare(
        task, recipe, {"method": "tstm", "seed": seed}, settings, out, device, threads, "segmenter"
    )
    check_labels(job)
    check_budget(job, with_rl=False)
    with job.run.locked(), cpu_threads(job.threads):
        job.claim({"kind": "segmenter", "recipe": recipe_name(recipe)})
        check_masks(job, first_student(job))
    return Run(job.run.path, None)


def _prepare(
    task: TaskLike,
    recipe: str | Path,
    named: dict[str, Any],
    settings: Mapping[str, Any] | None,
    out: str | Path | None,
    device: str,
    threads: int | None,
    label: str | None = None,
    source: RunFolder | None = None,
    data: Path | None = None,
    accept_edits: bool = False,
) -> Job:
    found = find_task(task)
    if callable(task) and not out and is_anonymous(task):
        raise UserError(
            "A lambda, a partial or a local function has no name of its own, so its run needs "
            'one. Pass out="runs/NAME".'
        )
    overrides = {**(settings or {}), **{k: v for k, v in named.items() if v is not None}}
    resolved = resolve_for(found, recipe, overrides, source)
    name = f"{found.name}-{label or resolved.method}-{recipe_name(recipe)}-seed{resolved.seed}"
    folder = Path(out).expanduser() if out else Path("runs", re.sub(r"[^\w.-]+", "_", name))
    keep_freed_memory()
    return Job.prepare(found, resolved, folder, device, threads, data, accept_edits)


def _announce(job: Job) -> None:
    recipe, run = job.recipe, job.run
    if run.stage_summary("rl") is not None:
        log.info("%s is already trained.", run.path)
        return
    log.info(
        "%s %s: %s on %s for %d agent steps (%d control steps), on the %s.",
        "Resuming" if any(p.is_dir() for p in run.path.iterdir()) else "Starting",
        run.path,
        recipe.method,
        job.task.name,
        recipe.steps,
        recipe.steps * job.facts.action_repeat,
        job.device.type.upper(),
    )
    if recipe.steps < (first := recipe.needs.rollout or recipe.loop.random_steps):
        log.warning(
            "This run ends before its first update, at agent step %d, so its policy will be "
            "untrained. Raise --steps, or lower %s.",
            first,
            "the method's rollout" if recipe.needs.rollout else "--loop.random-steps",
        )


def _preview(job: Job, scores: dict[str, Any], data: Path) -> None:
    path = job.run.path / "preview.gif"
    if path.exists() and path.stat().st_mtime >= job.run.evaluation_file.stat().st_mtime:
        return
    scene = [s for s in scores["scenes"] if not job.task.missing(s, data, job.recipe.env)][-1]
    env = job.task.make(scene, job.recipe.env, data=data)
    policy = load_trained(job.run, job.recipe.method).policy
    with suppress(SceneUnavailable):
        write_preview(path, policy, env, scores["seed"], scene)
