"""Finds the image in a user's observations, and turns it into square uint8 RGB frames."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from tstm.core.errors import UserError
from tstm.core.masks import part_numbers
from tstm.core.names import choose
from tstm.core.types import Frames, Parts
from tstm.envs.base import WHOLE, EnvSettings
from tstm.media.resize import resize, resize_parts

KeyPath = tuple[str | int, ...]
"""The keys that lead from an observation to its image; empty if it is the image."""
_CHANNELS = (1, 3, 4)  # grey, colour, colour with alpha
_LEAST_CONTRAST = 0.01


def images_in(space: gym.Space) -> dict[str, tuple[KeyPath, gym.spaces.Box]]:
    return {
        entry_name(path): (path, box)
        for path, box in leaves(space)
        if isinstance(box, gym.spaces.Box) and sum(side >= 8 for side in box.shape) >= 2
    }


def find_image(
    space: gym.Space, key: str | None, setting: str = "image_key"
) -> tuple[KeyPath, gym.spaces.Box] | None:
    """Where in the observations the image is and its space, or None if they hold no image."""
    images = images_in(space)
    if key is not None:
        if not images or "" in images:
            raise UserError(
                f"{setting} is '{key}', but the observation is no Dict with images: {space}. "
                f"Leave {setting} out."
            )
        return images[choose(key, images, "image")]
    if len(images) > 1:
        found = ", ".join(f"'{name}' {box.dtype} {box.shape}" for name, (_, box) in images.items())
        raise UserError(
            f"The observation holds several images: {found}. Name those that the policy should "
            f"see, as in --env.cameras {','.join(images)}."
        )
    return next(iter(images.values()), None)


def leaves(space: gym.Space, path: KeyPath = ()) -> Iterator[tuple[KeyPath, gym.Space]]:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        for key, entry in space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space):
            yield from leaves(entry, (*path, key))
    else:
        yield path, space


def entry_name(path: KeyPath) -> str:
    return ".".join(map(str, path))


def cropped(picture: NDArray[Any], crop: tuple[float, ...]) -> NDArray[Any]:
    """An upright picture [H, W, ...], cut to at least one pixel."""
    (height, width), (left, top, right, bottom) = picture.shape[:2], crop
    row, column = min(round(top * height), height - 1), min(round(left * width), width - 1)
    rows = slice(row, max(round(bottom * height), row + 1))
    return picture[rows, column : max(round(right * width), column + 1)]


class ImageFormat:
    """Layout and range, settled once from the declared space and never guessed from pixels."""

    def __init__(
        self, space: gym.spaces.Box, settings: EnvSettings, crop: tuple[float, ...] = WHOLE
    ) -> None:
        self._settings, self._shape, self._crop = settings, space.shape, crop
        self._channels_first = _channels_first(space, settings.layout)
        self.sides = space.shape[1:] if self._channels_first else space.shape[:2]
        self._low, self._high = _value_range(space)

    def check_contrast(self, image: NDArray[Any]) -> None:
        """Refuse a picture that takes up so little of the declared range that it would vanish."""
        colours = self._channels_last(image)[..., :3].astype(np.float64)
        spread, span = np.ptp(colours, axis=(0, 1)).max(), self._high - self._low
        if spread > 0 and np.ptp(colours) < _LEAST_CONTRAST * span:
            raise self._misfit(colours, "so the frames would be flat")

    def frame(self, image: NDArray[Any]) -> Frames:
        """A new array, so the environment is free to reuse its own."""
        pixels = self._cut(self._channels_last(image))
        if pixels.dtype != np.uint8 or (self._low, self._high) != (0, 255):
            levels = (pixels.astype(np.float32) - self._low) * (255 / (self._high - self._low))
            outside = np.abs(levels[..., :3] - 127.5) / 255 - 0.5  # in ranges; noise may overshoot
            if not outside.max() <= 1 or (outside > 0.1).mean() > 0.1:
                raise self._misfit(pixels, "so the frames would lose their colours")
            pixels = np.nan_to_num(levels).round().clip(0, 255).astype(np.uint8)
        size = self._settings.size
        pixels = np.atleast_3d(resize(pixels, size, size))
        order = [2, 1, 0] if self._settings.channel_order == "bgr" else [0, 1, 2]
        return self._upright(pixels[..., order if pixels.shape[-1] > 1 else [0, 0, 0]])

    def parts(self, mask: Any, numbered: bool = False) -> Parts:
        values = np.squeeze(np.asarray(mask))
        if values.shape != self.sides or values.dtype.kind not in "buif":
            raise UserError(
                f'info["mask"] is {values.dtype} of shape {np.shape(mask)}, but it must be '
                f"one number for each pixel of the frame: shape {self.sides}."
            )
        size = self._settings.size
        numbers = self._cut(values if numbered else part_numbers(values))
        return self._upright(resize_parts(numbers, size, size))

    def _cut(self, picture: NDArray[Any]) -> NDArray[Any]:
        rows = slice(None, None, -1 if self._settings.flip else 1)
        return cropped(picture[rows], self._crop)[rows]

    def _channels_last(self, image: NDArray[Any]) -> NDArray[Any]:
        if image.shape != self._shape or image.dtype.kind not in "buif":
            raise UserError(
                f"The environment gave a {image.dtype} image of shape {image.shape} in place of "
                f"{self._shape}. Make its images match its declared space at every step."
            )
        return np.moveaxis(image, 0, -1) if self._channels_first else np.atleast_3d(image)

    def _misfit(self, pixels: NDArray[Any], consequence: str) -> UserError:
        if not np.isfinite(pixels).all():
            return UserError(
                "The environment gave an image with NaN or infinite pixels. Keep them in the range "
                "of its observation space."
            )
        return UserError(
            f"The environment gave pixels from {pixels.min():.3g} to {pixels.max():.3g}, and its "
            f"range is declared as {self._low:g} to {self._high:g}, {consequence}. Give its "
            "observation space the true bounds and type, or scale its images to them."
        )

    def _upright(self, picture: NDArray[Any]) -> NDArray[Any]:
        return (picture[::-1] if self._settings.flip else picture).copy()


def _channels_first(space: gym.spaces.Box, layout: str) -> bool:
    if len(space.shape) == 2:
        return False
    fits = {"hwc": space.shape[-1] in _CHANNELS, "chw": space.shape[0] in _CHANNELS}
    found = f"The environment's images are {space.dtype} of shape {space.shape}"
    if len(space.shape) != 3 or not any(fits.values()):
        raise UserError(
            f"{found}, but a frame is [H, W], [H, W, C] or [C, H, W] with 1, 3 or 4 channels. "
            "If frames are stacked, remove the stacking: tstm builds its own windows."
        )
    if layout != "auto" and not fits[layout]:
        raise UserError(f"{found}, which does not fit the layout '{layout}'. Leave layout out.")
    first = fits["chw"] and layout != "hwc"
    if first and layout == "auto" and space.shape[0] == 4:
        raise UserError(
            f"{found}: four stacked grey frames, or RGBA? Remove the stacking, since tstm "
            "builds its own windows, or set layout to chw for RGBA."
        )
    return first


def _value_range(space: gym.spaces.Box) -> tuple[float, float]:
    """The values that stand for black and white."""
    low, high = float(space.low.min()), float(space.high.max())
    if space.dtype == np.uint8 and high > 1:
        return 0, 255
    if not 0 < high - low < 2**16:
        raise UserError(
            f"The environment's images are {space.dtype} of shape {space.shape} with bounds "
            f"{low:g} to {high:g}, so black and white are unknown. Declare the true range in "
            "its observation space, such as 0 to 1 or 0 to 255."
        )
    return low, high
