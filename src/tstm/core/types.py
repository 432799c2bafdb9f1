"""The types that cross layers. All are plain numpy."""

from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from tstm.core.errors import UserError

Frames = NDArray[np.uint8]
"""RGB pictures, [..., H, W, 3]."""
Masks = NDArray[np.bool_]
"""True on the agent, [..., H, W]."""
Parts = NDArray[np.uint8]
"""A mask that tells things apart: 0 on the background, and else the number of a part."""
Actions = NDArray[np.float32]
States = NDArray[np.float32]
"""What a robot knows without looking, such as its joints' angles, [..., S]."""
_Array = TypeVar("_Array", bound=Any)
_Pixels = TypeVar("_Pixels", Frames, Masks)
NEARLY_EMPTY, NEARLY_FULL = 0.002, 0.9
"""Shares of a frame beyond which a mask has failed. The smallest benchmark agent covers 0.01."""
LOW_IOU = 0.1
"""Masks that overlap the true ones less than this miss the agent."""


@dataclass(frozen=True)
class Clip:
    """Consecutive frames [T, H, W, 3] of one episode or video, with their masks [T, H, W]."""

    frames: Frames
    masks: Masks | None = None
    void: Masks | None = None
    """Pixels without a label, which count in neither loss nor IoU."""
    held_out: bool | None = None
    """Set where the source fixes the validation split itself."""
    parts: Parts | None = None
    """Above 0 where `masks` are true. None: they have one part."""


class Window(Clip):
    """A clip that is one training window. Those that end earlier in it are clips of their own."""


Limits = list[float] | list[list[float]]
"""Of a mask's coverage: low and high. With several cameras, each is a list by camera."""


class Segmenter(Protocol):
    """Stateless: every window is segmented from its own frames alone."""

    @property
    def window(self) -> int:
        """Frames in a window, k."""

    @property
    def size(self) -> int:
        """Side of the square frames that it was trained on."""

    def segment(self, windows: Frames) -> Masks:
        """Windows [B, k, H, W, 3], oldest frame first, to the newest frame's mask [B, H, W]."""


class Policy(Protocol):
    """Stateless: the action is a function of the window."""

    @property
    def window(self) -> int:
        """Frames in a window, k."""

    @property
    def action_repeat(self) -> int:
        """Control steps from one frame to the next, for which each action is held."""

    def act(self, windows: Frames, state: States | None = None) -> Actions:
        """Windows [B, k, H, W, 3], oldest frame first, to actions [B, A] in [-1, 1].

        With several cameras they are [B, k, cameras, H, W, 3]. `state` is the newest, [B, S].
        """


class Images(Protocol):
    """A source of pictures for overlays and swapped backgrounds."""

    def draw(self, rng: np.random.Generator, count: int, side: int) -> Frames:
        """Random pictures [count, side, side, 3], a function of `rng` alone."""

    def describe(self) -> dict[str, Any]:
        """What a run records about the source."""


def camera_axis(cameras: int) -> tuple[int, ...]:
    """What stands before [H, W] in the shape of one moment's frames or masks."""
    return (cameras,) if cameras > 1 else ()


def cameras_apart(windows: _Array, cameras: int) -> _Array:
    """An array or tensor [B, k, *camera_axis, ...] as [B * cameras, k, ...]: a window a camera."""
    if cameras == 1:
        return windows
    return windows.swapaxes(1, 2).reshape(-1, windows.shape[1], *windows.shape[3:])


def check_windows(windows: object, window: int, size: int, taker: str, cameras: int = 1) -> None:
    """Refuse what `act` and `segment` would misread, such as floats in 0..1 or a lone window."""
    shape = (window, *camera_axis(cameras), size, size, 3)
    if isinstance(windows, np.ndarray):
        fits = windows.dtype == np.uint8 and windows.shape[1:] == shape
        if fits and len(windows):
            return
        found = f"{windows.dtype} {list(windows.shape)}"
    else:
        found = f"a {type(windows).__name__}"
    raise UserError(
        f"{taker} takes uint8 [batch, {str(shape)[1:-1]}], not {found}. Give a numpy "
        "array of windows of RGB frames in 0..255; one window is window[None]."
    )


def checked_state(state: Any, rows: int, width: int, taker: str) -> tuple[States, ...]:
    """The arguments that follow the windows: the state as float32, or none if `width` is 0."""
    if not width:
        if state is not None:
            raise UserError(f"{taker} was trained without a state. Give it the windows alone.")
        return ()
    given = np.asarray(state)
    if given.shape != (rows, width) or given.dtype.kind not in "buif":
        found = "none" if state is None else f"{given.dtype} {list(given.shape)}"
        raise UserError(
            f"{taker} takes a state of numbers [{rows}, {width}] after its windows, and got "
            f"{found}. One state is state[None]."
        )
    if not np.isfinite(given).all():
        raise UserError(f"{taker} got a state with NaN or infinity. Check its sensors.")
    return (given.astype(np.float32),)


def start_window(frame: _Pixels, window: int) -> _Pixels:
    """The window at an episode's start: the first frame fills every slot."""
    return np.repeat(frame[None], window, axis=0)


def slide_window(window: _Pixels, frame: _Pixels) -> _Pixels:
    """A new window with the oldest frame dropped and `frame` added."""
    return np.concatenate([window[1:], frame[None]])


def mask_iou(found: Masks, truth: Masks) -> NDArray[np.float64]:
    """Intersection over union of each frame's masks. Two empty masks agree."""
    union = (found | truth).sum((-2, -1))
    return np.where(union > 0, (found & truth).sum((-2, -1)) / np.maximum(union, 1), 1.0)
