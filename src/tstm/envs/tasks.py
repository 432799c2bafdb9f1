"""From a task's name to its environments. Nothing here needs OpenGL until one is made."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from pydantic import ValidationError

from tstm.core.errors import UserError
from tstm.core.names import canonical, choose
from tstm.core.types import Actions
from tstm.core.workers import is_portable
from tstm.envs.base import NO_MASKS, EnvSettings, PixelEnv, SceneUnavailable
from tstm.envs.disturbances import DISTURBED_SCENES
from tstm.envs.forked import where_it_draws
from tstm.envs.own import gym_ids
from tstm.envs.own.task import OwnTask
from tstm.envs.own.trial import Conduct
from tstm.envs.scene_data import VIDEO_SCENES
from tstm.envs.suites import Suite, suites_by_task
from tstm.envs.videos import missing_videos
from tstm.envs.wrappers import TrueMaskInfo

_DEFAULTS = EnvSettings()
_OWN_SCENES = ("train", *VIDEO_SCENES)
_OWN_ONLY: tuple[str, ...] = ("image_key", "frames_from", "layout", "flip", "channel_order")
_OWN_ONLY += ("cameras", "state", "crop", "bodies")


@dataclass(frozen=True)
class Task:
    """One task in all its scenes."""

    name: str
    scenes: tuple[str, ...]
    """Those that are scored by default, `train` first."""
    build: Callable[[str, EnvSettings, Path | None, bool], PixelEnv]
    """From the scene, the settings, the data folder, and whether it is for training."""
    controller: Callable[[PixelEnv], Actions] | None = None
    """A script that reads the true state of one of its environments: the practical ceiling."""
    controller_name: str = Suite.controller_name
    missing_data: Callable[[str, Path | None], str | None] = missing_videos
    named_only: tuple[str, ...] = ()
    """The scenes that are scored only when named."""

    @property
    def all_scenes(self) -> tuple[str, ...]:
        return (*self.scenes, *self.named_only)

    @property
    def own(self) -> bool:
        """True for a user's environment, False for a benchmark."""
        return isinstance(self.build, OwnTask)

    @property
    def source(self) -> str | None:
        """A digest of the user's code behind it."""
        return self.build.source if isinstance(self.build, OwnTask) else None

    def conduct(self, settings: EnvSettings) -> Conduct:
        """A user's environment has its trial now, unless it has had it."""
        return self.build.tried(settings) if isinstance(self.build, OwnTask) else Conduct()

    def fits_a_worker(self, settings: EnvSettings) -> bool:
        conduct = self.conduct(settings)
        return conduct.reopens and is_portable(self) and conduct.travels

    def make(
        self,
        scene: str = "train",
        settings: EnvSettings = _DEFAULTS,
        *,
        training: bool = False,
        data: Path | None = None,
    ) -> PixelEnv:
        """A new environment. Only one for `training` may render cheaply."""
        scene = choose(scene, self.all_scenes, "scene")
        if training and scene != "train":
            raise UserError(f"Training sees the scene 'train' only; '{scene}' is for evaluation.")
        for name in () if self.own else _OWN_ONLY:
            if getattr(settings, name) != getattr(_DEFAULTS, name):
                raise UserError(
                    f"{name} is for your own environments. Leave it out for {self.name}."
                )
        if not training:
            settings = settings.model_copy(update={"cheap_render": False})
        return where_it_draws(partial(self.build, scene, settings, data, training))

    def missing(
        self, scene: str, data: Path | None, settings: EnvSettings = _DEFAULTS
    ) -> str | None:
        """If the scene cannot run, one line that says what it lacks and how to get it."""
        scene = choose(scene, self.all_scenes, "scene")
        advice = self.missing_data(scene, data)
        if advice is None and self.own and scene != "train":
            try:
                self.make(scene, settings, data=data).close()
            except SceneUnavailable as error:
                return str(error)
            except UserError:
                return None  # a fault of the task, not of this scene: `make` will report it
        return advice


def _benchmark(name: str, suite: Suite) -> Task:
    make = suite.make  # a worker is sent this, and not the whole suite

    def build(scene: str, settings: EnvSettings, data: Path | None, _: bool) -> PixelEnv:
        return make(name, scene, settings, data)

    script = suite.controller, suite.controller_name
    return Task(name, suite.scenes, build, *script, suite.missing, suite.named_only(name))


BENCHMARKS = {name: _benchmark(name, suite) for name, suite in suites_by_task().items()}


def find_task(task: str | Callable[[], gym.Env]) -> Task:
    """A benchmark's name, a Gymnasium id, or a function that makes a Gymnasium environment."""
    maker: gym_ids.Maker
    if isinstance(task, str):
        if task not in gym.registry and canonical(task) in map(canonical, BENCHMARKS):
            return BENCHMARKS[choose(task, BENCHMARKS, "task")]
        name, maker = gym_ids.resolve(task, BENCHMARKS)
    elif callable(task):
        name, maker = gym_ids.factory_name(task), task
    else:
        raise UserError(
            f"A task is a name or a function that makes an environment, not a "
            f"{type(task).__name__}. Each scene needs its own: pass lambda: gymnasium.make(...)."
        )
    by_name = isinstance(task, str) and ":" in name
    build = OwnTask(name, maker, by_name)
    return Task(name, _OWN_SCENES, build, named_only=DISTURBED_SCENES)


def choose_scenes(named: Iterable[str], task: str) -> list[str]:
    """A name with `*`, or that of a suite's mean, stands for several. It imports no user's code."""
    suite = suites_by_task().get(task)
    known = find_task(task).all_scenes if suite else _OWN_SCENES + DISTURBED_SCENES
    means = {n: of for n, of in suite.means.items() if suite.offers(task, n)} if suite else {}
    scenes: list[str] = []
    for name in named:
        if "*" in name and (found := _matching(name, known)):
            scenes += found
            continue
        owners = [other.name for other in BENCHMARKS.values() if _matching(name, other.named_only)]
        hint = f"The task is {task}."
        hint += f" These have it: {', '.join(owners)}." * (0 < len(owners) <= 12)
        chosen = choose(name, [*known, *means], "scene", hint)
        scenes += means.get(chosen, [chosen])
    return [*dict.fromkeys(scenes)]


def _matching(pattern: str, scenes: Iterable[str]) -> list[str]:
    return [scene for scene in scenes if fnmatchcase(canonical(scene), canonical(pattern))]


def make_env(
    task: str | Callable[[], gym.Env],
    scene: str = "train",
    *,
    masks: bool = False,
    data: Path | str | None = None,
    **settings: Any,
) -> gym.Env:
    """A task as a plain Gymnasium environment: single RGB frames in, actions in [-1, 1] out.

    With `masks`, `info["mask"]` is each frame's true mask. `settings` are those of `EnvSettings`.
    Several `cameras` give frames and masks a first axis, and a `state` comes as `info["state"]`.
    """
    try:
        chosen = EnvSettings(
            **{choose(key, EnvSettings.model_fields, "setting"): settings[key] for key in settings}
        )
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise UserError(f"{first['msg'].removeprefix('Value error, ')}.") from error
        raise UserError(f"{first['loc'][0]} is {first['input']!r}. {first['msg']}.") from error
    folder = None if data is None else Path(data)
    found = find_task(task)
    if isinstance(found.build, OwnTask):
        found.build.conduct = Conduct()  # how many live at once is up to the caller
    env = found.make(scene, chosen, training=chosen.cheap_render, data=folder)
    if masks and not env.has_masks:
        env.close()
        raise UserError(NO_MASKS)
    return TrueMaskInfo(env) if masks else env
