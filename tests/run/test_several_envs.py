"""Several episodes in a batch, with episodes of unusual lengths."""

import tiny
import toy

import tstm
from tstm.core.metrics import read_metrics


def train(out, settings, task=toy.TASK):
    named = tiny.SETTINGS | {"loop.envs": 4} | settings
    tstm.train(task, recipe="smoke", settings=named, out=out, threads=1, evaluate=False)
    return read_metrics(out / "rl")


def test_episodes_of_one_step_are_played_side_by_side(tmp_path):
    rows = train(tmp_path, {"env.episode_steps": 1, "labels.episodes": 4})
    assert [row["agent_step"] for row in rows if "return" in row] == list(range(1, 25))
