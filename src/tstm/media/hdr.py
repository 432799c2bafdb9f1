"""HDR and wide-gamut video (ITU-R BT.2100 and BT.2020) to ordinary 8-bit sRGB."""

from functools import cache
from typing import Any

import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc
from numpy.typing import NDArray

from tstm.core.types import Frames

_PQ, _HLG = ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67
_WHITE_NITS = 203  # of a sheet of paper, by BT.2408
_HLG_PEAK_NITS, _HLG_GAMMA = 1000, 1.2
_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]])
_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
_KNEE = 0.75
"""Light up to this share of white is kept as it is. All the rest is pressed in above it."""
_TOP = 2**16 - 1


def needs_mapping(transfer: int, primaries: int) -> bool:
    return transfer in (_PQ, _HLG) or primaries == ColorPrimaries.BT2020


def to_srgb(signal: NDArray[Any], transfer: int, primaries: int) -> Frames:
    """16-bit RGB [H, W, 3] as decoded. The curve is fixed, so a colour is alike in every frame."""
    light: NDArray[Any] = _to_light(transfer)[signal]
    if transfer == _HLG:  # from the scene's light to a display's
        gain = cv2.transform(light, _LUMINANCE) ** (_HLG_GAMMA - 1)
        light *= gain[..., None] * (_HLG_PEAK_NITS / _WHITE_NITS)
    if primaries != ColorPrimaries.BT709:
        light = cv2.transform(light, _TO_BT709)
    if transfer in (_PQ, _HLG):  # all channels by one factor, which keeps the hue
        peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), light[..., 2]).clip(_KNEE)
        excess = peak - _KNEE
        light *= ((_KNEE + excess / (1 + excess / (1 - _KNEE))) / peak)[..., None]
    return _from_light()[(light.clip(0, 1) * _TOP + 0.5).astype(np.uint16)]


@cache
def _to_light(transfer: int) -> NDArray[np.float32]:
    """Linear light for each 16-bit level. 1 is white, or for HLG the brightest."""
    level = np.linspace(0, 1, _TOP + 1)
    if transfer == _PQ:
        root = level ** (32 / 2523)
        ratio = (root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)
        light = ratio ** (8192 / 1305) * 10_000 / _WHITE_NITS
    elif transfer == _HLG:
        bright = (np.exp((level - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(level <= 0.5, level**2 / 3, bright)
    else:
        light = np.where(level <= 0.04045, level / 12.92, ((level + 0.055) / 1.055) ** 2.4)
    return light.astype(np.float32)


@cache
def _from_light() -> Frames:
    light = np.linspace(0, 1, _TOP + 1)
    level = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.rint(255 * level).astype(np.uint8)
