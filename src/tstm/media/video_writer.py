"""Encoding: frames are written as they come, and the file appears only when it is whole."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.video.reformatter import Colorspace
from PIL import Image

from tstm.core.errors import UserError
from tstm.core.files import atomic_path
from tstm.core.types import Frames

_H264 = ("libx264", {"crf": "18", "preset": "veryfast"})
_CODECS: dict[str, tuple[str, dict[str, str]]] = {
    ".mp4": _H264,
    ".m4v": _H264,
    ".mov": _H264,
    ".mkv": _H264,
    ".avi": ("libx264", _H264[1] | {"bf": "0"}),  # AVI cannot state reordered frames
    ".webm": ("libvpx-vp9", {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "6"}),
    ".gif": ("gif", {}),
}
WRITABLE_SUFFIXES = tuple(_CODECS)
_FASTEST_GIF = 50  # viewers slow down anything faster


def write_video(path: Path, frames: Iterable[Frames], fps: float) -> int:
    """Encode frames [H, W, 3] in the format of the suffix, and return their number.

    Players need even sides except in a GIF, so an odd one gains a black row or column.
    """
    if path.suffix.lower() not in _CODECS:
        raise UserError(f"Cannot write a video to {path}. End the name in {', '.join(_CODECS)}.")
    codec, options = _CODECS[path.suffix.lower()]
    is_gif = codec == "gif"
    rate = Fraction(min(fps, _FASTEST_GIF) if is_gif else fps).limit_denominator(1001)
    remaining = iter(frames)
    first = next(remaining, None)
    if first is None:
        raise UserError(f"There are no frames to write to {path}.")
    prepare = _with_palette if is_gif else _as_yuv
    count = 0
    try:
        with atomic_path(path) as partial, av.open(str(partial.absolute()), "w") as container:
            stream = cast(av.VideoStream, container.add_stream(codec, rate, dict(options)))
            for picture in chain([first], remaining):
                frame = prepare(picture)
                if count == 0:
                    stream.width, stream.height = frame.width, frame.height
                    stream.pix_fmt = frame.format.name
                    stream.codec_context.colorspace = frame.colorspace
                frame.pts = count
                container.mux(stream.encode(frame))
                count += 1
            container.mux(stream.encode())
    except av.FFmpegError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error
    return count


def write_gif(path: Path, frames: Iterable[Frames], fps: float) -> None:
    """A looping GIF with a palette for each frame. `path` ends in .gif."""
    write_video(path, frames, fps)


def _as_yuv(picture: Frames) -> av.VideoFrame:
    height, width = picture.shape[:2]
    even = np.pad(picture, ((0, height % 2), (0, width % 2), (0, 0)))
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(even), "rgb24")
    return frame.reformat(
        format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range="MPEG", threads=1
    )


def _with_palette(picture: Frames) -> av.VideoFrame:
    image = Image.fromarray(picture).quantize(255)  # the encoder marks unchanged pixels with one
    colours = np.reshape(image.getpalette() or [], (-1, 3))
    palette = np.zeros((256, 4), np.uint8)
    palette[: len(colours)] = np.insert(colours, 0, 255, axis=1)
    return av.VideoFrame.from_ndarray((np.array(image), palette), "pal8")  # type: ignore[arg-type]
