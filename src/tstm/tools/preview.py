"""A picture of what the agent will see, with its labels, before any training."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.types import Clip, Frames, Parts
from tstm.envs.base import NO_MASKS, EnvSettings
from tstm.envs.tasks import find_task
from tstm.labels.source import Recorder
from tstm.labels.trial import refuse_unusable
from tstm.media.folders import IMAGE_SUFFIXES
from tstm.media.images import read_image, write_image
from tstm.media.masks import PALETTE
from tstm.recipes.task_defaults import resolve_for
from tstm.report.pictures import captioned

_COLUMNS = 5
_MOST_EPISODES, _MOST_STEPS = 12, 30
_HEADING = 30
_TITLE = "What the agent will see"


def preview(
    task: str | Callable[[], gym.Env],
    out: str | Path = "preview.png",
    *,
    recipe: str | Path = "quick",
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Save training frames under random actions, with the masks that the segmenter will learn.

    Without `overwrite`, only an earlier preview is replaced.
    """
    path, found = Path(out).expanduser(), find_task(task)
    if path.suffix.lower() not in IMAGE_SUFFIXES or path.is_dir():
        raise UserError(f"Cannot write a picture to {path}. Give --out a name that ends in .png.")
    if path.exists() and not overwrite and not _is_preview(path):
        raise UserError(
            f"{path} exists and is no preview. Choose another --out, or pass --overwrite."
        )
    chosen = resolve_for(found, recipe, {**(settings or {}), **({"seed": seed} if seed else {})})
    labels, source = chosen.labels, chosen.labels.chosen
    env = found.make("train", chosen.env, training=True)
    clips = Recorder(found.name, lambda: env, chosen.seed, 1, labels.hold).record(
        "preview",
        min(labels.episodes, _MOST_EPISODES if source.of_the_task and not source.true_masks else 2),
        min(labels.episode_steps or _MOST_STEPS, _MOST_STEPS),
        true_masks=source.true_masks,
    )
    if source.true_masks and not env.has_masks and chosen.needs.segmenter:
        raise UserError(NO_MASKS)
    frames, parts = _joined(clips := source.label_cameras(clips, env.cameras))
    bands = []
    for camera, name in enumerate(chosen.env.cameras or [""]):
        bands += _bands(*_joined(clips[camera :: env.cameras]), labels.source, name)
    if found.own:
        bands += _alternatives(frames[0], chosen.env)
    write_image(path, np.vstack(bands))
    coverage = None if parts is None else float((parts > 0).mean())
    try:
        if parts is not None:
            refuse_unusable(clips, found.name, 'Check info["mask"], or try other --labels.')
    except UserError as error:  # the picture shows why
        log.warning("%s", error)
    return {
        "out": str(path),
        "task": found.name,
        "size": env.size,
        "cameras": list(chosen.env.cameras),
        "state_size": env.state_size,
        "action_low": env.action_low.tolist(),
        "action_high": env.action_high.tolist(),
        "action_repeat": env.action_repeat,
        "episode_steps": env.episode_steps,
        "labels": labels.source,
        "coverage": coverage,
        "parts": [] if parts is None else np.unique(parts[parts > 0]).tolist(),
    }


def _is_preview(path: Path) -> bool:
    """Every preview starts with the same words, in any format."""
    with suppress(UserError):
        title = _heading(_TITLE, 160).astype(int)
        corner = read_image(path)[:_HEADING, :160]
        return corner.shape == title.shape and np.abs(corner - title).mean() < 8
    return False


def _joined(clips: list[Clip]) -> tuple[Frames, Parts | None]:
    parts = [
        clip.masks.astype(np.uint8) if clip.parts is None else clip.parts
        for clip in clips
        if clip.masks is not None
    ]
    return np.concatenate([c.frames for c in clips]), np.concatenate(parts) if parts else None


def _bands(frames: Frames, parts: Parts | None, source: str, camera: str) -> list[Frames]:
    shown = np.linspace(0, len(frames) - 1, _COLUMNS).astype(int)
    rows = {"frame": frames[shown]}
    if parts is not None:
        kept = parts[shown, ..., None] > 0
        colours = PALETTE[parts[shown]] if len(np.unique(parts)) > 2 else np.full(3, 255, np.uint8)
        rows |= {"mask": colours * kept, "kept": frames[shown] * kept}
    bands = [
        captioned({f"{name} {i + 1}": picture for i, picture in enumerate(row)})
        for name, row in rows.items()
    ]
    title = _TITLE + ("" if parts is None else f", with masks from {source}")
    title += f", through the camera {camera}" if camera else ""
    return [_heading(title, bands[0].shape[1]), *bands]


def _alternatives(frame: Frames, env: EnvSettings) -> list[Frames]:
    """One frame under each declaration, named by the flag that gives it."""
    flip = "--env.flip false" if env.flip else "--env.flip"
    order = f"--env.channel-order {'rgb' if env.channel_order == 'bgr' else 'bgr'}"
    panels = {"as now": frame, flip: frame[::-1], order: frame[..., ::-1]}
    band = captioned(panels | {"both": frame[::-1, :, ::-1]})
    width = (band.shape[1] + 2) * _COLUMNS // 4 - 2
    band = np.pad(band, ((0, 0), (0, width - band.shape[1]), (0, 0)), constant_values=255)
    return [
        _heading(
            "Upright, and in its true colours? If not, add the flag of the one that is.", width
        ),
        band,
    ]


def _heading(text: str, width: int) -> Frames:
    strip = Image.new("RGB", (width, _HEADING), "white")
    font = ImageFont.load_default(16)
    ImageDraw.Draw(strip).text((4, _HEADING - 6), text, fill="black", anchor="ls", font=font)
    return np.array(strip)
