"""Carry prompts through a clip's chosen frames.

Each sighting is a file, named by a digest of all that led to it. So a repeated command finds its
work done, and a new prompt costs only the frames that it changes.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import safetensors.torch

from tstm.core.console import progress
from tstm.core.errors import UserError
from tstm.core.files import damaged, write_bytes
from tstm.core.types import Frames, Parts
from tstm.tools.label.prompts import Prompt, written
from tstm.tools.label.sam import Question, Sam, Sighting

RECENT = 2
"""Sightings remembered beside the prompted one. SAM 2's usual six take twice as long."""


@dataclass(frozen=True)
class _Step:
    frame: int
    prompt: Prompt | None
    file: Path
    before: "_Step | None"

    def found(self) -> Sighting:
        try:
            return Sighting(**safetensors.torch.load(self.file.read_bytes()))
        except (safetensors.SafetensorError, TypeError) as error:
            raise damaged(self.file, error, "Delete it, and repeat the command.") from error

    def is_empty(self) -> bool:
        return not (self.found().logits > 0).any()

    def question(self) -> Question:
        """Memory reaches back to the last prompt, and skips frames without the object."""
        step, age, recent = self.before, 1, list[Sighting]()
        if step is None:
            return Question(self.prompt)
        while step.prompt is None and step.before:
            if len(recent) < RECENT and not step.is_empty():
                recent.insert(0, step.found())
            step, age = step.before, age + 1
        return Question(self.prompt, step.found(), age, recent)


class Tracks:
    """An object is followed both ways from its first prompt. A later prompt holds from its frame
    on: one with a box starts afresh, and points correct what was followed so far."""

    def __init__(
        self, prompts: Sequence[Prompt], frames: list[int], model: str, folder: Path
    ) -> None:
        self._frames, self._model, self._folder = frames, model, folder
        self._steps: dict[int, dict[int, _Step]] = {}
        for number in sorted({prompt.object for prompt in prompts}):
            own = {prompt.frame: prompt for prompt in prompts if prompt.object == number}
            start, steps = frames.index(min(own)), dict[int, _Step]()
            for way in (frames[start:], frames[start::-1]):
                step = None
                for frame in way:
                    step = steps[frame] = self._step(frame, own.get(frame), step)
            self._steps[number] = steps

    def _step(self, frame: int, prompt: Prompt | None, before: _Step | None) -> _Step:
        before = None if prompt and prompt.box else before
        said = prompt and (prompt.box, prompt.points, prompt.outside)
        digest = hashlib.sha256(
            repr((self._model, frame, said, before and before.file.name)).encode()
        )
        return _Step(frame, prompt, self._folder / f"{digest.hexdigest()[:20]}.safetensors", before)

    @property
    def files(self) -> set[Path]:
        return {step.file for steps in self._steps.values() for step in steps.values()}

    @property
    def is_done(self) -> bool:
        return all(file.exists() for file in self.files)

    def follow(self, sam: Callable[[], Sam], read: Callable[[int], Frames], clip: str) -> None:
        """Refuses an object that is not found where it is prompted, or nowhere else."""
        total, done = len(self.files), sum(file.exists() for file in self.files)
        with progress(f"labelling {clip}", total, "masks", done) as bar:
            for frame, steps in self._order():
                if missing := [step for step in steps.values() if not step.file.exists()]:
                    answers = sam().look(read(frame), [step.question() for step in missing])
                    for step, answer in zip(missing, answers, strict=True):
                        write_bytes(step.file, safetensors.torch.save(answer._asdict()))
                        bar.update()
                for number, step in steps.items():
                    if step.before is None and step.is_empty():
                        raise self._not_found(number, step, f"in {clip}")
        for number, steps in self._steps.items():
            unprompted = [step for step in steps.values() if step.prompt is None]
            if unprompted and all(step.is_empty() for step in unprompted):
                first = next(step for step in steps.values() if step.prompt)
                raise self._not_found(number, first, f"in any other frame of {clip}")

    def _order(self) -> Iterator[tuple[int, dict[int, _Step]]]:
        """Forward, then backward for the objects that were first prompted later."""
        starts = {number: next(iter(steps)) for number, steps in self._steps.items()}
        for forward, frames in ((True, self._frames), (False, self._frames[::-1])):
            for frame in frames:
                due = [number for number, start in starts.items() if (frame >= start) == forward]
                yield frame, {number: self._steps[number][frame] for number in due}

    def _not_found(self, number: int, step: _Step, where: str) -> "NotFound":
        assert step.prompt is not None
        spot = written(step.prompt.box or step.prompt.points[0])
        return NotFound(
            f"Object {number}, at {spot} on frame {step.frame}, is not found {where}. Give a tight "
            "--box around it, on a --frame that shows it well."
        )

    def parts(self, frame: int, height: int, width: int) -> Parts:
        """Where objects overlap, the surer one has the pixel."""
        parts, surest = np.zeros((height, width), np.uint8), np.zeros((height, width), np.float32)
        for number, steps in self._steps.items():
            logits = cv2.resize(steps[frame].found().logits.float().numpy(), (width, height))
            parts[logits > surest] = number
            np.maximum(surest, logits, out=surest)
        return parts


class NotFound(UserError):
    """The prompts are at fault, so they are not kept."""
