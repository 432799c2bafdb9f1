"""Label a clip, or mend its labels."""

import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.locks import locked
from tstm.core.resources import count_threads
from tstm.media.images import write_image
from tstm.media.masks import read_parts
from tstm.tools.label import pictures, window
from tstm.tools.label.clip import Survey
from tstm.tools.label.dataset import GRID, ClipRecord, DataSet
from tstm.tools.label.jumps import jumps
from tstm.tools.label.prompts import Prompt, check_inside, make_prompts, merged, without, written

Spots = Sequence[Sequence[float]]


def label(
    source: str | Path,
    out: str | Path,
    prompts: Spots = (),
    *,
    frame: int | None = None,
    object: int | None = None,
    exclude: Spots = (),
    drop: bool = False,
    count: int | None = None,
    model: str | Path | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> dict[str, Any]:
    """Add a video or a folder of frames to the mask data set `out`, labelled by SAM 2.

    Each prompt is a point (x, y) or a box (x0, y0, x1, y1) on `frame`. They are the objects 1, 2
    and so on, or all of them are the given `object`. They join the clip's earlier prompts.
    With `drop`, the earlier prompt of `object` on `frame` is removed.
    """
    source, out, threads = Path(source).expanduser(), Path(out).expanduser(), count_threads(threads)
    given, model = make_prompts(prompts, exclude, frame or 0, object), _model_name(model)
    if drop and given:
        raise UserError("--drop only removes a prompt. Give the new one in another command.")
    if count is not None and count < 2:
        raise UserError(f"--count cannot be {count}. Training needs at least two labelled frames.")
    if out.resolve().is_relative_to(source.resolve()):
        raise UserError(f"{out} is the input, or inside it. Choose another --out.")
    data, clip = DataSet(out), Survey(source)
    name, record = data.entry(clip)
    if frame is not None and frame not in clip.numbers:
        last = clip.numbers[-1]
        raise UserError(f"{source} has no frame {frame}. Give --frame a number from 0 to {last}.")
    if drop:
        record.prompts = without(record.prompts, frame, object)
    elif not given and (frame is not None or object is not None or not record.prompts):
        frame = clip.numbers[0] if frame is None else frame
        given = make_prompts(_ask(clip, frame, object, out / f"{GRID}{name}"), (), frame, object)
    elif frame is None:  # a folder's first file may be unreadable
        given = make_prompts(prompts, exclude, clip.numbers[0], object)
    check_inside(given, clip.width, clip.height, source)
    merged(record.prompts, given)
    if object is None:
        _refuse_ambiguity(given, record, data)

    out.mkdir(parents=True, exist_ok=True)
    with locked(out / ".lock", f"Another process is labelling into {out}. Wait for it to end."):
        data = DataSet(out)
        name, record = data.entry(clip)
        kept = without(record.prompts, frame, object) if drop else record.prompts
        record.prompts = merged(kept, given)
        record.model, record.count = model or record.model, count or record.count
        return _label(data, name, record, clip, device, threads)


def _model_name(model: str | Path | None) -> str | None:
    if model is None:
        return None
    if (folder := Path(model).expanduser()).is_dir():
        return str(folder.resolve())
    if isinstance(model, Path) or folder.exists() or model.startswith(("/", ".", "~")):
        raise UserError(
            f"The model {model} is no folder. Give --model a folder with SAM 2's config.json and "
            "model.safetensors, or a name on the Hugging Face hub."
        )
    return model


def _ask(clip: Survey, number: int, object: int | None, stem: Path) -> Spots:
    ((_, frame),) = clip.read([number])
    spots = window.ask(frame, f"{clip.path.name}, frame {number}", object)
    if spots is None:
        write_image(path := stem.with_name(f"{stem.name}-{number}.png"), pictures.with_grid(frame))
        zoom = pictures.grid_zoom(frame)
        enlarged = f", enlarged {zoom} times, so go by the grid's numbers" if zoom > 1 else ""
        raise UserError(
            f"There is no prompt, and no window can be opened. {path} shows frame {number} with a "
            f"pixel grid{enlarged}. Repeat the command with --box X0,Y0,X1,Y1 or --point X,Y for "
            "each object."
        )
    if not spots:
        raise UserError("Nothing was marked. Mark each object in the window, then press Enter.")
    flags = (f"--{'box' if len(spot) == 4 else 'point'} {written(spot)}" for spot in spots)
    log.info("You marked: %s", " ".join(flags))
    return spots


def _refuse_ambiguity(given: list[Prompt], record: ClipRecord, data: DataSet) -> None:
    """A lone prompt that is meant for the second object must not mend the first."""
    known = max(data.objects, default=0)
    if len(given) < known and any(prompt not in record.prompts for prompt in given):
        raise UserError(
            f"{data.path} has {known} objects, and this command marks {len(given)}. Mark all of "
            "them in their order, or one with --object N."
        )


def _label(
    data: DataSet, name: str, record: ClipRecord, clip: Survey, device: str, threads: int
) -> dict[str, Any]:
    from tstm.tensors.device import cpu_threads, keep_freed_memory, pick_device  # these load torch
    from tstm.tools.label.sam import Sam
    from tstm.tools.label.track import NotFound, Tracks

    frames = sorted({*clip.worth_labelling(record.count), *(p.frame for p in record.prompts)})
    tracks = Tracks(record.prompts, frames, record.model, data.work(clip))
    sam = cache(lambda: Sam(record.model, pick_device(device, large_networks=True)))
    if not tracks.is_done:
        sam()
    before, data.clips[name] = data.clips.get(name), record
    data.save()
    keep_freed_memory()
    # On disk, since a clip may be followed backward, and its frames may not fit in memory.
    with tempfile.TemporaryFile(dir=data.path) as scratch, cpu_threads(threads):
        held = np.memmap(scratch, np.uint8, "w+", shape=(len(frames), clip.height, clip.width, 3))
        for number, frame in clip.read(frames):
            held[frames.index(number)] = frame
        try:
            tracks.follow(sam, lambda number: np.array(held[frames.index(number)]), name)
        except NotFound:
            del data.clips[name]
            data.clips.update({name: before} if before else {})
            data.save()
            raise
        shares, panels = {p.object: dict[int, float]() for p in record.prompts}, {}
        for number, frame in zip(frames, held, strict=True):
            data.put(name, number, frame, tracks.parts(number, clip.height, clip.width))
            if (file := data.mask_file(name, number)).exists():
                parts = read_parts(file)[0]
                panels[number] = pictures.panel(frame, parts, f"frame {number}")
                for n, by_frame in shares.items():
                    by_frame[number] = float((parts == n).mean())
    data.keep_only(clip, name, frames, tracks.files)
    data.save()
    if not panels:
        raise UserError(f"Every mask of {name} was deleted from {data.path}. Choose another --out.")
    write_image(sheet := data.path / f"sheet-{name}.png", pictures.sheet(panels))
    summary = {"out": str(data.path), "sequence": name, "sheet": str(sheet)}
    found = {n: sum(map(bool, by_frame.values())) for n, by_frame in shares.items()}
    checks = {"prompts": [p.model_dump() for p in record.prompts], "jumps": jumps(shares)}
    return summary | {"frames": list(panels), "found": found} | checks
