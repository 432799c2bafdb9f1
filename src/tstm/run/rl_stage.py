"""Stage 2: RL in the training scene, and the frames that it gives for refining the segmenter."""

import math
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from tstm.augment.basic import to_channels_first
from tstm.core.console import log
from tstm.core.seeds import GlobalGenerators, evaluation_seed
from tstm.core.types import Actions, Clip, Frames, States
from tstm.kernels.accelerate import accelerate
from tstm.policy.acting import PixelPolicy
from tstm.policy.level import Leveller
from tstm.policy.levelled import LevelledPolicy
from tstm.recipes.tree import Recipe
from tstm.rl.collect import Collector
from tstm.rl.demos import demo_replay
from tstm.rl.guard import guard_of
from tstm.rl.learner import Learner, Setup
from tstm.rl.loop import Interim, Training, restore_parts
from tstm.rl.replay import Replay
from tstm.rl.scoring import Player, score_scenes
from tstm.rl.settings import LoopSettings
from tstm.run.demo_stage import demos_of
from tstm.run.job import TaskJob
from tstm.run.policy_file import Trained, build_learner, save_trained, sized
from tstm.run.scores import ScoreBook
from tstm.run.segmenter_stages import clips_of, store_clips, weights_of
from tstm.run.stage import Summary
from tstm.tensors.device import cpu_threads
from tstm.tensors.randomness import Randomness

LONGEST_SIDE_BY_SIDE = 2000
"""Agent steps in an episode. Episodes in a batch are played whole, in memory and with no update."""
LONG, FURTHEST = 500, 1000
"""Agent steps. In an episode longer than the first, refinement labels any up to the second."""


def loop_of(job: TaskJob) -> LoopSettings:
    """The recipe's, as far as the method and the task allow it."""
    recipe, loop = job.recipe, job.recipe.loop
    if recipe.needs.rollout:
        plain = {"overlap": False, "envs": 1, "noise_hold": 1, "short_episodes": 0}
        return loop.model_copy(update=plain | {"random_steps": 0})
    too_long = job.facts.episode_steps > LONGEST_SIDE_BY_SIDE
    if loop.envs > 1 and (too_long or not job.task.conduct(recipe.env).side_by_side):
        return loop.model_copy(update={"envs": 1})
    return loop


def replay_rows(job: TaskJob) -> int:
    """At first. The replay grows if episodes end early."""
    recipe, steps = job.recipe, min(job.recipe.steps, job.recipe.replay.capacity)
    rows = steps + math.ceil(steps / job.facts.episode_steps)
    if rollout := recipe.needs.rollout:  # with room for episodes of one step
        rows = 2 * rollout
    return rows + recipe.window + 2


def learn_until_refining(job: TaskJob, folder: Path) -> Summary:
    learner = _learner(job, job.recipe.first_student)
    return _summary(_train(job, *learner, folder.parent, job.recipe.refine_step))


def label_its_frames(job: TaskJob, folder: Path) -> Summary:
    """The first clips, and those of the exploring policy, with their labels."""
    refine, source = job.recipe.refine, job.recipe.labels.chosen
    _, learner, _ = _learner(job, job.recipe.first_student)
    restore_parts(job.run.path / "rl", learner.parts)
    policy, random = learner.policy, Randomness(job.seed("refine", "actions"), job.device)

    @torch.no_grad()
    def act(windows: Frames, *state: States) -> Actions:
        views, _ = policy.look(windows)
        return policy.actor.explore(views, random, *policy.tensors(*state))[0].cpu().numpy()

    limit = job.facts.episode_steps
    spare = min(limit, FURTHEST) - (refine.episode_steps or limit) if limit > LONG else 0
    # On one thread, or the policy's rounding could depend on the number of cores.
    with cpu_threads(1), GlobalGenerators(job.seed("refine", "method")):
        clips = job.recorder.record(
            folder.name,
            refine.episodes,
            refine.episode_steps,
            true_masks=source.true_masks,
            act=act,
            latest_start=max(spare, 0),
        )
    clips = source.label_cameras(clips_of(job, "labels") + clips, job.recorder.cameras)
    return store_clips(folder, clips)


