"""DMC-GB2's video: a screen behind the agent, which is lit and drawn with the rest of the scene."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from dm_control.suite import common
from PIL import Image

from tstm.core.types import Frames
from tstm.envs.videos import VideoBackground

_SIDE = 256
_CONTROL_STEPS_A_FRAME = 2
_LARGE = "1.86 .1 1.86"
_SMALL = {"size": ".66 .1 .66", "pos": "0 .5 .05", "euler": "-27 0 0"}
_PLACES = {
    "walker": {"size": _LARGE, "pos": "0 1.96 -.7", "euler": "-30 0 0"},
    "cheetah": {"size": _LARGE, "pos": "0 1.6 -.7"},
    "cartpole": {"size": _LARGE, "pos": "0 .5 1"},
    "finger": _SMALL,
    "ball_in_cup": _SMALL,
}
_FOLLOWS = {"walker": (0, -1.07), "cheetah": (-0.05, 0.15)}
"""Its x and z from the runner's centre of mass."""
_ASSETS = f"""<asset>
  <texture name="screen" type="skybox" builtin="flat" width="{_SIDE}" height="{_SIDE}"/>
  <material name="screen" texture="screen" specular="0" shininess="0"/>
</asset>"""


class Screen:
    """Making one compiles the model of `physics` anew, with the screen in it."""

    def __init__(self, physics: Any, domain: str, videos: str, data: Path | None) -> None:
        self._video = VideoBackground(videos, data, _SIDE, _bicubic)
        self.notes = self._video.notes
        root = ElementTree.fromstring(common.read_model(f"{domain}.xml"))
        root.append(ElementTree.fromstring(_ASSETS))
        site = {"name": "screen", "type": "box", "material": "screen"} | _PLACES[domain]
        ElementTree.SubElement(next(root.iter("worldbody")), "site", site)
        physics.reload_from_xml_string(ElementTree.tostring(root, "unicode"), common.ASSETS)
        model, self._data = physics.model.ptr, physics.data.ptr
        self.texture: int = model.texture("screen").id
        model.tex_height[self.texture] = _SIDE  # one picture for all six faces
        self._pixels = model.tex_data[model.tex_adr[self.texture] :][: 3 * _SIDE**2]
        self._offset, self._shown = _FOLLOWS.get(domain), 0

    def start(self, clip: int) -> None:
        self._video.start(clip)
        self._shown = 0

    def show(self, control_steps: int) -> None:
        """As it is after so many steps of the episode. Its texture must then be reloaded."""
        while self._shown <= control_steps // _CONTROL_STEPS_A_FRAME:
            self._pixels[:] = self._video.next_picture().ravel()
            self._shown += 1
        if self._offset:
            centre = self._data.body("torso").subtree_com
            self._data.site("screen").xpos[::2] = centre[::2] + self._offset


def _bicubic(picture: Frames, side: int) -> Frames:
    return np.asarray(Image.fromarray(picture).resize((side, side), Image.Resampling.BICUBIC))
