"""The folder that `tstm label` keeps: a mask data set, and a record of its prompts."""

import zlib
from pathlib import Path

from pydantic import BaseModel, ValidationError

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.files import check_format, damaged, read_json, write_json
from tstm.core.types import Frames, Parts
from tstm.labels.davis_layout import RECORD
from tstm.media.folders import is_clutter
from tstm.media.images import write_image
from tstm.media.masks import read_parts, write_parts
from tstm.tools.label.clip import Survey
from tstm.tools.label.prompts import Prompt

FORMAT = 1
MODEL = "facebook/sam2.1-hiera-tiny"
GRID = "grid-"


class ClipRecord(BaseModel):
    source: str
    fingerprint: str
    model: str = MODEL
    count: int | None = None
    prompts: list[Prompt] = []
    written: dict[int, int] = {}
    """A checksum of the mask that each frame was last given."""


class _Record(BaseModel):
    format: int = FORMAT
    labels: str = "model-labelled"
    clips: dict[str, ClipRecord] = {}


class DataSet:
    def __init__(self, path: Path) -> None:
        self.path, self._record = path, _Record()
        if (file := path / RECORD).exists():
            check_format(file, (content := read_json(file)).get("format"), FORMAT)
            try:
                self._record = _Record.model_validate(content)
            except ValidationError as error:
                raise damaged(file, error.errors()[0]["msg"].lower()) from error
            if any(Path(name).name != name or is_clutter(name) for name in self._record.clips):
                raise damaged(file, "a clip's name is no folder's name")
        elif path.exists() and not (path.is_dir() and all(map(_is_ours, path.iterdir()))):
            raise UserError(f"{path} holds what `tstm label` did not write. Choose another --out.")
        self.clips = self._record.clips

    @property
    def objects(self) -> set[int]:
        return {prompt.object for clip in self.clips.values() for prompt in clip.prompts}

    def entry(self, clip: Survey) -> tuple[str, ClipRecord]:
        """A clip is known by its content, so one that has moved keeps its name and prompts."""
        source = clip.path.resolve()
        for name, known in self.clips.items():
            if known.fingerprint == clip.fingerprint:
                return name, known.model_copy(update={"source": str(source)}, deep=True)
        name = stem = (source.name if source.is_dir() else source.stem).lstrip(".") or "clip"
        taken = {other.lower() for other in self.clips} | {"480p"}  # which DAVIS uses for a size
        for number in range(2, len(taken) + 2):
            name = f"{stem}-{number}" if name.lower() in taken else name
        return name, ClipRecord(source=str(source), fingerprint=clip.fingerprint)

    def save(self) -> None:
        write_json(self.path / RECORD, self._record.model_dump(mode="json"))

    def work(self, clip: Survey) -> Path:
        """By content: the name of a clip in which nothing was found is free for another."""
        return self.path / ".tracking" / clip.fingerprint

    def frame_file(self, name: str, frame: int) -> Path:
        return self.path / "JPEGImages" / name / f"{frame:05d}.jpg"

    def mask_file(self, name: str, frame: int) -> Path:
        return self.path / "Annotations" / name / f"{frame:05d}.png"

    def put(self, name: str, number: int, frame: Frames, parts: Parts) -> None:
        """A mask that the user has edited stays. A deleted one returns once the model's changes."""
        written, checksum = self.clips[name].written, _checksum(parts)
        if not (file := self.frame_file(name, number)).exists():
            write_image(file, frame, quality=95, subsampling=0)
        if written.get(number) == checksum:
            return
        file = self.mask_file(name, number)
        if _differs(file, written.get(number), checksum):
            log.warning("Your edit of %s stays. For the model's new mask, delete it.", file)
        else:
            write_parts(file, parts)
            written[number] = checksum
            self.save()  # or after an interruption the mask might pass for an edit

    def keep_only(self, clip: Survey, name: str, frames: list[int], work: set[Path]) -> None:
        """And the frames whose masks the user has edited."""
        written = self.clips[name].written
        for frame in written.keys() - set(frames):
            if not _differs(file := self.mask_file(name, frame), written[frame]):
                file.unlink(missing_ok=True)
                self.frame_file(name, frame).unlink(missing_ok=True)
                del written[frame]
        for file in set(self.work(clip).iterdir()) - work:
            file.unlink()


def _checksum(parts: Parts) -> int:
    return zlib.crc32(parts.tobytes())


def _differs(mask: Path, *checksums: int | None) -> bool:
    if not mask.exists():
        return False
    parts, void = read_parts(mask)
    return bool(void.any()) or _checksum(parts) not in checksums


def _is_ours(entry: Path) -> bool:
    return is_clutter(entry.name) or entry.name.startswith(GRID)
