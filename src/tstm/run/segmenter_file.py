"""Load a segmenter from wherever one is kept. Only a run's folder needs torch."""

from pathlib import Path

from tstm.core.types import Frames, Masks, Segmenter
from tstm.deploy.about import holds_segmenter
from tstm.deploy.policy import is_exported
from tstm.deploy.segmenter import ExportedSegmenter
from tstm.deploy.session import open_session
from tstm.media.masking import Masker


class _OfAnySize(ExportedSegmenter):
    def segment(self, windows: Frames) -> Masks:
        return Masker(self).find(windows) > 0


def load_segmenter(run: str | Path) -> Segmenter:
    """The student that a run's policy or an exported file acts with, or else the run's newest.

    Its `segment` maps upright RGB windows, uint8 [B, k, H, W, 3], to the newest frame's mask.
    """
    path = Path(run).expanduser()
    if is_exported(path) and holds_segmenter(open_session(path)[1]):
        return _OfAnySize(path)
    from tstm.run import policy_file

    return policy_file.load_segmenter(path)
