"""Fetch the benchmark's data, or say how your own is read."""

import argparse
import json
from pathlib import Path
from typing import Any

from tstm.cli.output import tell
from tstm.core.names import choose


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="{get,check}")
    about = "Fetch DMC-GB's videos and colour lists. The same command again resumes."
    get = actions.add_parser("get", help=about, description=about)
    get.add_argument("name", metavar="dmcgb", help="the data set")
    get.add_argument(
        "--to", type=Path, metavar="DIR", help="default: $TSTM_DATA, then your cache folder"
    )
    get.add_argument("--url", help="a mirror that holds video_easy/, video_hard/ and color_*.pt")
    about = "Say how a video, an image folder or a mask data set is read."
    check = actions.add_parser("check", help=about, description=about)
    check.add_argument("path", type=Path, metavar="PATH")
    check.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    if args.action == "get":
        from tstm.envs.download import get_dmcgb

        choose(args.name, ["dmcgb"], "data set")
        result = get_dmcgb(args.to, args.url)
        tell("{files} files verified in {folder}; {fetched} newly fetched.".format(**result))
        if args.to:
            tell(f"Use them with: --data {result['folder']}")
    else:
        from tstm.tools.check_data import check_data

        found = check_data(args.path)
        tell(json.dumps(found) if args.json else "\n".join(_lines(found)))


def _lines(found: dict[str, Any]) -> list[str]:
    if found["kind"] == "video":
        return [f"Video: {_video(found)}"]
    if found["kind"] == "masks":
        sequences = found["sequences"]
        return [f"Mask data set: {_count(len(sequences), 'sequence')}"] + [
            f"  {name}: {_sequence(sequence)}" for name, sequence in sequences.items()
        ]
    lines = []
    if sizes := list(found["sizes"]):
        others = f" and {_count(len(sizes) - 3, 'other size')}" if len(sizes) > 3 else ""
        lines.append(f"{_count(found['images'], 'image')}: {', '.join(sizes[:3])}{others}")
    if videos := found["videos"]:
        lines.append(f"{_count(len(videos), 'video')}:")
        lines += [f"  {name}: {_video(video)}" for name, video in videos.items()]
    if found["skipped"]:
        lines.append(f"Skipped {_count(len(found['skipped']), 'unreadable file')}.")
    return lines


def _video(video: dict[str, Any]) -> str:
    size = f"{video['width']}x{video['height']}"
    return f"{_count(video['frames'], 'frame')}, {size}, {video['fps']:.4g} fps"


def _sequence(sequence: dict[str, Any]) -> str:
    counts = [count for count in sequence["foreground_pixels"] if count is not None]
    width, height = sequence["width"], sequence["height"]
    parts = [_count(sequence["frames"], "frame"), f"{len(counts)} labelled", f"{width}x{height}"]
    if counts:
        parts.append(f"{sum(counts) / (len(counts) * width * height):.1%} foreground")
    if sequence["split"]:
        parts.append(sequence["split"])
    return ", ".join(parts)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
