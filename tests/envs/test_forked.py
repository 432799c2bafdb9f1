"""AsyncVectorEnv over make_env, with a renderer that has threads of its own."""

import os
import subprocess
import sys

import pytest

from tstm.envs.extras import lack

CODE = """
from functools import partial
import gymnasium as gym, numpy as np, tstm

gym.register("OnlyHere-v0", "gymnasium.envs.mujoco.reacher_v5:ReacherEnv", max_episode_steps=3)
def wrapped():
    inner = gym.make("Hopper-v5", render_mode="rgb_array", width=32, height=32, camera_id=0)
    return gym.wrappers.AddRenderObservation(inner)

def play(kind):
    envs = kind(2 * [partial(tstm.make_env, TASK, size=32, masks=True, episode_steps=2)])
    envs.action_space.seed(0)
    steps = [envs.reset(seed=3), *(envs.step(envs.action_space.sample()) for _ in range(4))]
    seen = steps, envs.render(), envs.get_attr("action_repeat")
    envs.close()
    return seen

still_open = tstm.make_env("InvertedPendulum-v5", size=16)
before = still_open.reset(seed=0)[0]
forked = play(gym.vector.AsyncVectorEnv)
np.testing.assert_equal(forked, play(gym.vector.SyncVectorEnv))
assert forked[0][0][0].std() > 0 and (still_open.reset(seed=0)[0] == before).all()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
@pytest.mark.parametrize("task", ["'reach'", "'cartpole_swingup'", "'OnlyHere-v0'", "wrapped"])
def test_forked_environments_give_what_those_in_the_parent_do(task):
    if "cartpole" in task and lack("dmc"):
        pytest.skip("needs dm_control")
    variables = {key: value for key, value in os.environ.items() if key != "LP_NUM_THREADS"}
    command = ["timeout", "200", sys.executable, "-P", "-c", CODE.replace("TASK", task)]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
