"""From a Gymnasium id or a factory to a running environment."""

import contextlib
import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from tstm.core.errors import UserError, choose
from tstm.envs.base import EnvSettings, PixelEnv
from tstm.envs.gl import ensure_gl
from tstm.envs.own import OwnEnv, needs_rendering

Factory = Callable[[], gym.Env]
Source = str | EnvSpec | Factory
"""What can be sent to another process to make the environment there."""
_OWN_HINT = "Name an environment of your own as module:Name-v0, and a folder as ./name."


def resolve(name: str, other_names: Iterable[str] = ()) -> tuple[str, EnvSpec | Factory]:
    """`Name-v0`, `module:Name-v0` or `module:function`, as properly spelt, and what it names."""
    module_name, _, entry = name.strip().rpartition(":")
    if not module_name:
        entry = choose(entry, [*other_names, *gym.registry], "task", _OWN_HINT)
        return entry, gym.registry[entry]
    module = _import(module_name, name)
    if entry not in gym.registry and callable(factory := getattr(module, entry, None)):
        return f"{module_name}:{entry}", factory
    entry = choose(entry, gym.registry, "task")
    return f"{module_name}:{entry}", gym.registry[entry]


def factory_name(factory: Factory) -> str:
    """`module:function`, which `resolve` finds again if the function can be imported."""
    if isinstance(factory, functools.partial):  # its arguments cannot be part of a name
        return f"{factory_name(factory.func)}.partial"
    name = getattr(factory, "__name__", type(factory).__name__)
    return f"{factory.__module__}:{name.strip('<>')}"


def is_anonymous(factory: Factory) -> bool:
    """Whether other factories may have the same name, as lambdas and partials do."""
    module, _, name = factory_name(factory).partition(":")
    return getattr(sys.modules.get(module), name, None) is not factory


def build(
    source: Source, name: str, scene: str, settings: EnvSettings, data: Path | None
) -> PixelEnv:
    maker = resolve(source)[1] if isinstance(source, str) else source
    # pygame would greet on stdout, look for a screen, and make the process ignore SIGTERM.
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    if "mujoco" in sys.modules or "mujoco" in str(getattr(maker, "entry_point", "")):
        with contextlib.suppress(UserError):  # raised again if a camera turns out to be needed
            ensure_gl()
    with contextlib.ExitStack() as on_failure:
        try:
            env = _from_spec(maker, settings) if isinstance(maker, EnvSpec) else maker()
            if not isinstance(env, gym.Env):
                raise UserError(f"{name} returned a {type(env).__name__}, not a gymnasium.Env.")
            on_failure.callback(env.close)
            adapted = OwnEnv(env, name, scene, settings, data)
        except (gym.error.Error, ImportError) as error:
            raise UserError(f"{name} cannot be made: {error}") from error
        on_failure.pop_all()
    return adapted


def _from_spec(spec: EnvSpec, settings: EnvSettings) -> gym.Env:
    env = gym.make(spec, disable_env_checker=True)
    can_render = "rgb_array" in env.metadata.get("render_modes", ())
    if can_render and env.render_mode != "rgb_array" and needs_rendering(env, settings):
        env.close()
        env = gym.make(spec, disable_env_checker=True, render_mode="rgb_array")
    return env


def _import(module: str, task: str) -> ModuleType:
    """Also from the working folder, which an installed command does not search by itself."""
    top = module.partition(".")[0]
    if not all(part.isidentifier() for part in module.split(".")) or module.endswith(".py"):
        raise UserError(f"In '{task}', '{module}' is no module name. Write it as my_env:Name-v0.")
    if top not in sys.modules and importlib.util.find_spec(top) is None:
        here = Path.cwd()
        if (here / f"{top}.py").exists() or (here / top).is_dir():
            sys.path.append(str(here))
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"The task '{task}' needs the module {module}, which cannot be imported ({error}). "
            "Install what is missing, or run from the folder that holds it."
        ) from error
