"""Score a segmenter on held-out footage, at the footage's own size."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from tstm.core.types import Clip, Frames, Masks, Segmenter, mask_iou
from tstm.media.masking import Masker
from tstm.media.resize import resize, resize_mask

_SHOWN = 128


def score(
    segmenter: Segmenter, windows: Iterable[Clip], by_object: bool
) -> tuple[dict[str, Any], Frames, Masks]:
    """The mean IoU on each window's last frame, of the mask and, if asked, of each part.

    Each is scored on the frames in which it is labelled or found; with none, the IoU is None.
    Also gives small copies of the frames and of the masks found.
    """
    masker, whole, each, shown = Masker(segmenter), [], defaultdict(list), []
    height, width = (round(_SHOWN * side / min(masker.shape)) for side in masker.shape)
    for clip in windows:
        assert clip.masks is not None
        *_, (frame, found) = masker.follow(clip.frames)
        known = np.ones_like(found, bool) if clip.void is None else ~clip.void[-1]
        ours, theirs = found * known, clip.masks[-1] & known
        if ours.any() or theirs.any():
            whole.append(mask_iou(ours > 0, theirs))
        if by_object and clip.parts is not None:
            labelled = clip.parts[-1] * known
            for number in np.union1d(ours[ours > 0], labelled[labelled > 0]).tolist():
                each[number].append(mask_iou(ours == number, labelled == number))
        shown.append((resize(frame, height, width), resize_mask(found > 0, height, width)))
    objects = {str(number): float(np.mean(ious)) for number, ious in sorted(each.items())}
    iou = float(np.mean(whole)) if whole else None
    frames, masks = map(np.stack, zip(*shown, strict=True))
    return {"iou": iou, "objects": objects, "frames": len(whole)}, frames, masks
