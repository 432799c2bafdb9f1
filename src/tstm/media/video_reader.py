"""Decoding: every stored frame once, upright, whatever the header claims."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.core.files import damaged
from tstm.core.types import Frames
from tstm.media.hdr import needs_mapping, to_srgb
from tstm.media.limits import check_size

_FIX = "Copy or export it again."
_FRAMES_WORTH_A_SEEK = 30
_NEARLY_SQUARE = 0.01  # scaling a video to even sides leaves such pixels


@dataclass(frozen=True)
class VideoInfo:
    """What the header claims."""

    fps: float
    """The mean rate."""
    frames: int | None
    """An estimate, good for a progress bar."""


def probe_video(path: Path) -> VideoInfo:
    with _opened(path) as (container, stream):
        return _info(container, stream)


def read_video(path: Path, strict: bool = False) -> Generator[Frames, None, None]:
    """Each stored frame [H, W, 3] in order, all at the size at which the first one plays.

    A file that is damaged in part gives its good frames and a warning; `strict` refuses it.
    """
    with _opened(path) as (container, stream):
        convert = None
        for frame in _decode(path, container, stream, strict):
            convert = convert or _converter(path, stream, frame)
            yield convert(frame)


def sample_video(path: Path, count: int, short_side: int) -> list[Frames]:
    """Up to `count` frames spread over the video, shrunk so that the shorter side fits."""
    with _opened(path) as (container, stream):
        is_long = (_info(container, stream).frames or 0) > count * _FRAMES_WORTH_A_SEEK
        if is_long and (found := _key_frames(path, container, stream, count, short_side)):
            return found
    with _opened(path) as (container, stream):
        kept: list[Frames] = []
        convert, stride = None, 1
        for index, frame in enumerate(_decode(path, container, stream, strict=False)):
            convert = convert or _converter(path, stream, frame, short_side)
            if index % stride == 0:
                kept.append(convert(frame))
            if len(kept) > count:  # the length is not known in advance
                kept, stride = kept[::2], stride * 2
        return kept


@contextmanager
def _opened(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    if not path.is_file():
        problem = "is not a video file" if path.exists() else "does not exist"
        raise UserError(f"{path} {problem}. Check the path.")
    try:
        # FFmpeg reads a colon in a relative name as a protocol, and follows playlists' addresses.
        container = av.open(
            str(path.absolute()), options={"protocol_whitelist": "file"}, metadata_errors="replace"
        )
    except PermissionError as error:
        raise UserError(f"Cannot read {path}: permission denied.") from error
    except av.FFmpegError as error:
        raise UserError(f"{path} is damaged or incomplete, or is not a video. {_FIX}") from error
    with container:
        cover_art = av.stream.Disposition.attached_pic
        streams = [s for s in container.streams.video if not s.disposition & cover_art]
        if not streams or container.format.name == "tty":  # FFmpeg would draw a text file
            raise UserError(f"{path} has no video stream. Give a video or a folder of images.")
        stream = streams[0]
        if stream.codec_context is None:
            raise UserError(f"{path} uses a codec that cannot be decoded. Convert it to H.264.")
        check_size(path, stream.codec_context.width, stream.codec_context.height)
        yield container, stream


def _info(container: InputContainer, stream: av.VideoStream) -> VideoInfo:
    fps = float(stream.average_rate or stream.guessed_rate or 25)
    from_duration = round((container.duration or 0) / av.time_base * fps)
    return VideoInfo(fps, stream.frames or from_duration or None)


def _decode(
    path: Path, container: InputContainer, stream: av.VideoStream, strict: bool
) -> Iterator[av.VideoFrame]:
    count, packets, broken = 0, 0, False
    ends: dict[int, float] = {}
    try:
        for packet in container.demux():
            moment = packet.dts if packet.pts is None else packet.pts
            if moment is not None and packet.time_base:
                end = float((moment + (packet.duration or 0)) * packet.time_base)
                ends[packet.stream.index] = max(end, ends.get(packet.stream.index, 0))
            if packet.stream.index != stream.index:
                continue
            packets += packet.size > 0
            broken |= packet.is_corrupt
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                broken = True
                continue
            for frame in frames:
                count += 1
                broken |= frame.is_corrupt
                yield frame
    except av.FFmpegError:
        broken = True
    if count == 0:
        raise damaged(path, "no frame can be decoded", _FIX)
    if broken or _ends_early(container, stream, packets, ends):
        claimed = f" of the {stream.frames} that its header lists" if stream.frames > count else ""
        problem = f"{path} is damaged or incomplete: {count} frames{claimed} could be read."
        if strict:
            raise UserError(f"{problem} {_FIX}")
        log.warning(problem)


def _ends_early(
    container: InputContainer, stream: av.VideoStream, packets: int, ends: dict[int, float]
) -> bool:
    """Whether the data stops short of the header. Trimmed files list more frames than they show."""
    if stream.frames and stream.duration and stream.time_base:
        half_a_frame = 0.5 / _info(container, stream).fps
        promised = float(stream.duration * stream.time_base) - half_a_frame
        return packets < stream.frames and ends.get(stream.index, 0) < promised
    slack = 0.1 + 2 / _info(container, stream).fps
    return bool(ends) and max(ends.values()) < (container.duration or 0) / av.time_base - slack


def _key_frames(
    path: Path, container: InputContainer, stream: av.VideoStream, count: int, short_side: int
) -> list[Frames]:
    """The key frames at evenly spaced times; none where seeking does not work well."""
    found: dict[int | None, Frames] = {}
    convert = None
    try:
        for stop in np.linspace(0, container.duration or 0, count, endpoint=False):
            container.seek(int(stop) + (container.start_time or 0))
            frame = next(container.decode(stream))
            convert = convert or _converter(path, stream, frame, short_side)
            if frame.pts not in found:
                found[frame.pts] = convert(frame)
    except (av.FFmpegError, StopIteration):
        return []
    return list(found.values()) if len(found) * 8 >= count else []


def _converter(
    path: Path, stream: av.VideoStream, first: av.VideoFrame, short_side: int | None = None
) -> Callable[[av.VideoFrame], Frames]:
    """A function from decoded frames to upright RGB with square pixels, at the first one's size."""
    check_size(path, first.width, first.height)
    aspect = float(stream.sample_aspect_ratio or 1)
    wide = first.width if abs(aspect - 1) < _NEARLY_SQUARE else max(1, round(first.width * aspect))
    check_size(path, wide, first.height)
    scale = min(1, short_side / min(wide, first.height)) if short_side else 1
    width, height = round(wide * scale), round(first.height * scale)
    # The display matrix takes a stored (x, y) to (a x + c y, b x + d y): turns and mirrors.
    matrix = first.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5] if matrix else (1, 0, 0, 0, 1)
    swap = abs(b) > abs(a)
    down, across = (b, c) if swap else (d, a)
    reformatter = VideoReformatter()

    def convert(frame: av.VideoFrame) -> Frames:
        mapped = needs_mapping(frame.color_trc, frame.color_primaries)
        pixels = "rgb48le" if mapped else "rgb24"
        rgb = reformatter.reformat(frame, width, height, pixels, interpolation="AREA", threads=1)
        picture = cast(Frames, rgb.to_ndarray())
        if mapped:
            picture = to_srgb(picture, frame.color_trc, frame.color_primaries)
        if swap:
            picture = picture.swapaxes(0, 1)
        return picture[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1].copy()

    return convert
