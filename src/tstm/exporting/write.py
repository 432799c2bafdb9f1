"""Write a run's policy as one ONNX file, and check that file before it gets its name."""

from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from tstm.core.errors import UserError, require_extra
from tstm.core.files import atomic_path
from tstm.core.runs import RunFolder
from tstm.core.trust import Trusted
from tstm.core.types import camera_axis
from tstm.deploy.about import About
from tstm.deploy.policy import ExportedPolicy, is_exported
from tstm.envs.base import EnvSettings
from tstm.media.leaves import DeadLeaves
from tstm.policy.levelled import LevelledPolicy
from tstm.run.identity import seen_videos
from tstm.run.policy_file import Trained, load_trained
from tstm.tensors.device import cpu_threads

_TRIAL_WINDOWS = 6
_TOLERANCE = 1e-3


def export(
    run: str | Path,
    out: str | Path,
    *,
    cache: bool = True,
    overwrite: bool = False,
    trust: Trusted = (),
) -> dict[str, Any]:
    """Write segmenter, encoder, actor and action scaling to `out`. Returns what the file states.

    A run of `train_segmenter` gives its segmenter alone.
    With `cache`, a policy with a segmenter has a second input that saves it time. Without
    `overwrite`, only an export of the same policy is replaced. `trust` is as for `load_policy`.
    """
    path, folder = Path(out).expanduser(), RunFolder(Path(run).expanduser())
    if not is_exported(path):
        raise UserError(f"Cannot export to {path}. Give --out a file name that ends in .onnx.")
    require_extra("export", "onnx", "onnxruntime", "onnxscript")
    with cpu_threads(1):
        if folder.record().get("kind") == "segmenter":
            from tstm.exporting.segmenter import export_segmenter

            return export_segmenter(folder, path, overwrite)
        trained = load_trained(folder, trust)
        if path.exists() and not overwrite and not _holds(path, trained):
            raise UserError(
                f"{path} exists, and is not this policy. Choose another --out, or pass --overwrite."
            )
        return write_export(trained, path, cache, seen_videos(folder.record()))


def _holds(path: Path, trained: Trained) -> bool:
    with suppress(UserError, ValueError):
        exported = ExportedPolicy(path)
        names = {"task", "method", "training_seed", "env", "action_low", "action_high"}
        names |= {"state_size", "levelled"}
        theirs, ours = (
            about.model_dump(include=names) for about in (exported.about, _about(trained))
        )
        theirs["env"] = EnvSettings(**theirs["env"]).model_dump(mode="json")  # with later settings
        return theirs == ours and _gap(trained, exported) <= _TOLERANCE
    return False


def write_export(
    trained: Trained, path: Path, cache: bool = True, seen: Sequence[str] = ()
) -> dict[str, Any]:
    from tstm.exporting.graph import describe, translate
    from tstm.exporting.parts import Step

    about = _about(trained).model_copy(update={"background_videos": list(seen)})
    try:
        model = translate(Step(trained, cache))
    except (RuntimeError, ValueError) as error:
        cause = str(error.__cause__ or error).partition("\n")[0][:300]
        raise _untranslatable(trained, cause) from error
    ends = describe(model, about, f"A {about.method} policy for {about.task}.")
    with atomic_path(path) as partial:
        partial.write_bytes(model.SerializeToString())
        _compare(trained, partial)
    return {"out": str(path), "bytes": path.stat().st_size, **about.model_dump(), **ends}


def _about(trained: Trained) -> About:
    recipe, facts = trained.recipe, trained.facts
    has_masks = trained.policy.perception.segmenter is not None
    return About(
        tstm_version=metadata.version("tstm"),
        task=trained.task,
        method=recipe.method,
        window=trained.policy.window,
        size=recipe.env.size,
        channel_order=recipe.env.channel_order,
        flip=recipe.env.flip,
        cameras=list(recipe.env.cameras),
        crops=[list(recipe.env.crop_of(i)) for i in range(recipe.env.camera_count)],
        levelled=isinstance(trained.policy, LevelledPolicy),
        state_size=facts.state_size or 0,
        action_low=facts.action_low,
        action_high=facts.action_high,
        action_repeat=facts.action_repeat,
        coverage_limits=trained.guard.coverage_limits if has_masks else None,
        env=recipe.env.model_dump(mode="json"),
        training_seed=recipe.seed,
        evaluation_episodes=recipe.evaluation.episodes,
        unfinished_at=trained.unfinished_at,
    )


def _compare(trained: Trained, path: Path) -> None:
    """Tracing follows one path through the code, so a method of the user's may come out wrong."""
    try:
        exported = ExportedPolicy(path)
    except UserError as error:
        raise _untranslatable(trained, f"onnxruntime says: {error.__cause__}") from error
    if not (gap := _gap(trained, exported)) <= _TOLERANCE:
        raise _untranslatable(trained, f"its actions differ from the run's by {gap:.2g}")


def _gap(trained: Trained, exported: ExportedPolicy) -> float:
    window, size = trained.policy.window, trained.recipe.env.size
    seen, random = trained.policy.perception, np.random.default_rng(0)
    frames = DeadLeaves().draw(random, seen.cameras * (window + _TRIAL_WINDOWS), size)
    frames = frames.reshape(-1, *camera_axis(seen.cameras), size, size, 3)
    if isinstance(trained.policy, LevelledPolicy):  # it turns only the scene that it knows
        scene = trained.policy.leveller.scene.movedim(0, -1).numpy()
        frames = (0.9 * np.rot90(scene) + 0.1 * frames).astype(np.uint8)
    state = random.normal(size=(1, seen.state_size)).astype(np.float32) if seen.state_size else None
    windows = [frames[None, start : start + window] for start in range(_TRIAL_WINDOWS)]
    free = np.less(trained.facts.action_low, trained.facts.action_high)
    errors = [exported.act(w, state) - trained.policy.act(w, state) for w in windows]
    gaps = [np.abs(free * error).max() for error in errors]
    # The median, since rounding can move a pixel across a hard mask's threshold.
    return float(np.median(gaps))


def _untranslatable(trained: Trained, cause: str) -> UserError:
    return UserError(
        f"The policy of {trained.recipe.method} does not translate to ONNX ({cause}). Its actor "
        "must use plain tensor operations, with no branch that depends on a tensor's values."
    )
