"""Lay frames and masks out for people to look at."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tstm.core.types import Frames, Masks

PANEL = 168
CAPTION = 20


def captioned(panels: dict[str, Frames]) -> Frames:
    """RGB pictures side by side at one size, each under its name."""
    sheet = Image.new("RGB", (len(panels) * (PANEL + 2) - 2, PANEL + CAPTION), "white")
    pen = ImageDraw.Draw(sheet)
    for i, (name, picture) in enumerate(panels.items()):
        left = i * (PANEL + 2)
        large = Image.fromarray(picture).resize((PANEL, PANEL), Image.Resampling.NEAREST)
        sheet.paste(large, (left, CAPTION))
        centre = (left + PANEL / 2, CAPTION / 2)
        pen.text(centre, name, fill="black", anchor="mm", font=ImageFont.load_default(13))
    return np.array(sheet)


def contact_sheet(frames: Frames, masks: Masks | None, count: int = 6) -> Frames:
    """Evenly spaced frames [T, H, W, 3] in a row, over their masks and their cut-outs."""
    chosen = np.linspace(0, len(frames) - 1, min(count, len(frames))).astype(int)
    rows = [frames[chosen]]
    if masks is not None:
        kept = masks[chosen, ..., None]
        rows += [np.full_like(rows[0], 255) * kept, rows[0] * kept]
    framed = np.pad(rows, ((0, 0), (0, 0), (1, 1), (1, 1), (0, 0)), constant_values=128)
    return np.vstack([np.hstack(list(row)) for row in framed]).repeat(2, 0).repeat(2, 1)
