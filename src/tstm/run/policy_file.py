"""Build a recipe's learner, and save and load the part of it that acts."""

from dataclasses import dataclass
from pathlib import Path

import torch

from tstm.core.errors import UserError
from tstm.core.files import damaged
from tstm.core.runs import RunFolder
from tstm.core.seeds import GlobalGenerators, derive_seed
from tstm.core.trust import Trusted, require
from tstm.core.types import Clip, Images, Policy, Segmenter
from tstm.deploy.policy import ExportedPolicy, is_exported
from tstm.media.leaves import DeadLeaves
from tstm.methods.custom import check_learner
from tstm.methods.table import find_method
from tstm.policy.acting import Perception, PixelPolicy
from tstm.recipes.resolve import validate
from tstm.recipes.tree import Recipe
from tstm.rl.learner import Learner, Setup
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


def build_learner(
    recipe: Recipe,
    facts: EnvFacts,
    segmenter: SegmenterNetwork | None,
    images: Images,
    device: torch.device = CPU,
    clips: list[Clip] | None = None,
) -> tuple[Learner, Setup]:
    setup = Setup(
        perception=Perception(recipe.view, recipe.window, recipe.env.size, segmenter).to(device),
        actions=len(facts.action_low),
        action_repeat=facts.action_repeat,
        least_reward_scale=facts.least_reward_scale,
        steps=recipe.steps,
        networks=recipe.networks,
        sac=recipe.sac,
        swap=recipe.view.swap,
        images=images,
        random=Randomness(derive_seed(recipe.seed, "updates"), device),
        clips=clips or [],
    )
    method = find_method(recipe.method)
    with GlobalGenerators(derive_seed(recipe.seed, "networks")):
        learner = method(recipe.method_settings, setup)
    check_learner(recipe.method, learner)
    return learner, setup


def save_trained(path: Path, trained: Trained) -> None:
    """Student, encoder and actor, and nothing else of the learner."""
    segmenter = trained.policy.perception.segmenter
    state = {
        "task": trained.task,
        "settings": trained.recipe.stored(),
        "environment": trained.facts.stored(),
        "segmenter": None if segmenter is None else pack_segmenter(segmenter),
        "actor": trained.policy.actor.state_dict(),
    }
    save_checkpoint(path, state)


def load_trained(run: RunFolder, trust: Trusted = ()) -> Trained:
    """The last policy of a finished run, on the CPU."""
    if run.record().get("kind") == "segmenter":
        raise UserError(f"{run.path} holds only a segmenter. Train a policy with `tstm train`.")
    if not run.policy_file.exists() and run.stage_summary("rl") is None:
        raise UserError(f"{run.path} has not finished. Run its `tstm train` command again.")
    state = load_checkpoint(run.policy_file)
    require(str(state["settings"].get("method")), run.path, trust)
    recipe, facts = validate(state["settings"]), EnvFacts(**state["environment"])
    segmenter = state["segmenter"] and unpack_segmenter(state["segmenter"])
    policy = build_learner(recipe, facts, segmenter, DeadLeaves())[0].policy
    with fitting(run.policy_file):
        policy.actor.load_state_dict(state["actor"])
    return Trained(state["task"], recipe, facts, policy.eval().requires_grad_(False))


def load_policy(run: str | Path, *, trust: Trusted = ()) -> Policy:
    """The policy of a run or an exported file.

    Its `act` maps upright RGB windows, uint8 [B, k, H, W, 3], to actions in [-1, 1]. `trust` names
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
    method = folder.record()["method"]
    if folder.policy_file.exists() and (packed := load_checkpoint(folder.policy_file)["segmenter"]):
        return unpack_segmenter(packed)
    if folder.stage_summary("rl") is not None and not folder.policy_file.exists():
        raise damaged(folder.policy_file, "the file is missing")
    for stage in ("refine_student", "self_student", "student"):
        if folder.stage_summary(stage) is not None:
            return read_segmenter(folder.path / stage / "weights.safetensors")
    raise UserError(
        f"{folder.path} has no segmenter: its training has not got that far, or it uses none "
        f"(its method is {method}). Train one with `tstm segmenter`."
    )
