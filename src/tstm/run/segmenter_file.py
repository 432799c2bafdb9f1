"""Load a segmenter from wherever one is kept. Only a run's folder needs torch."""

import difflib
from pathlib import Path

from tstm.core.errors import UserError
from tstm.core.runs import RunFolder
from tstm.core.types import Frames, Masks, Segmenter
from tstm.deploy.about import holds_segmenter
from tstm.deploy.policy import is_exported
from tstm.deploy.segmenter import ExportedSegmenter
from tstm.deploy.session import open_session
from tstm.media.masking import Masker


class _OfAnySize(ExportedSegmenter):
    def segment(self, windows: Frames) -> Masks:
        return Masker(self).find(windows) > 0


def is_run_or_export(path: Path) -> bool:
    return path.is_file() if is_exported(path) else RunFolder(path).record_file.is_file()


def load_segmenter(run: str | Path) -> Segmenter:
    """The student that a run's policy or an exported file acts with, or else the run's newest.

    Its `segment` maps upright RGB windows, uint8 [B, k, H, W, 3], to the newest frame's mask.
    """
    path = Path(run).expanduser()
    if not is_run_or_export(path):
        raise _neither(path)
    if not is_exported(path):
        _refuse_unfinished(RunFolder(path))
    elif holds_segmenter((opened := open_session(path))[1]):
        return _OfAnySize(path, opened)
    from tstm.run import policy_file

    return policy_file.load_segmenter(path)


def _neither(path: Path) -> UserError:
    found = "is no run and no .onnx file" if path.exists() else "does not exist"
    near = [*path.parent.glob("*.onnx"), *(f.parent for f in path.parent.glob("*/run.json"))]
    by_name = {other.name: other for other in near}
    nearest = difflib.get_close_matches(path.name, by_name, n=1, cutoff=0.5)
    example = f", such as {by_name[nearest[0]]}" if nearest else ""
    return UserError(
        f"{path} {found}. Name a run of `tstm segmenter` or `tstm train`, or a file that "
        f"`tstm export` wrote{example}."
    )


def _refuse_unfinished(run: RunFolder) -> None:
    if run.record().get("kind") == "segmenter" and run.stage_summary("student") is None:
        raise UserError(
            f"{run.path} has not finished, and has no segmenter yet. Repeat its `tstm segmenter` "
            "command, which resumes it."
        )
