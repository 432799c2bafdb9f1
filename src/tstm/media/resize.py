"""Scale pictures and masks by area."""

import cv2
import numpy as np

from tstm.core.types import Frames, Masks, Parts


def resize(picture: Frames, height: int, width: int) -> Frames:
    """The whole picture, uncropped. A pixel is the mean of its area, so thin parts stay."""
    turned = picture.swapaxes(0, 1)
    if turned.flags.c_contiguous and not picture.flags.c_contiguous:  # spares a slow copy
        return resize(turned, width, height).swapaxes(0, 1)
    picture = np.ascontiguousarray(picture)
    # In one step, OpenCV would not average the side that shrinks if the other one grows.
    shrunk = min(width, picture.shape[1]), min(height, picture.shape[0])
    for size in dict.fromkeys([shrunk, (width, height)]):
        picture = np.asarray(cv2.resize(picture, size, interpolation=cv2.INTER_AREA))
    return picture


def shrink_quickly(picture: Frames, height: int, width: int) -> Frames:
    """Close to `resize`, and several times faster: OpenCV has fast code only for halving."""
    picture = np.ascontiguousarray(picture)
    while picture.shape[0] >= 2 * height and picture.shape[1] >= 2 * width:
        half = picture.shape[1] // 2, picture.shape[0] // 2
        picture = np.asarray(cv2.resize(picture, half, interpolation=cv2.INTER_LINEAR))
    if picture.shape[0] > 2 * height or picture.shape[1] > 2 * width:
        return resize(picture, height, width)
    return np.asarray(cv2.resize(picture, (width, height)))


def resize_mask(mask: Masks, height: int, width: int) -> Masks:
    return resize(np.ascontiguousarray(mask, np.uint8) * np.uint8(255), height, width) > 127


def resize_parts(parts: Parts, height: int, width: int) -> Parts:
    """`resize_mask`, with each of its pixels given to the part that covers most of it."""
    if parts.shape == (height, width):
        return parts
    if not (numbers := np.unique(parts[parts > 0])).size:
        return np.zeros((height, width), np.uint8)
    shares = [resize((parts == number) * np.uint8(255), height, width) for number in numbers]
    return numbers[np.argmax(shares, axis=0)] * resize_mask(parts > 0, height, width)
