"""Training backgrounds, kept apart from the evaluation videos."""

from collections.abc import Iterable
from pathlib import Path

from tstm.core.errors import UserError
from tstm.core.types import Images
from tstm.envs.scene_data import (
    DIGITS,
    VIDEO_SCENES,
    Files,
    content_digest,
    list_videos,
    published_digests,
    video_set,
)
from tstm.media.backgrounds import BackgroundFolder
from tstm.media.folders import VIDEO_SUFFIXES, find_names
from tstm.media.leaves import DeadLeaves


def training_images(backgrounds: str | None, data: Path | None = None) -> Images:
    refuse_as_backgrounds(backgrounds, data)
    return BackgroundFolder(backgrounds) if backgrounds else DeadLeaves()


def background_videos(backgrounds: str | None) -> Files:
    """The videos among a run's training backgrounds."""
    if backgrounds is None:
        return {}
    path = Path(backgrounds)
    videos = [path / name for name in find_names(path, VIDEO_SUFFIXES)] if path.is_dir() else [path]
    return {
        str(v): content_digest(v)
        for v in videos
        if v.suffix.lower() in VIDEO_SUFFIXES and v.exists()
    }


def refuse_as_backgrounds(backgrounds: str | None, data: Path | None) -> None:
    """Under any name, no evaluation video may be a training background."""
    if not (videos := background_videos(backgrounds)):
        return
    tested = {d[:DIGITS]: f"DMC-GB's {name}" for name, d in published_digests().items() if d}
    for folder in (None, data):
        for scene in VIDEO_SCENES:
            tested |= {content_digest(path): str(path) for path in list_videos(scene, folder)}
    for path, digest in videos.items():
        if digest in tested:
            same = "" if tested[digest] == path else f", which is {tested[digest]}"
            raise UserError(
                f"--backgrounds {backgrounds} would train on the evaluation videos: it holds "
                f"{path}{same}. Name other pictures, or leave it out."
            )


def refuse_seen(seen: Iterable[str], scenes: Iterable[str], data: Path | None, who: Path) -> None:
    """`seen` are the digests of the videos that `who` was trained on."""
    seen = set(seen)
    for scene in scenes if seen else ():
        for path in list_videos(videos, data) if (videos := video_set(scene)) else ():
            if content_digest(path) in seen:
                raise UserError(
                    f"{path} was among the training backgrounds of {who}, so {scene} would be no "
                    "test. Give --data other videos, or leave that scene out with --scenes."
                )
