"""A dm_control suite task in the training scene, or in one of DMC-GB's, DMC-GB2's or our own."""

import logging
from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np
from dm_control import suite
from dm_control.suite import common
from numpy.typing import NDArray

from tstm.core.errors import UserError
from tstm.core.types import Frames, Parts
from tstm.envs.base import EnvSettings, PixelEnv, start_seed
from tstm.envs.disturbances import disturbance_of
from tstm.envs.dmc.colours import Colouring, colouring_of, load_colourings
from tstm.envs.dmc.gb2 import GB2_SCENES, gb2_entries, gb2_turn
from tstm.envs.dmc.screen import Screen
from tstm.envs.render.camera import Camera, fixed_view
from tstm.envs.scene_data import VIDEO_SCENES, colour_list, video_set
from tstm.envs.videos import VideoBackground, green_screen

_CONTROL_STEPS = 1000
_ACTION_REPEATS = {"cartpole": 8, "finger": 2}  # 4 in every other domain
_CAMERAS = {"quadruped": "y", "dog": "y-axis"}
"""0 elsewhere. From there the quadruped is a speck, and dog_fetch shows no dog."""
_GREEN = np.array([0.2, 0.8, 0.2])
_ALL_GREEN = {"rgb1": _GREEN, "rgb2": _GREEN, "markrgb": _GREEN}
_SCREENS = {"video_easy": ("skybox",), "video_hard": ("skybox", "grid")}

# MuJoCo would say of each new cheetah that dm_control's file uses a deprecated attribute.
logging.getLogger("absl").addFilter(lambda record: "'settotalmass'" not in record.getMessage())


class DmcEnv(PixelEnv):
    """The model is built once; an episode only repaints its textures and one material."""

    has_masks = True

    def __init__(
        self, domain: str, task: str, scene: str, settings: EnvSettings, data: Path | None
    ) -> None:
        self._video = VideoBackground(scene, data, settings.size) if scene in VIDEO_SCENES else None
        colours, videos = colour_list(scene), video_set(scene)
        self._colourings, notes = load_colourings(colours, data) if colours else ([], [])
        env = suite.load(domain, task, task_kwargs={"random": 0})
        self._scene, self._domain, self._screen = scene, domain, None
        if videos and scene in GB2_SCENES:
            self._screen = Screen(env.physics, domain, videos, data)
        self._env, self._task, self._physics = env, env.task, env.physics
        self._model = env.physics.model.ptr
        if not self._model.actuator_ctrllimited.all():
            raise UserError(f"{domain}_{task} has unbounded actions, so it cannot be trained.")
        self._substeps = round(env.control_timestep() / env.physics.timestep())
        low, high = self._model.actuator_ctrlrange.T
        repeat = _ACTION_REPEATS.get(domain, 4)
        super().__init__(settings, low, high, action_repeat=repeat, control_steps=_CONTROL_STEPS)
        self.notes += notes + (video.notes if (video := self._video or self._screen) else [])
        if scene in GB2_SCENES and self.action_repeat != 2:
            self.notes.append(
                f"The policy holds each action for {self.action_repeat} control step(s), and "
                "DMC-GB2's published ones for 2."
            )
        if scene == "gb2_video_hard":
            self._model.material("grid").rgba[3] = 0
        for texture in _SCREENS.get(scene, ()):
            _repaint(self._model, texture, _ALL_GREEN)
        view = fixed_view(self._model.camera(_CAMERAS.get(domain, 0)).id)
        self._camera = Camera(
            self._model, env.physics.data.ptr, view, self.size, cheap=settings.cheap_render
        )

    def parts(self) -> Parts:
        return self._camera.parts()

    def close(self) -> None:
        self._camera.close()

    def _begin(self, seed: int, episode: int) -> None:
        if self._scene in GB2_SCENES:
            self._begin_gb2(seed, episode)
        else:
            self._camera.disturb(disturbance_of(self._scene, seed, episode))
            if self._colourings:
                self._recolour(colouring_of(self._colourings, seed, episode))
        if self._video:
            self._video.start(episode)
        self._task.random.seed(start_seed(seed, episode))
        self._env.reset()
        self._camera.reload_terrain()

    def _begin_gb2(self, seed: int, episode: int) -> None:
        self._camera.disturb(gb2_turn(self._scene, self._domain, seed, episode))
        colouring, clip = gb2_entries(seed, episode)
        if self._colourings:
            self._recolour(self._colourings[colouring % len(self._colourings)])
        if self._screen:
            self._screen.start(clip)

    def _advance(self, control: NDArray[np.float64]) -> tuple[float, bool, bool]:
        # The suite's own step, less the state observation that nobody reads.
        self._task.before_step(control, self._physics)
        self._physics.step(self._substeps)
        self._task.after_step(self._physics)
        return float(self._task.get_reward(self._physics)), False, False

    def _draw(self) -> Frames:
        if self._screen:
            self._screen.show(self._played)
            self._camera.reload_texture(self._screen.texture)
        frame = self._camera.frame()
        return self._video.fill(frame, green_screen(frame)) if self._video else frame

    def _recolour(self, colours: Colouring) -> None:
        self._model.material("self").rgba[:3] = colours["self_rgb"]
        sky = {"rgb1": colours["skybox_rgb"]}
        floor = {"rgb1": colours["grid_rgb1"], "rgb2": colours["grid_rgb2"]}
        self._camera.reload_texture(_repaint(self._model, "skybox", sky))
        self._camera.reload_texture(_repaint(self._model, "grid", floor))


def _repaint(model: mujoco.MjModel, name: str, colours: Colouring) -> int:
    """Compile one of the suite's shared textures in other colours into `model`; give its id."""
    source = "./common/skybox.xml" if name == "skybox" else "./common/materials.xml"
    (element,) = ElementTree.fromstring(common.ASSETS[source]).iterfind(
        f".//texture[@name='{name}']"
    )
    for attribute, rgb in colours.items():
        element.set(attribute, " ".join(map(str, rgb)))
    markup = ElementTree.tostring(element, encoding="unicode")
    pixels = mujoco.MjModel.from_xml_string(f"<mujoco><asset>{markup}</asset></mujoco>").tex_data
    texture = model.texture(name).id
    start = model.tex_adr[texture]
    model.tex_data[start : start + pixels.size] = pixels
    return texture
