"""Make a user's environments in the way that their trial found safe."""

import atexit
from contextlib import suppress
from functools import partial
from pathlib import Path

from tstm.core.console import log
from tstm.core.errors import UserError
from tstm.envs.base import EnvSettings, PixelEnv
from tstm.envs.own import gym_ids
from tstm.envs.own.contract import Checked
from tstm.envs.own.env import OwnEnv
from tstm.envs.own.trial import Conduct, try_out
from tstm.envs.render.gl import prepare_gl

_FIRST_IN_ORDER = {False: 10, True: 110}
"""Where order decides the episodes: the resets before the first one in evaluation, and in
training. So the two do not meet, and a scene that needs more resets to set up starts alike."""
_tried: dict[tuple[int, str | None, str], tuple[object, Conduct]] = {}
_kept: dict[tuple[int, str | None, str], Checked] = {}
"""The one instance of each simulator that allows no other in this process."""


class OwnTask:
    """Builds the environments of a Gymnasium id or a factory. The first one is preceded by the
    trial, whose findings travel to workers."""

    def __init__(self, name: str, maker: gym_ids.Maker, by_name: bool) -> None:
        """`by_name`: a worker must import the module for itself."""
        prepare_gl()  # for the workers too
        self.name, self.source = name, gym_ids.digest(name, maker)
        self._source: gym_ids.Source = name if by_name else maker
        self._key = id(maker), self.source, name
        self.conduct = _tried[self._key][1] if self._key in _tried else None
        self._maker = maker

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_maker": None}

    def tried(self, settings: EnvSettings) -> Conduct:
        if self.conduct is None:
            make = partial(gym_ids.make, self._source, self.name, settings)
            self.conduct, left = try_out(make, self.name, settings)
            _tried[self._key] = self._maker, self.conduct  # held, so that its id stays its own
            if left is not None:
                self._keep(left)
            self._announce(self.conduct, settings)
        return self.conduct

    def __call__(
        self, scene: str, settings: EnvSettings, data: Path | None, training: bool
    ) -> PixelEnv:
        conduct = self.tried(settings)
        make = partial(gym_ids.make, self._source, self.name, settings)
        if not conduct.reopens and self._key not in _kept:
            self._keep(make())
        env = OwnEnv(
            make() if conduct.reopens else _kept[self._key],
            scene,
            settings,
            data,
            skipped=_FIRST_IN_ORDER[training] if conduct.follows == "order" else None,
            borrowed=not conduct.reopens,
        )
        env.notes += conduct.notes()
        return env

    def _keep(self, env: Checked) -> None:
        _kept[self._key] = env
        atexit.register(_close, env)

    def _announce(self, conduct: Conduct, settings: EnvSettings) -> None:
        if conduct.follows != "seed":
            log.warning(
                "%s ignores the seed of reset, or keeps state between episodes, so a seed does not "
                "decide its episodes. They are played in turn, in one instance.",
                self.name,
            )
        elif not conduct.side_by_side:
            log.info("Instances of %s cannot live side by side, so one plays at a time.", self.name)
        if conduct.unread and not (settings.image_key or settings.cameras or settings.state):
            log.warning(
                "The policy sees only the image of %s, and not %s. Give it those that the robot "
                "can know with --env.state, or name the image alone with --env.cameras.",
                self.name,
                ", ".join(f"'{entry}'" for entry in conduct.unread),
            )


def _close(env: Checked) -> None:
    with suppress(UserError):
        env.close()
