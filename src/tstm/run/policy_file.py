"""Build a recipe's learner, and save and load the part of it that acts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.files import damaged
from tstm.core.runs import SNAPSHOT, WEIGHTS, RunFolder
from tstm.core.seeds import GlobalGenerators, derive_seed
from tstm.core.trees import flatten, nest
from tstm.core.trust import Trusted, require
from tstm.core.types import Clip, Images, Policy, Segmenter
from tstm.core.upgrade import FORMAT, upgrade
from tstm.deploy.policy import ExportedPolicy, is_exported
from tstm.kernels.accelerate import accelerate, fast
from tstm.media.leaves import DeadLeaves
from tstm.methods.custom import check_learner
from tstm.methods.table import find_method
from tstm.policy.acting import Perception, PixelPolicy
from tstm.policy.level import Leveller
from tstm.policy.levelled import LevelledPolicy
from tstm.recipes.resolve import validate
from tstm.recipes.tree import Recipe
from tstm.rl.feeds import make_feed
from tstm.rl.guard import UNMEASURED, Guard, guard_of
from tstm.rl.learner import Learner, Setup
from tstm.rl.loop import mask_sizes_in, restore_parts
from tstm.run.job import EnvFacts
from tstm.segment.network import SegmenterNetwork
from tstm.segment.store import pack_segmenter, read_segmenter, unpack_segmenter
from tstm.tensors.checkpoint import fitting, load_checkpoint, save_checkpoint
from tstm.tensors.randomness import CPU, Randomness


@dataclass(frozen=True)
class Trained:
    """The content of `policy.safetensors`."""

    task: str
    recipe: Recipe
    facts: EnvFacts
    policy: PixelPolicy
    guard: Guard
    unfinished_at: int | None = None
    """The agent step of the snapshot that it comes from."""


def build_perception(
    recipe: Recipe, facts: EnvFacts, segmenter: SegmenterNetwork | None
) -> Perception:
    senses = recipe.env.camera_count, facts.state_size or 0
    return Perception(recipe.view, recipe.window, recipe.env.size, segmenter, *senses)


def build_learner(
    recipe: Recipe,
    facts: EnvFacts,
    segmenter: SegmenterNetwork | None,
    images: Images,
    device: torch.device = CPU,
    clips: list[Clip] | None = None,
) -> tuple[Learner, Setup]:
    perception = build_perception(recipe, facts, segmenter).to(device)
    setup = Setup(
        feed=make_feed(perception, recipe.needs.second_view, images),
        actions=len(facts.action_low),
        action_repeat=facts.action_repeat,
        least_reward_scale=facts.least_reward_scale,
        steps=recipe.steps,
        networks=recipe.networks,
        sac=recipe.sac.for_task(facts.episode_steps, len(facts.action_low)),
        random=Randomness(derive_seed(recipe.seed, "updates"), device),
        clips=clips or [],
    )
    method = find_method(recipe.method)
    with GlobalGenerators(derive_seed(recipe.seed, "networks")):
        learner = method(recipe.method_settings, setup)
    check_learner(recipe.method, learner)
    learner.policy.action_repeat = facts.action_repeat
    accelerate(learner.parts | {"policy": learner.policy, "perception": setup.perception})
    return learner, setup


def save_trained(path: Path, trained: Trained) -> None:
    """Student, encoder and actor, and nothing else of the learner."""
    segmenter = trained.policy.perception.segmenter
    state = {
        "format": FORMAT,
        "task": trained.task,
        "settings": trained.recipe.stored(),
        "environment": trained.facts.stored(),
        "segmenter": None if segmenter is None else pack_segmenter(segmenter),
        "actor": trained.policy.actor.state_dict(),
        **trained.guard._asdict(),
    }
    if isinstance(trained.policy, LevelledPolicy):
        state["leveller"] = trained.policy.leveller.state_dict()
    save_checkpoint(path, state)


def sized(recipe: Recipe, run: RunFolder) -> Recipe:
    """With the glimpse as wide as the student's masks need, unless its span is set."""
    check, glimpse = run.stage_summary("mask_check"), recipe.view.glimpse
    if check is None or glimpse.span is not None or not glimpse.follow:
        return recipe
    return validate(nest(flatten(recipe.stored()) | {"view.glimpse.span": check["span"]}))


