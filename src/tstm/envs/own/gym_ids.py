"""From a Gymnasium id or a factory to a running environment."""

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from tstm.core.errors import UserError
from tstm.core.names import choose
from tstm.core.source import source_digest
from tstm.core.user_code import import_own
from tstm.envs.base import EnvSettings
from tstm.envs.own.arguments import split_arguments, with_arguments
from tstm.envs.own.contract import Checked
from tstm.envs.own.eyes import needs_rendering
from tstm.envs.render.gl import ensure_gl, prepare_gl

Factory = Callable[[], gym.Env]
Maker = EnvSpec | Factory
Source = str | Maker
"""What can be sent to another process to make the environment there."""
_OWN_HINT = "Name an environment of your own as module:Name-v0, and a folder as ./name."


def resolve(name: str, other_names: Iterable[str] = ()) -> tuple[str, Maker]:
    """`Name-v0`, `module:Name-v0` or `module:function`, as properly spelt, and what it names.

    Arguments may follow in brackets. They stay in the name, from which `make` reads them.
    """
    bare, arguments = split_arguments(name)
    bare, maker = _resolve(bare, other_names)
    return with_arguments(bare, arguments), maker


def _resolve(name: str, other_names: Iterable[str]) -> tuple[str, Maker]:
    module_name, _, entry = name.strip().rpartition(":")
    if not module_name:
        if entry not in gym.registry:
            entry = choose(entry, [*other_names, *gym.registry], "task", _OWN_HINT)
        if entry not in gym.registry:
            raise UserError(f"{entry} is a benchmark, and takes no arguments.")
        return entry, gym.registry[entry]
    prepare_gl()
    module = import_own(module_name, f"The task '{name}'")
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


def digest(name: str, maker: Maker) -> str | None:
    """Of the code that makes the environment. None for Gymnasium's own, whose version is known."""
    name = split_arguments(name)[0]
    if not isinstance(maker, EnvSpec):
        return source_digest(maker if is_anonymous(maker) else [name, maker], _inside)
    if ":" not in name and str(maker.entry_point).startswith("gymnasium."):
        return None
    return source_digest([name, maker], _inside)


def _inside(value: object) -> list[object] | None:
    """What says which environment an id or an instance is. Of an instance's attributes, only
    those named like its arguments do."""
    if isinstance(value, str) and (spec := gym.registry.get(value)):
        return [spec]
    if isinstance(value, EnvSpec):
        wrappers = [(layer.entry_point, layer.kwargs) for layer in value.additional_wrappers]
        return [value.entry_point, value.kwargs, value.max_episode_steps, wrappers]
    if isinstance(value, gym.Wrapper):
        return [type(value), value.env]
    if isinstance(value, gym.Env):
        arguments = inspect.signature(type(value)).parameters
        return [type(value), value.spec, {name: vars(value).get(name) for name in arguments}]
    return [repr(value)] if isinstance(value, gym.Space) else None


def make(source: Source, name: str, settings: EnvSettings) -> Checked:
    maker = resolve(source)[1] if isinstance(source, str) else source
    # pygame would greet on stdout, look for a screen, and make the process ignore SIGTERM.
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    prepare_gl()
    if "mujoco" in sys.modules or "mujoco" in str(getattr(maker, "entry_point", "")):
        with contextlib.suppress(UserError):  # raised again if a camera turns out to be needed
            ensure_gl()
    arguments = split_arguments(name)[1]
    if isinstance(maker, EnvSpec):
        return Checked(functools.partial(_from_spec, maker, settings, arguments), name)
    return Checked(functools.partial(maker, **arguments), name)


def _from_spec(spec: EnvSpec, settings: EnvSettings, arguments: dict[str, Any]) -> gym.Env:
    arguments = arguments | {"disable_env_checker": True}
    env = gym.make(spec, **arguments)
    can_render = "rgb_array" in env.metadata.get("render_modes", ())
    if can_render and env.render_mode != "rgb_array" and needs_rendering(env, settings):
        env.close()
        arguments["render_mode"] = "rgb_array"
        env = gym.make(spec, **arguments)
    return env
