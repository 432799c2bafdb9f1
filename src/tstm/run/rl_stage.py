"""Stage 2: RL in the training scene, with a pause to refine the segmenter if the recipe has one."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tstm.core.seeds import GlobalGenerators, evaluation_seed
from tstm.core.types import Actions, Frames
from tstm.labels.simulator import Behaviour
from tstm.policy.acting import Perception, PixelPolicy
from tstm.recipes.resolve import validate
from tstm.rl.collect import Collector, row_layout
from tstm.rl.loop import Interim, Training
from tstm.rl.replay import Layout, Replay
from tstm.rl.scoring import Player, score_scenes
from tstm.run.job import Job
from tstm.run.policy_file import Trained, build_learner, save_trained
from tstm.run.scores import ScoreBook
from tstm.run.segmenter_stages import (
    check_masks,
    checked_clips,
    first_student,
    refined_student,
)
from tstm.tensors.randomness import Randomness


def replay_plan(job: Job, perception: Perception) -> tuple[Layout, int]:
    """What a row of the replay holds, and how many rows there are."""
    recipe, needs = job.recipe, job.recipe.needs
    steps = min(recipe.steps, recipe.replay.capacity)
    rows = steps + math.ceil(steps / job.facts.episode_steps)  # it grows if episodes end early
    if needs.rollout:  # with room for episodes of one step
        rows = 2 * needs.rollout
    layout = row_layout(perception, len(job.facts.action_low), needs.second_view)
    return layout, rows + recipe.window + 2


def learn(job: Job, data: Path | None, snapshot_seconds: float, folder: Path) -> dict[str, Any]:
    recipe, needs = job.recipe, job.recipe.needs
    student = first_student(job) if needs.segmenter else None
    if student is not None:
        span = check_masks(job, student)["span"]
        if recipe.view.glimpse.span is None and recipe.view.glimpse.follow:
            settings = recipe.stored()
            settings["view"]["glimpse"]["span"] = span
            recipe = validate(settings)
    clips = checked_clips(job) if needs.labels else None
    learner, setup = build_learner(recipe, job.facts, student, job.images, job.device, clips)
    policy = learner.policy

    layout, rows = replay_plan(job, setup.perception)
    stack = setup.perception.stack if recipe.view.once else recipe.window
    on_policy = {"random_steps": 0, "overlap": False} if needs.rollout else {}
    loop = recipe.loop.model_copy(update=on_policy)
    disk = folder if recipe.replay.on_disk else None
    steps = 0 if needs.rollout else min(recipe.steps, recipe.replay.capacity)
    replay = Replay(layout, rows, stack, job.device, disk, steps)
    training = Training(folder, learner, setup, replay, loop)
    make_env = partial(job.task.make, "train", recipe.env, training=True)

    def run(until: int) -> None:
        collector = Collector(
            make_env,
            policy,
            layout,
            needs.second_view,
            job.images,
            setup.swap,
            recipe.seed,
            episodes=training.counters.episodes,
            hold=loop.hold,
            rollout=needs.rollout,
            steps=training.counters.steps,
        )
        apart = loop.overlap and job.threads > 1 and job.task.fits_a_worker(recipe.env)
        interim = Interim(recipe.evaluation, partial(_interim_scores, job, policy, data))
        training.run(collector, until, job.threads, apart, snapshot_seconds, interim)

    if student is not None and recipe.refine.at and recipe.labels.folder is None:
        run(until=math.ceil(recipe.refine.at * recipe.steps))
        student.load_state_dict(refined_student(job, _exploring(policy, job)).state_dict())
    run(until=recipe.steps)
    ScoreBook(job.run).retire()
    save_trained(job.run.policy_file, Trained(job.task.name, recipe, job.facts, policy))
    done = training.counters
    return {"agent_steps": done.steps, "updates": done.updates, "seconds": round(done.seconds, 1)}


def _exploring(policy: PixelPolicy, job: Job) -> Behaviour:
    random = Randomness(job.seed("refine", "actions"), job.device)
    generators = GlobalGenerators(job.seed("refine", "method"))
    policy.forget()

    @torch.no_grad()
    def act(window: Frames) -> Actions:
        with generators:
            action, _ = policy.actor.explore(policy.look(window[None])[0], random)
        return action[0].cpu().numpy()

    return act


def _interim_scores(job: Job, policy: PixelPolicy, data: Path | None) -> dict[str, float]:
    recipe, frozen = job.recipe, policy.cpu_copy().eval()
    player = Player(job.task, recipe.env, data, evaluation_seed(recipe.seed), frozen).on(job.device)
    scenes = [scene for scene in job.task.scenes if not job.task.missing(scene, data, recipe.env)]
    scores = score_scenes(player, scenes, recipe.evaluation.episodes, job.threads, skip=True)
    return {f"evaluation/{scene}": score["mean"] for scene, score in scores}