def learn(job: TaskJob, folder: Path) -> Summary:
    student = "refine_student" if job.recipe.refines else job.recipe.first_student
    recipe, learner, setup = _learner(job, student)
    training = _train(job, recipe, learner, setup, folder)
    training.finish()
    if job.run.evaluation_file.exists() or job.run.scores_folder.exists():  # RL was repeated
        ScoreBook(job.run).retire()
    guard = guard_of(training.mask_sizes, recipe.env.size)
    policy = _levelled(job, learner.policy) if recipe.view.level.enabled else learner.policy
    save_trained(job.run.policy_file, Trained(job.name, recipe, job.facts, policy, guard))
    return _summary(training)


def _levelled(job: TaskJob, policy: PixelPolicy) -> PixelPolicy:
    """It learns the training scene as it is at test time: fully drawn, with this policy in it.

    Random actions add what the policy seldom shows, as a fallen walker, whose camera sinks with it.
    """
    recipe, policy = job.recipe, policy.cpu_copy().eval()
    recorder = replace(job.recorder, make_env=partial(job.task.make, "train", recipe.env))
    with closing(recorder.make_env()) as env:
        leveller = Leveller(recipe.view.level, recipe.env.size, env.aspect, recipe.env.crop_of(0))

    def frames_of(clips: list[Clip]) -> torch.Tensor:
        return to_channels_first(torch.from_numpy(np.concatenate([clip.frames for clip in clips])))

    with cpu_threads(1), GlobalGenerators(job.seed("level", "method")):
        usual = frames_of(recorder.record("level", 6, 80, true_masks=False, act=policy.act))
        unusual = frames_of(recorder.record("level at random", 8, 30, true_masks=False))
        leveller.learn(torch.cat([usual, unusual]), job.seed("level"))
        fresh = frames_of(recorder.record("level check", 8, 20, true_masks=False))
        if leveller.follows_the_agent(fresh[::2]):
            log.warning(
                "The training scene has too few landmarks to tell a turn of the camera from a move "
                "of the agent, so this policy takes its frames as they come. Add some to the scene."
            )
            return policy
    return LevelledPolicy(policy, leveller)


def _learner(job: TaskJob, student: str) -> tuple[Recipe, Learner, Setup]:
    recipe = sized(job.recipe, job.run)
    segmenter = weights_of(job, student) if recipe.needs.segmenter else None
    clips = clips_of(job, "labels") if recipe.needs.labels else None
    return recipe, *build_learner(recipe, job.facts, segmenter, job.images, job.device, clips)


def _train(
    job: TaskJob,
    recipe: Recipe,
    learner: Learner,
    setup: Setup,
    folder: Path,
    until: int | None = None,
) -> Training:
    rollout, loop = recipe.needs.rollout, loop_of(job)
    disk = folder if recipe.replay.on_disk else None
    kept = 0 if rollout else min(recipe.steps, recipe.replay.capacity)
    replay = Replay(setup.feed, setup.actions, replay_rows(job), job.device, disk, kept)
    if recipe.demos and (share := recipe.replay.demo_share):
        random = Randomness(job.seed("demonstrations", "views"), job.device)
        with cpu_threads(1):
            replay.mix_in(demo_replay(demos_of(job), learner.policy, setup.feed, random), share)
    longest = job.facts.episode_steps
    training = Training(folder, learner, setup, replay, loop, recipe.least_steps, longest)
    done, policy = training.counters, learner.policy
    collector = Collector(
        job.make_env, policy, setup.feed, recipe.seed, done.episodes, done.steps, loop, rollout
    )
    apart = loop.overlap and job.threads > 1 and job.task.fits_a_worker(recipe.env)
    interim = Interim(recipe.evaluation, partial(_interim_scores, job, policy))
    training.run(collector, until, job.threads, apart, job.snapshot_seconds, interim)
    return training


def _summary(training: Training) -> Summary:
    done, learner = training.counters, training.learner
    return {
        "agent_steps": done.steps,
        "updates": done.updates,
        "kernels": accelerate(learner.parts | {"policy": learner.policy}),
        "seconds": round(training.seconds, 1),
    }


def _interim_scores(job: TaskJob, policy: PixelPolicy) -> dict[str, float]:
    task, env, seed = job.task, job.recipe.env, evaluation_seed(job.recipe.seed)
    player = Player(task, env, job.data, seed, policy.cpu_copy().eval()).on(job.device)
    scenes = [scene for scene in task.scenes if not task.missing(scene, job.data, env)]
    scores = score_scenes(player, scenes, job.recipe.evaluation.episodes, job.threads, skip=True)
    return {f"evaluation/{scene}": score["mean"] for scene, score in scores}
