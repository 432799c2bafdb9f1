"""A picture of held-out footage, with its labels and what a segmenter finds in it."""

from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from tstm.core.types import Clip, Frames, Parts, Segmenter
from tstm.media.masking import Masker
from tstm.media.masks import PALETTE

_SIDE = 400


def comparison(segmenter: Segmenter, windows: Iterable[Clip], by_object: bool) -> Frames:
    """A column for each window's last frame: as it is, with its label, and with what is found."""
    masker, columns, cell = Masker(segmenter), [], None
    for clip in windows:
        assert clip.masks is not None
        *_, (frame, found) = masker.follow(clip.frames)
        label = clip.parts[-1] if by_object and clip.parts is not None else clip.masks[-1]
        rows = {
            "frame": frame,
            "label": _tinted(frame, label.astype(np.uint8)),
            "found": _tinted(frame, found),
        }
        cell = cell or ImageOps.contain(Image.fromarray(frame), (_SIDE, _SIDE)).size
        columns.append(np.vstack([_panel(row, name, cell) for name, row in rows.items()]))
    return np.hstack(columns)


def _tinted(frame: Frames, parts: Parts) -> Frames:
    return frame // 2 + PALETTE[parts] // 2 * (parts > 0)[..., None]


def _panel(picture: Frames, caption: str, size: tuple[int, int]) -> Frames:
    panel = ImageOps.pad(Image.fromarray(picture), size)
    font = ImageFont.load_default(15)
    ImageDraw.Draw(panel).text((4, 2), caption, "white", font, stroke_width=2, stroke_fill="black")
    return np.array(ImageOps.expand(panel, 1, "grey"))
