"""Train a segmenter from labelled footage alone, with no environment."""

import hashlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tstm.core.console import muted
from tstm.core.errors import UserError
from tstm.core.resources import count_threads
from tstm.core.runs import RunFolder
from tstm.core.types import Clip
from tstm.envs.backgrounds import training_images
from tstm.labels.davis_layout import find_sequences, is_davis
from tstm.labels.sources import davis
from tstm.labels.sources.davis import Shape
from tstm.labels.trial import refuse_unusable_set
from tstm.media.masking import in_steps
from tstm.recipes.resolve import recipe_name, resolve_recipe
from tstm.recipes.tree import Recipe
from tstm.run.budget import check_segmenter_fits
from tstm.run.footage_check import report_scores, score_held_out
from tstm.run.footage_clips import checked_clips, fingerprint, scaled_clips
from tstm.run.identity import as_begun, how_asked
from tstm.run.job import Job
from tstm.run.plan import plan
from tstm.run.record import check_record, claim
from tstm.run.segmenter_stages import store_clips
from tstm.run.stage import Stage
from tstm.tensors.device import cpu_threads, keep_freed_memory, pick_device

Footage = str | Path | Clip | Sequence[Clip]
LARGEST_SMALL_FRAME = 160
"""Up to this longer side, footage is taken for a simulator's, and gets the recipe `quick`."""


def train_from_footage(
    footage: Footage,
    recipe: str | Path | None,
    seed: int | None,
    settings: Mapping[str, Any] | None,
    out: str | Path | None,
    device: str,
    threads: int | None,
) -> Path:
    data_set = Path(footage).expanduser().resolve() if isinstance(footage, str | Path) else None
    name = data_set.name if data_set else "clips"
    run, chosen, about = locate_footage(data_set, recipe, seed, settings, out)
    run.check_usable()

    given: list[Clip] = []
    clips: list[Clip] = []
    if not isinstance(footage, str | Path):
        given = checked_clips([footage] if isinstance(footage, Clip) else footage)
        clips = scaled_clips(given, _shape(chosen, [f.shape[:2] for c in given for f in c.frames]))
        name = f"clips-{fingerprint(clips):08x}"  # so that other clips cannot resume this run
    images = training_images(chosen.backgrounds)
    found = pick_device(device, chosen.large_segmenter)
    job = Job(name, chosen, run, images, found, count_threads(threads), {})
    check_record(job, about)
    check_segmenter_fits(job)
    stored = run.stage_summary("labels")
    if stored is None:
        if data_set:
            davis.check(data_set)
            reading = chosen.labels.chosen.settings
            shape = chosen.env.size if reading.crop else _shape(chosen, _sizes(data_set))
            clips = davis.load(data_set, reading, shape, chosen.window)
        else:
            numbered = ((f"clip {number}", clip) for number, clip in enumerate(clips))
            fix = "Mark only the agent, with True or 255, where it is in the frame."
            refuse_unusable_set(numbered, "the footage", fix)
    digest = _label_digest(data_set, clips)
    if stored and digest and stored.get("digest", digest) != digest:
        raise UserError(
            f"The labels have changed since {run.path} was trained on them. "
            "Choose another --out, or delete that run."
        )

    stages = plan(chosen, with_rl=False)
    stages["labels"] = Stage(lambda _, folder: store_clips(folder, clips) | {"digest": digest})
    stages["mask_check"] = Stage(partial(score_held_out, data_set, given), ("student",))
    keep_freed_memory()
    with run.locked(), cpu_threads(job.threads):
        claim(job, about)
        stages.carry_out(job)
    report_scores(run)
    return run.path


def locate_footage(
    data_set: Path | None,
    recipe: str | Path | None,
    seed: int | None,
    settings: Mapping[str, Any] | None,
    out: str | Path | None,
) -> tuple[RunFolder, Recipe, dict[str, Any]]:
    """As `locate`, for the data set at this resolved path, or for given clips."""
    overrides = {**(settings or {}), "method": "tstm", **({} if seed is None else {"seed": seed})}
    name = data_set.name if data_set else "clips"
    recipe = recipe or _fitting_recipe(data_set, out)
    tuned_as = f"footage:{name}"  # a folder named reach is not the benchmark's task
    run_seed = resolve_recipe(tuned_as, recipe, overrides, {"labels.source": "/"}).seed
    default = Path("runs", f"{name}-segmenter-{recipe_name(recipe)}-seed{run_seed}")
    run = RunFolder(Path(out).expanduser() if out else default)
    source = (data_set or run.path / "labels").resolve()  # given clips are kept in the run
    defaults = {"labels.source": str(source), "labels.davis.crop": False}
    chosen = resolve_recipe(tuned_as, recipe, overrides, defaults)
    if chosen.labels.folder != source or chosen.self_label.enabled:
        raise UserError(
            "Footage brings its own labels, and no environment to label. "
            "Leave out --labels and --self-label.enabled, or name a task."
        )
    about = how_asked("segmenter", tuned_as, recipe, overrides)
    about["asked"]["names"] += list(defaults)
    return run, as_begun(run, chosen, about), about


def is_for_real_frames(run: RunFolder) -> bool:
    return run.record()["settings"]["segmenter"]["student"]["architecture"] == "unet"


def _fitting_recipe(data_set: Path | None, out: str | Path | None) -> str:
    """`footage` for a data set of large frames, and else `quick`. A run keeps its own of these."""
    run = RunFolder(Path(out).expanduser()) if out else None
    begun = run.record().get("recipe") if run and run.record_file.exists() else None
    if begun in ("quick", "footage"):
        return str(begun)
    is_large = data_set and max(_usual(_sizes(data_set))) > LARGEST_SMALL_FRAME
    return "footage" if is_large else "quick"


def _sizes(data_set: Path) -> list[Shape]:
    """Of each labelled frame."""
    with muted():
        return [s.size[::-1] for s in find_sequences(data_set) for mask in s.masks if mask]


def _usual(sizes: list[Shape]) -> Shape:
    return Counter(sizes).most_common(1)[0][0]


def _shape(recipe: Recipe, sizes: list[Shape]) -> Shape:
    """A unet keeps the usual frame's aspect ratio, with about `env.size` squared pixels at most."""
    size, models = recipe.env.size, recipe.segmenter.trained
    if any(model.architecture != "unet" for model in models):
        return size, size
    height, width = _usual(sizes)
    scale = min(1, size / (height * width) ** 0.5)
    return in_steps(height, width, scale)


def _label_digest(data_set: Path | None, clips: list[Clip]) -> str | None:
    """Of the mask files and their split, or of the clips' parts. None if the data set is gone."""
    digest = hashlib.sha256()
    for clip in clips if data_set is None else ():
        digest.update(np.asarray(clip.parts, np.uint8).tobytes())
    if data_set and not is_davis(data_set):
        return None
    with muted():
        for sequence in find_sequences(data_set) if data_set else ():
            for mask in filter(None, sequence.masks):
                digest.update(os.fsencode(f"{sequence.name} {sequence.split} {mask.name}"))
                digest.update(mask.read_bytes())
    return digest.hexdigest()[:16]
