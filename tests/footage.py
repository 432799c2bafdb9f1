"""Small media files for tests: a disc that moves right, and a red marker at the top left."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image


def disc(index, width=96, height=64):
    rows, columns = np.indices((height, width))
    return np.hypot(rows - height * 0.6, columns - 12 - 3 * index) <= 7


def picture(index=0, width=96, height=64):
    frame = np.full((height, width, 3), (20, 30, 90), np.uint8)
    frame[:12, :12] = (255, 0, 0)
    frame[disc(index, width, height)] = 255
    return frame


def pictures(count, width=96, height=64):
    return [picture(index, width, height) for index in range(count)]


def is_upright(frame):
    red, green, blue = frame[2:9, 2:9].mean((0, 1))
    return red > 220 and green < 40 and blue < 40


def positions(frames):
    """The index that each frame, or mask, was drawn with."""
    found = [frame if frame.ndim == 2 else frame[..., 1] > 200 for frame in frames]
    return [round((np.nonzero(mask)[1].mean() - 12) / 3) for mask in found]


def save_image(path, frame, mode=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(frame).convert(mode).save(path, **options)
    return path


def save_video(
    path, frames, codec="libx264", pixels="yuv420p", times=None, turn=None, aspect=None, **muxer
):
    """`times` are milliseconds; `turn` is (degrees anticlockwise, mirrored); `aspect` a pixel's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxer) as container:
        stream = container.add_stream(codec, 10, {"g": "10"})
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = pixels
        if times:
            stream.codec_context.time_base = Fraction(1, 1000)
        if aspect:
            stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        if turn:
            stream.set_display_rotation(turn[0], hflip=turn[1])
        for index, array in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(array), "rgb24")
            frame.pts = times[index] if times else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def cut(path, keep):
    """Keep only a share of a file."""
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * keep)])
    return path


def save_sequence(root, name, count, resolution="", palette=True):
    """64x48 frames in DAVIS layout. A palette mask has two objects and a void patch."""
    for index in range(count):
        save_image(
            root / "JPEGImages" / resolution / name / f"{index:05d}.jpg", picture(index, 64, 48)
        )
        ids = disc(index, 64, 48).astype(np.uint8) * (1 if palette else 255)
        if palette:
            ids[30:] *= 2
            ids[14:18, 12:22] = 255
        mask = Image.fromarray(ids)
        if palette:
            mask.putpalette([90, 90, 90, *[0] * 765])  # colours that say nothing of the labels
        path = root / "Annotations" / resolution / name / f"{index:05d}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        mask.save(path)
    return root
