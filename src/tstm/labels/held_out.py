"""Score a segmenter on held-out footage, at the footage's own size."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tstm.core.types import Clip, Frames, Masks, Segmenter, mask_iou
from tstm.media.masking import Masker
from tstm.media.resize import resize, resize_mask

_SHOWN = 128


def score(
    segmenter: Segmenter, windows: Iterable[Clip], numbers: Sequence[int]
) -> tuple[dict[str, Any], Frames, Masks]:
    """The mean IoU on each window's last frame, of the mask and of the parts with these numbers.

    Also gives small copies of those frames and of the masks found. A part is scored on the frames
    in which it is labelled or found.
    """
    masker, whole, each, shown = Masker(segmenter), [], defaultdict(list), []
    height, width = (round(_SHOWN * side / min(masker.shape)) for side in masker.shape)
    for clip in windows:
        assert clip.masks is not None
        *_, (frame, found) = masker.follow(clip.frames)
        known = np.ones_like(found, bool) if clip.void is None else ~clip.void[-1]
        whole.append(mask_iou((found > 0) & known, clip.masks[-1] & known))
        for number in numbers if clip.parts is not None and len(numbers) > 1 else ():
            assert clip.parts is not None
            ours, theirs = (found == number) & known, (clip.parts[-1] == number) & known
            if ours.any() or theirs.any():
                each[number].append(mask_iou(ours, theirs))
        shown.append((resize(frame, height, width), resize_mask(found > 0, height, width)))
    objects = {str(number): float(np.mean(ious)) for number, ious in sorted(each.items())}
    frames, masks = map(np.stack, zip(*shown, strict=True))
    return {"iou": float(np.mean(whole)), "objects": objects, "frames": len(whole)}, frames, masks
