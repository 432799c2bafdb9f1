"""Colours are encoded here by the standards' plain formulas, and must come back."""

import av
import numpy as np
import pytest

from tstm.media.video_reader import read_video, sample_video

COLOURS = np.array(
    [[0, 0, 0], [40, 40, 40], [128, 128, 128], [200, 30, 30], [40, 180, 60], [30, 50, 210]]
)
RED_AND_BLUE = {6: (0.299, 0.114), 1: (0.2126, 0.0722), 9: (0.2627, 0.0593)}  # by H.273's codes
TO_BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]


def nits(colours):
    level = colours / 255
    light = np.where(level <= 0.04045, level / 12.92, ((level + 0.055) / 1.055) ** 2.4)
    return 203 * light @ np.transpose(TO_BT2020)


def pq(light):
    power = (light / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def hlg(light):
    luminance = np.maximum(light @ [0.2627, 0.6780, 0.0593], 1e-9)[:, None] / 1000
    scene = light / 1000 * luminance ** (-0.2 / 1.2)
    bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


def save_bars(path, signal, matrix, full=False, bits=10, transfer=2, primaries=2):
    """A lossless video with one bar, 16 pixels wide, for each R'G'B' in 0..1."""
    red, blue = RED_AND_BLUE[matrix]
    luma = signal @ [red, 1 - red - blue, blue]
    chroma = np.array([(signal[:, 2] - luma) / (1 - blue), (signal[:, 0] - luma) / (1 - red)]) / 2
    unit = 2 ** (bits - 8)
    if full:
        planes = [luma * (2**bits - 1), *(chroma * (2**bits - 1) + 128 * unit)]
    else:
        planes = [(16 + 219 * luma) * unit, *((128 + 224 * chroma) * unit)]
    frame = av.VideoFrame(16 * len(signal), 16, "yuv420p" if bits == 8 else "yuv420p10le")
    for plane, levels in zip(frame.planes, planes, strict=True):
        rows = np.frombuffer(plane, np.uint8 if bits == 8 else np.uint16).reshape(plane.height, -1)
        rows[:, : plane.width] = np.rint(levels).repeat(plane.height)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 10, {"qp": "0"})
        stream.width, stream.height, stream.pix_fmt = frame.width, 16, frame.format.name
        for tagged in (stream.codec_context, frame):
            tagged.colorspace, tagged.color_range = matrix, 1 + full
            tagged.color_trc, tagged.color_primaries = transfer, primaries
        container.mux(stream.encode(frame) + stream.encode())
    return path


def bars(path):
    (frame,) = read_video(path)
    return frame[8, 8::16].astype(int)


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("matrix", RED_AND_BLUE)
def test_matrix_and_range_follow_the_tags(tmp_path, matrix, full, bits):
    path = save_bars(tmp_path / "a.mp4", COLOURS / 255, matrix, full, bits)
    assert bars(path) == pytest.approx(COLOURS, abs=3)


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(("transfer", "encode"), [(16, pq), (18, hlg)])
def test_hdr_gives_the_colours_of_the_ordinary_picture(tmp_path, caplog, transfer, encode, full):
    path = save_bars(tmp_path / "a.mov", encode(nits(COLOURS)), 9, full, 10, transfer, 9)
    assert bars(path) == pytest.approx(COLOURS, abs=4) and not caplog.messages
    assert sample_video(path, 1, 8)[0][4, 4::8] == pytest.approx(COLOURS, abs=4)


@pytest.mark.parametrize(("transfer", "encode"), [(16, pq), (18, hlg)])
def test_highlights_roll_off_and_keep_their_hue(tmp_path, transfer, encode):
    greys = np.outer([150, 203, 400, 1000], [1, 1, 1])
    light = np.vstack([greys, 3 * nits(np.array([[255, 128, 0]]))])
    found = bars(save_bars(tmp_path / "a.mov", encode(light), 9, False, 10, transfer, 9))
    assert (np.diff(found[:4, 1]) > 1).all() and 235 < found[1, 1] < found[3, 1] <= 255
    assert found[4] == pytest.approx([252, 126, 0], abs=8)


def test_wide_gamut_without_hdr_keeps_its_saturation(tmp_path):
    light = nits(COLOURS) / 203
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    path = save_bars(tmp_path / "a.mp4", signal, 9, transfer=14, primaries=9)
    assert bars(path) == pytest.approx(COLOURS, abs=4)