def load_trained(run: RunFolder, trust: Trusted = ()) -> Trained:
    """A run's last policy, on the CPU. That of an unfinished run is its last snapshot's."""
    record = run.record()
    if record.get("kind") == "segmenter":
        raise UserError(f"{run.path} holds only a segmenter. Train a policy with `tstm train`.")
    if not run.policy_file.exists() and run.stage_summary("rl") is None:
        return _from_snapshot(run, record, trust)
    state = load_checkpoint(run.policy_file)
    settings = upgrade(state["settings"], state.get("format", 1), run.policy_file)
    require(str(settings.get("method")), run.path, trust)
    recipe = _for_acting(settings | {"evaluation": record["settings"]["evaluation"]})  # it may grow
    facts = EnvFacts(**state["environment"])
    segmenter = state["segmenter"] and unpack_segmenter(state["segmenter"])
    policy = build_learner(recipe, facts, segmenter, DeadLeaves())[0].policy
    with fitting(run.policy_file):
        policy.actor.load_state_dict(state["actor"])
        if "leveller" in state:
            policy = LevelledPolicy(policy, Leveller(recipe.view.level, recipe.env.size))
            policy.leveller.load_state_dict(state["leveller"])
    guard = UNMEASURED._replace(**{name: state[name] for name in Guard._fields if name in state})
    return Trained(state["task"], recipe, facts, policy.eval().requires_grad_(False), guard)


def _for_acting(settings: dict[str, Any]) -> Recipe:
    """Labels play no part in it, so their source need not exist here."""
    return validate(settings | {"labels": {}, "self_label": {}})


def _from_snapshot(run: RunFolder, record: dict[str, Any], trust: Trusted) -> Trained:
    if not (run.path / "rl" / SNAPSHOT).exists():
        raise UserError(
            f"{run.path} has not finished, and has no policy. Run its `tstm train` command again."
        )
    require(str(record["settings"].get("method")), run.path, trust)
    recipe, facts = sized(_for_acting(record["settings"]), run), EnvFacts(**record["environment"])
    segmenter = _newest_student(run) if recipe.needs.segmenter else None
    learner, _ = build_learner(recipe, facts, segmenter, DeadLeaves())
    state = restore_parts(run.path / "rl", learner.parts)
    step, guard = state["counters"]["steps"], guard_of(mask_sizes_in(state), recipe.env.size)
    log.warning(
        "%s has not finished. This is its policy at step %d of %d.", run.path, step, recipe.steps
    )
    policy = learner.policy.eval().requires_grad_(False)
    return Trained(record["task"], recipe, facts, policy, guard, step)


def _newest_student(run: RunFolder) -> SegmenterNetwork:
    for stage in ("refine_student", "self_student", "student"):
        if run.stage_summary(stage) is not None:
            return fast(read_segmenter(run.path / stage / WEIGHTS))
    raise UserError(
        f"{run.path} has no segmenter: its training has not got that far, or it uses none "
        f"(its method is {run.record()['method']}). Train one with `tstm segmenter`."
    )


def load_policy(run: str | Path, *, trust: Trusted = ()) -> Policy:
    """The policy of a run or an exported file.

    Its `act` maps upright RGB windows, uint8 [B, k, H, W, 3], to actions in [-1, 1]. With several
    cameras they are [B, k, cameras, H, W, 3], and any state [B, S] follows them. `trust` names
    the module of someone else's method, which is then imported.
    """
    path = Path(run).expanduser()
    if is_exported(path):
        return ExportedPolicy(path)
    return load_trained(RunFolder(path), trust).policy


def load_segmenter(run: str | Path) -> Segmenter:
    """The student that a run's policy or an exported file acts with, or else the run's newest.

    Its `segment` maps upright RGB windows, uint8 [B, k, H, W, 3], to the newest frame's mask.
    """
    folder = RunFolder(Path(run).expanduser())
    if is_exported(folder.path):
        exported = ExportedPolicy(folder.path)
        if not exported.has_masks:
            raise UserError(
                f"{folder.path} has no segmenter: its method is {exported.about.method}. "
                "Train one with `tstm segmenter`."
            )
        return exported
    folder.record()  # refuses a folder that is no run
    if folder.policy_file.exists() and (packed := load_checkpoint(folder.policy_file)["segmenter"]):
        return fast(unpack_segmenter(packed))
    if folder.stage_summary("rl") is not None and not folder.policy_file.exists():
        raise damaged(folder.policy_file, "the file is missing")
    return _newest_student(folder)
