"""What stands beside a score: a suite's scripted controller, or random actions on a user's task."""

import numpy as np

from tstm.core.seeds import derive_seed
from tstm.envs.base import PixelEnv
from tstm.envs.driver import Driver, success_share
from tstm.envs.tasks import Task
from tstm.report.results import RANDOM_ACTIONS


def reference_scores(task: Task, env: PixelEnv, seed: int, episodes: int) -> dict[str, float]:
    """The mean return on these episodes under its name, and any success rate as `NAME_success`."""
    if not (task.controller or task.own):
        return {}
    random = np.random.default_rng(derive_seed(seed, RANDOM_ACTIONS))

    def act(*_: object) -> list[np.ndarray]:
        return [task.controller(env) if task.controller else random.uniform(-1, 1, shape)]

    env.blind, shape = True, env.action_low.shape
    driver, played = Driver(lambda: env, seed), []
    for episode in range(1, episodes + 1):
        list(driver.play([episode], act))
        played += driver.streams
    name = task.controller_name if task.controller else RANDOM_ACTIONS
    share = success_share([stream.success for stream in played])
    scores = {name: float(np.mean([stream.total for stream in played]))}
    return scores | ({} if share is None else {f"{name}_success": share})
