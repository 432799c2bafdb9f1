"""The files that a scene plays, known by their content."""

import re
from collections.abc import Iterable
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any, Literal

from tstm.core.files import file_digest
from tstm.envs.data import data_folder
from tstm.media.folders import VIDEO_SUFFIXES, natural_key

VIDEO_SCENES = {"video_easy": 10, "video_hard": 100}
"""The number of clips in each published set."""
DIGITS = 10

Files = dict[str, str]
"""Names, with the start of each file's SHA-256."""


@cache
def published_digests() -> dict[str, str | None]:
    """Each of the benchmark's files by its relative name, with its SHA-256 if that is on record."""
    lines = (resources.files("tstm.envs") / "dmcgb.sha256").read_text().splitlines()
    videos = (f"{scene}/video{n}.mp4" for scene, size in VIDEO_SCENES.items() for n in range(size))
    return dict.fromkeys(videos) | {name: digest for digest, name in map(str.split, lines)}


def video_set(scene: str) -> str | None:
    """The folder of videos that a scene plays. DMC-GB2's modes share DMC-GB's."""
    name = re.sub("^gb2_(color_)?", "", scene)
    return name if name in VIDEO_SCENES else None


def colour_list(scene: str) -> str | None:
    """The list of colours that a scene uses."""
    found = re.fullmatch("(?:gb2_)?color_(?:video_)?(easy|hard)", scene)
    return f"color_{found[1]}" if found else None


def list_videos(scene: str, data: Path | None) -> list[Path]:
    """In numeric order: video2 comes before video10."""
    files = (data_folder(data) / scene).glob("[!.]*")
    videos = (path for path in files if path.suffix.lower() in VIDEO_SUFFIXES)
    return sorted(videos, key=lambda path: natural_key(path.name))


def scene_files(scene: str, data: Path | None) -> Files:
    """Its videos and its colour list. Most scenes have neither."""
    videos, colours = video_set(scene), colour_list(scene)
    paths = list_videos(videos, data) if videos else []
    paths += filter(Path.exists, [data_folder(data) / f"{colours}.pt"] if colours else [])
    return {path.name: content_digest(path) for path in paths}


def has_published_names(scene: str, files: Iterable[str]) -> bool:
    return all(_full_name(scene, name) in published_digests() for name in files)


def is_published(scene: str, files: Files) -> bool:
    """Whether these are all or some of the benchmark's own files."""
    if not has_published_names(scene, files):
        return False
    known = {name: published_digests()[_full_name(scene, name)] for name in files}
    return all((known[name] or digest).startswith(digest) for name, digest in files.items())


def describe(scene: str, files: Files) -> list[str]:
    """What must be said beside a score from these files."""
    if scene in VIDEO_SCENES and not has_published_names(scene, files):
        return [f"{scene} used {len(files)} videos that are not the published set."]
    notes = []
    if len(files) < (count := VIDEO_SCENES.get(scene, 0)):
        notes.append(f"{scene} used a partial set: {len(files)} of the {count} videos.")
    if not is_published(scene, files):
        notes.append(f"The files of {scene} have the published names, but other content.")
    return notes


def _full_name(scene: str, name: str) -> str:
    return name if name.endswith(".pt") else f"{video_set(scene)}/{name}"


def content_digest(path: Path) -> str:
    try:
        status = path.stat()
        return _digest_of(path.absolute(), status.st_size, status.st_ctime_ns)
    except OSError:  # whoever plays it will say so
        return "unreadable"


@cache
def _digest_of(path: Path, *_version: int) -> str:
    return file_digest(path)[:DIGITS]


def compare_data(
    scene: str, files: Files, score: dict[str, Any]
) -> Literal["the same", "more", "less", "the published", "other"]:
    """How these files stand to those behind a score. More and less: of the published set."""
    if "conditions" in score:
        theirs = score["conditions"]["data"]
    else:
        theirs = _inferred(scene, files, score.get("notes", []))
    if files == theirs:
        return "the same"
    if has_published_names(scene, files | theirs):
        if theirs.items() < files.items():
            return "more"
        if files.items() < theirs.items():
            return "less"
    return "the published" if is_published(scene, files) > is_published(scene, theirs) else "other"


def _inferred(scene: str, files: Files, notes: list[str]) -> Files:
    """The first release recorded no files. Its notes tell how many there were, and of what kind."""
    said = [note for note in notes if note.startswith(f"{scene} used ")]
    if scene not in VIDEO_SCENES:
        return {} if said or not scene.startswith("color") else files or {f"{scene}.pt": ""}
    if said == [note for note in describe(scene, files) if note.startswith(f"{scene} used ")]:
        return files
    partial = re.search(r"partial set: (\d+)", "".join(said))
    if said and not partial:
        return {"not published": ""}
    size = int(partial[1]) if partial else VIDEO_SCENES[scene]
    everything = {f"video{number}.mp4": "" for number in range(VIDEO_SCENES[scene])}
    known = files if has_published_names(scene, files) else {}
    return dict(list((known | {n: "" for n in everything if n not in known}).items())[:size])
