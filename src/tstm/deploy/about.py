"""What an exported file says about itself, in its ONNX metadata."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field

from tstm.core.errors import UserError
from tstm.core.files import check_format, damaged
from tstm.core.types import Limits

FORMAT = 1


class Metadata(BaseModel):
    """Each field is one metadata entry: text as it is, and anything else as JSON.

    A field that is added needs a default, since older files lack its entry.
    """

    tstm_format: int = FORMAT
    tstm_version: str
    task: str
    window: int = Field(ge=1)
    size: int = Field(ge=1)

    def entries(self) -> dict[str, str]:
        fields = self.model_dump()
        return {k: v if isinstance(v, str) else json.dumps(v) for k, v in fields.items()}

    def descriptions(self) -> dict[str, str]:
        """Of every input and output that a file may have."""
        raise NotImplementedError

    @classmethod
    def read(cls, entries: Mapping[str, str], path: Path) -> Self:
        fix = "Write it again with `tstm export`."
        if "tstm_format" not in entries:
            raise UserError(f"{path} is an ONNX file without tstm's metadata. {fix}")
        try:
            check_format(path, json.loads(entries["tstm_format"]), FORMAT)
            return cls.model_validate(
                {
                    name: entries[name] if field.annotation is str else json.loads(entries[name])
                    for name, field in cls.model_fields.items()
                    if name in entries
                }
            )
        except ValueError as error:
            raise damaged(path, "its metadata is incomplete", fix) from error


class About(Metadata):
    """Of a policy."""

    method: str
    channel_order: str
    flip: bool
    cameras: list[str] = []
    """Their names, if they have any, in the order of the frames."""
    crops: list[list[float]] = [[0, 0, 1, 1]]
    """For each camera: left, top, right and bottom, as shares of the upright picture."""
    levelled: bool = False
    """Whether it turns the frames of a turned camera back."""
    state_size: int = 0
    action_low: list[float]
    action_high: list[float]
    action_repeat: int
    coverage_limits: Limits | None
    """Outside these, the mask is unlike those of training. None without a segmenter."""
    env: dict[str, Any]
    """This and the next two say how `tstm eval` plays it."""
    training_seed: int
    evaluation_episodes: int
    background_videos: list[str] = []
    """Digests of the videos that it was trained on, in which it must not be scored."""
    unfinished_at: int | None = None
    """The agent step of the snapshot that it was made from, if its run had not finished."""

    def descriptions(self) -> dict[str, str]:
        rows = "bottom row first" if self.flip else "top row first"
        several = len(self.cameras) > 1
        each = f", {len(self.cameras)} cameras ({', '.join(self.cameras)})" if several else ""
        whole = all(crop == [0, 0, 1, 1] for crop in self.crops)
        kept = "the whole picture" if whole else "the part of the picture that crops names"
        entries = ", ".join(self.env.get("state", ())) or "the task's own state"
        return {
            "frames": (
                f"uint8 0..255 [batch, {self.window} frames{each}, height {self.size}, width "
                f"{self.size}, {self.channel_order.upper()}], oldest frame first, {rows}. Scale "
                f"{kept} by area averaging{', without cropping' * whole}. At an episode's start, "
                "its first frame fills every slot."
            ),
            "state": f"float32 [batch, {self.state_size}], with the newest frame, unscaled: "
            f"{entries}.",
            "cache": "float32. The last step's next_cache; zeros start an episode. It only saves "
            "time: a cache that does not belong to these frames is ignored.",
            "action": (
                f"float32 [batch, {len(self.action_low)}] in the environment's own units, from "
                f"action_low to action_high. Hold it for {self.action_repeat} control step(s), "
                "then take the next frame."
            ),
            "next_cache": "float32. The next step's cache.",
            "coverage": f"float32 [batch{each}]. The share of the newest frame that its mask "
            "keeps, or 0 if that mask lacks the agent's parts. Outside coverage_limits, do not "
            "trust the action.",
            "mask": f"bool [batch{each}, {self.size}, {self.size}]. The newest frame's mask, "
            f"{rows}.",
        }


class SegmenterAbout(Metadata):
    """Of a segmenter alone."""

    kind: str = "segmenter"
    height: int = Field(ge=1)
    width: int = Field(ge=1)
    part_numbers: list[int]
    any_size: bool
    """Whether height and width are free, and tstm enlarges its logits, and not its mask."""
    coverage_limits: list[float]

    def descriptions(self) -> dict[str, str]:
        picture = f"[batch, {self.height}, {self.width}]"
        sides, scaling = f"height {self.height}, width {self.width}", ""
        if self.any_size:
            picture, sides = "[batch, height, width]", "height, width"
            scaling = (
                " or stretching, to sides that are multiples of 16 and about as many pixels as it "
                f"was trained on: height {self.height}, width {self.width}"
            )
        return {
            "frames": (
                f"uint8 0..255 [batch, {self.window} frame(s), {sides}, RGB], oldest frame first, "
                "top row first. Scale the whole picture by area averaging, without "
                f"cropping{scaling}."
            ),
            "parts": f"uint8 {picture}. 0 on the newest frame's background, and else the object's "
            f"number: {', '.join(map(str, self.part_numbers))}.",
            "coverage": "float32 [batch]. The share of that frame that its mask keeps. Outside "
            "coverage_limits, do not trust the mask.",
            "mask": f"bool {picture}. True on any object.",
            "logits": f"float32 {picture}. Above 0 on any object. For a larger mask, interpolate "
            "these before the threshold.",
        }


def holds_segmenter(entries: Mapping[str, str]) -> bool:
    return entries.get("kind") == "segmenter"
