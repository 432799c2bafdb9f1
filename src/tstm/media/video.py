"""Video files to upright 8-bit RGB frames and back, one frame in memory at a time."""

from tstm.media.video_reader import VideoInfo, probe_video, read_video, sample_video
from tstm.media.video_writer import WRITABLE_SUFFIXES, write_gif, write_video

__all__ = [
    "WRITABLE_SUFFIXES",
    "VideoInfo",
    "probe_video",
    "read_video",
    "sample_video",
    "write_gif",
    "write_video",
]
