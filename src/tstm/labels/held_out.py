"""Score a segmenter on held-out footage, at the footage's own size."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from tstm.core.types import Clip, Segmenter, mask_iou
from tstm.media.masking import Masker


def score(segmenter: Segmenter, windows: Iterable[Clip], by_object: bool) -> dict[str, Any]:
    """The mean IoU on each window's last frame, of the mask and, if asked, of each part.

    Each is scored on the frames in which it is labelled or found; with none, the IoU is None.
    """
    masker, whole, each, shares = Masker(segmenter), [], defaultdict(list), []
    for clip in windows:
        assert clip.masks is not None
        *_, (_, found) = masker.follow(clip.frames)
        known = np.ones_like(found, bool) if clip.void is None else ~clip.void[-1]
        ours, theirs = found * known, clip.masks[-1] & known
        if ours.any() or theirs.any():
            whole.append(mask_iou(ours > 0, theirs))
        if by_object and clip.parts is not None:
            labelled = clip.parts[-1] * known
            for number in np.union1d(ours[ours > 0], labelled[labelled > 0]).tolist():
                each[number].append(mask_iou(ours == number, labelled == number))
        shares.append((found > 0).mean())
    objects = {str(number): float(np.mean(ious)) for number, ious in sorted(each.items())}
    iou = float(np.mean(whole)) if whole else None
    return {
        "coverage": float(np.mean(shares)),
        "iou": iou,
        "objects": objects,
        "frames": len(whole),
    }
