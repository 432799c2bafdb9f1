"""Finding the sequences of a DAVIS-layout folder, and pairing frames with masks by name."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.text import read_text
from tstm.core.types import Clip
from tstm.media.folders import IMAGE_SUFFIXES, VIDEO_SUFFIXES, find_names, is_clutter
from tstm.media.images import image_size

RECORD = "label.json"
"""What `tstm label` keeps in its data sets."""
_LAYOUT = "JPEGImages/SEQUENCE/00000.jpg and Annotations/SEQUENCE/00000.png"


@dataclass(frozen=True)
class MaskedSequence:
    name: str
    frames: list[Path]
    masks: list[Path | None]
    """None for a frame that has none."""
    size: tuple[int, int]
    """Width and height."""
    split: str | None
    """train, val or unlisted; None in a set without split lists."""


def is_davis(folder: Path) -> bool:
    return _root(folder) is not None


def find_sequences(folder: Path) -> list[MaskedSequence]:
    """Every sequence, checked from its files' headers. Warns of frames without a mask."""
    root = _root(folder)
    if root is None:
        raise _no_data_set(folder)
    frames, masks = (_by_sequence(root, part) for part in ("JPEGImages", "Annotations"))
    if not frames.keys() & masks.keys():
        raise UserError(
            f"No sequence in {root} has both frames and masks. Expected {_LAYOUT}, as `tstm label` "
            "writes them."
        )
    splits = _splits(root)
    if absent := sorted(splits.keys() - frames.keys()):
        log.warning("%s lists sequences that have no frames: %s.", root, _some(absent))
    unlisted = None if not splits else "unlisted" if "train" in splits.values() else "train"
    sequences = [
        _pair(name, paths, masks.get(name, []), splits.get(name, unlisted))
        for name, paths in frames.items()
    ]
    if not any(mask for sequence in sequences for mask in sequence.masks):
        raise UserError(f"No frame in {folder} has a mask of the same name. Rename the masks.")
    return sequences


def _no_data_set(path: Path) -> UserError:
    if path.is_file() and path.suffix.lower() in VIDEO_SUFFIXES:
        return UserError(
            f"{path} is a video, which has no masks. Label it first with `tstm label "
            f"{shlex.quote(str(path))} --out labels`, then name that folder."
        )
    if (path / RECORD).is_file():
        return UserError(
            f"{path} has no masks yet. Repeat its `tstm label` command, which resumes."
        )
    problem = "is not in DAVIS layout" if path.exists() else "does not exist"
    return UserError(
        f"{path} {problem}. A mask data set holds {_LAYOUT}. `tstm label` makes one from a video "
        "or a folder of frames, and a box or a point for each object."
    )


def _child(folder: Path, name: str) -> Path | None:
    """An entry of `folder`, in any letter case."""
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return next((entry for entry in entries if entry.name.lower() == name.lower()), None)


def _root(folder: Path) -> Path | None:
    """The official archive unpacks into a folder DAVIS, so that one's parent serves too."""
    for root in (folder, folder / "DAVIS"):
        if _child(root, "JPEGImages") and _child(root, "Annotations"):
            return root
    return None


def _by_sequence(root: Path, part: str) -> dict[str, list[Path]]:
    """Files by the folder that holds them. Of several resolutions, 480p is taken."""
    top = _child(root, part) or root / part
    top = _child(top, "480p") or top
    found: dict[str, list[Path]] = {}
    for name in find_names(top, IMAGE_SUFFIXES):
        path = top / name
        paths = found.setdefault(path.parent.name if "/" in name else ".", [])
        if paths and paths[0].parent != path.parent:
            raise UserError(
                f"{paths[0].parent} and {path.parent} are two sequences of one name. "
                "Keep one resolution, or rename one."
            )
        paths.append(path)
    return found


def _splits(root: Path) -> dict[str, str]:
    """Sequence to split. The 2017 lists hold names, the 2016 archive's hold pairs of paths."""
    sets = _child(root, "ImageSets")
    if sets is None or not sets.is_dir():
        return {}
    others = sorted(entry for entry in sets.iterdir() if not is_clutter(entry.name))
    for folder in (sets / "2017", sets / "480p", sets, *others):
        splits: dict[str, str] = {}
        for split in ("train", "val"):
            if listing := _child(folder, f"{split}.txt"):
                splits |= dict.fromkeys(_listed(listing), split)
        if splits:
            return splits
    return {}


def _listed(path: Path) -> list[str]:
    lines = [line.strip() for line in read_text(path, any_size=True).splitlines()]
    return [Path(line.split()[0]).parent.name if "/" in line else line for line in lines if line]


def _pair(name: str, frames: list[Path], masks: list[Path], split: str | None) -> MaskedSequence:
    by_stem = {path.stem: path for path in masks}
    paired = [by_stem.get(frame.stem) for frame in frames]
    size = image_size(frames[0])
    for frame, mask in zip(frames, paired, strict=True):
        for path, other in ((frame, frames[0]), (mask, frame)):
            if path and (found := image_size(path)) != size:
                raise UserError(
                    f"{path} is {found[0]}x{found[1]}, but the frame {other.name} is "
                    f"{size[0]}x{size[1]}. A sequence's frames and masks must have one size."
                )
    if bare := [frame.stem for frame in frames if frame.stem not in by_stem]:
        log.warning("Sequence %s has no mask for %s; left unlabelled.", name, _some(bare))
    return MaskedSequence(name, frames, paired, size, split)


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def is_footage(source: object) -> bool:
    """Whether `source` means labelled footage and not a task."""
    if isinstance(source, str):
        is_path = source.startswith((".", "/", "~")) or source.endswith("/")
        if is_path or Path(source).suffix.lower() in VIDEO_SUFFIXES:
            return True
        exists = bool(source) and Path(source).exists()
        return exists and (is_davis(Path(source)) or not _is_task(source))
    return isinstance(source, Path | Clip | Sequence)


def _is_task(name: str) -> bool:
    from tstm.envs.tasks import find_task

    try:
        find_task(name)
    except UserError:
        return False
    return True
