"""A Minari data set on this machine, as demonstrations of one task. Nothing is downloaded."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tstm.core.errors import UserError, require_extra
from tstm.envs.base import PixelEnv
from tstm.envs.demos import Demonstration, demonstrate, stacked
from tstm.envs.own.env import OwnEnv
from tstm.envs.own.images import entry_name, images_in, leaves

_DRIFT = 0.05
"""Share of its rewards by which an episode may differ when it is played again."""


class MinariSet:
    """An episode is read as the environment's observations are. If that gives no frames, or not
    the masks that the environment has, its actions are played again from its seed."""

    def __init__(self, name: str, count: int | None, env: PixelEnv, task: str) -> None:
        require_extra("demos", "minari")
        self._name, self._env, self._task = name, env, task
        self._own = env if isinstance(env, OwnEnv) else None
        with self._reading():
            self._set = _open(name)
            self.count = self._set.total_episodes if count is None else count
            if not 0 < self.count <= self._set.total_episodes:
                raise UserError(
                    f"The data set {name} has {self._set.total_episodes} episodes. Give --demos "
                    "one that has more, or ask for fewer."
                )
            self.steps = self._set.total_steps * self.count // self._set.total_episodes
        self._check_spaces()

    def episode(self, number: int) -> Demonstration:
        env, own = self._env, self._own
        with self._reading():
            episode = self._set[number]
            (about,) = self._set.storage.get_episode_metadata([episode.id])
            rewards = np.array(episode.rewards, np.float32).ravel()
            actions = np.array(episode.actions, np.float64).reshape(len(rewards), -1)
            if not (np.isfinite(actions).all() and np.isfinite(rewards).all()):
                raise ValueError(f"episode {number} has an action or a reward that is not finite")
        if own:  # a benchmark's are in [-1, 1] already
            low, high = own.action_low.astype(np.float64), own.action_high.astype(np.float64)
            actions = (2 * actions - high - low) / np.where(high > low, high - low, 1)
        actions, recorded = actions.clip(-1, 1), None
        if own and own.observed_entries:
            with self._reading():
                recorded = _as_recorded(own, episode, actions.astype(np.float32), rewards)
            if recorded.parts is not None or not env.has_masks:
                return recorded
        if (seed := about.get("seed")) is not None:
            if own:
                own.literal_seeds = True
            start = 1 if own else int((about.get("options") or {}).get("episode", 1))
            played = demonstrate(env, seed, start, actions.__getitem__, len(actions))
            rewards = rewards[: env.episode_steps]
            if len(played.rewards) == len(rewards):
                drift = np.abs(played.rewards - rewards).sum()
                if drift <= _DRIFT * np.abs(rewards).sum():
                    return played
        if recorded is None:
            fault = "it has no seed" if seed is None else "that gives other rewards than it holds"
            raise UserError(
                f"Episode {number} of {self._name} must be played again in {self._task} for its "
                f"frames, but {fault}. Record it in this environment, with a seed for each reset."
            )
        return recorded

    def _check_spaces(self) -> None:
        own, theirs = self._own, self._set
        inner = own.inner if own else self._env
        needed = own.observed_entries if own else ()
        observed = theirs.observation_space, inner.observation_space
        faults = _differences("observation", *observed, needed)
        faults += _differences("action", theirs.action_space, inner.action_space, ())
        if faults:
            made = self._task if own else f'tstm.make_env("{self._task}")'
            raise UserError(
                f"The data set {self._name} does not fit the task: {'; '.join(faults)}. "
                f"Record one in {made}."
            )
        if own and own.action_repeat > 1:
            raise UserError(
                f"The data set {self._name} has an action for every control step, and this run "
                "holds each for longer. Leave out --env.action-repeat."
            )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (UserError, MemoryError):
            raise
        except Exception as error:  # Minari passes on whatever its formats raise, and asserts
            raise UserError(
                f"The data set {self._name} cannot be read ({type(error).__name__}: {error}). "
                "Check it with `minari show`, or record it again."
            ) from error


def _open(name: str) -> Any:
    """By its id, its folder, or anything in that."""
    from minari import MinariDataset
    from minari.dataset.minari_storage import MinariStorage
    from minari.storage import get_dataset_path

    path = Path(name) if Path(name).is_absolute() else get_dataset_path(name)
    folder = path.parent if path.is_file() else path / "data" if (path / "data").is_dir() else path
    if not (folder / "metadata.json").is_file():
        raise UserError(
            f"There is no Minari data set at {path}. Give --demos its folder, expert:N, or an id "
            "that `minari list local` shows. Fetch a published one with `minari download` first."
        )
    if not {"observation_space", "action_space"} <= MinariStorage.read_raw_metadata(folder).keys():
        raise ValueError("it does not state its spaces")  # Minari would run the code that it names
    return MinariDataset(folder)


def _differences(
    what: str, theirs: gym.Space, ours: gym.Space, needed: tuple[str, ...]
) -> list[str]:
    """An entry that is not `needed` may be missing. If none is named, all are needed."""
    found, faults = {entry_name(path): leaf for path, leaf in leaves(theirs)}, []
    for path, leaf in leaves(ours):
        name = entry_name(path)
        called = f"{what} '{name}'" if name else what
        scaled = what == "action" or name in images_in(ours)
        here = _described(leaf, scaled)
        if name in found and (there := _described(found[name], scaled)) != here:
            faults.append(f"its {called} is {there}, and the task's is {here}")
        elif name not in found and (name in needed or not needed):
            has = ", ".join(map(repr, found)) if "" not in found else "one unnamed array"
            faults.append(f"it has no {called} ({here}), only {has}")
    return faults


def _described(space: gym.Space, scaled: bool) -> str:
    """All that must agree. Bounds matter only for what is `scaled` by them."""
    if not isinstance(space, gym.spaces.Box):
        return str(space)
    if not scaled:
        return f"of shape {space.shape}"
    ends = (end.ravel() if np.ptp(end) else end.flat[:1] for end in (space.low, space.high))
    low, high = (" ".join(f"{number:.5g}" for number in end[:64]) for end in ends)
    return f"of shape {space.shape} from {low} to {high}"


def _as_recorded(
    env: OwnEnv, episode: Any, actions: np.ndarray, rewards: np.ndarray
) -> Demonstration:
    infos = {name: rows for name, rows in (episode.infos or {}).items() if name == "mask"}
    moments = (_row((episode.observations, infos), step) for step in range(len(actions) + 1))
    frames, states, parts = zip(*(env.read(*moment) for moment in moments), strict=True)
    outcome = actions, rewards, bool(episode.terminations[-1])
    return Demonstration(np.stack(frames), *outcome, stacked(states), stacked(parts))


def _row(rows: Any, step: int) -> Any:
    if isinstance(rows, Mapping):
        return {name: _row(entry, step) for name, entry in rows.items()}
    return tuple(_row(entry, step) for entry in rows) if isinstance(rows, tuple) else rows[step]
