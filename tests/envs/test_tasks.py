import os
import subprocess
import sys

import cloudpickle
import gymnasium as gym
import pytest
from env_samples import Square

from tstm.core.errors import UserError
from tstm.envs.base import EnvSettings
from tstm.envs.data import data_folder
from tstm.envs.render.gl import ensure_gl
from tstm.envs.suites import dmc
from tstm.envs.tasks import find_task, make_env


def run(code, cwd=None, **variables):
    unset = ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY", "WAYLAND_DISPLAY")
    inherited = {key: value for key, value in os.environ.items() if key not in unset}
    command = [sys.executable, "-P", "-c", code]
    return subprocess.run(
        command, env=inherited | variables, cwd=cwd, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("Walker-Walk", "walker_walk"),
        ("REACH", "reach"),
        ("humanoid_cmu_run", "humanoid_CMU_run"),
        ("pendulum_v1", "Pendulum-v1"),
    ],
)
def test_names_ignore_case_and_dashes(typed, name):
    task = cloudpickle.loads(cloudpickle.dumps(find_task(typed)))
    assert (task.name, task.scenes[0]) == (name, "train")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: find_task("cartpole_swingp"), "Did you mean 'cartpole_swingup'"),
        (lambda: find_task("Pendulum-v9"), "Did you mean 'Pendulum-v1'"),
        (lambda: find_task("no_such_module:Arm-v0"), "no_such_module.*cannot be imported"),
        (lambda: find_task("envs/arm.py:Arm-v0"), "no module name"),
        (lambda: find_task(Square()), "pass lambda"),
        (lambda: make_env("reach", "test6"), "Unknown scene 'test6'"),
        (lambda: make_env("reach", sise=64), "Did you mean 'size'"),
        (lambda: make_env("reach", size=5000), "size is 5000.*512"),
        (lambda: make_env("reach", flip=True), "flip is for your own environments"),
        (lambda: find_task("reach").make("test1", training=True), "'train' only"),
        (lambda: make_env("lqr_lqr_2_1"), "unbounded actions"),
    ],
)
def test_mistakes_are_refused_with_their_cause(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_the_table_lists_the_whole_suite():
    ensure_gl()
    suite = pytest.importorskip("dm_control.suite")
    assert set(dmc.SUITE.tasks) == {f"{domain}_{task}" for domain, task in suite.ALL_TASKS}


def test_data_folder_is_the_given_one_then_the_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("TSTM_DATA", str(tmp_path / "set"))
    assert (data_folder(tmp_path), data_folder(None)) == (tmp_path, tmp_path / "set")
    with pytest.raises(UserError, match="does not exist"):
        data_folder(tmp_path / "typo")


def test_only_video_scenes_miss_the_videos(tmp_path):
    task = find_task("walker_walk")
    advice = {scene: task.missing(scene, tmp_path) for scene in task.scenes}
    assert [scene for scene in advice if advice[scene]] == ["video_easy", "video_hard"]
    assert "tstm data get dmcgb" in advice["video_hard"]
    with pytest.raises(UserError, match="tstm data get dmcgb"):
        task.make("video_hard", EnvSettings(), data=tmp_path)


def test_names_resolve_without_the_simulator_and_a_bad_backend_gives_one_message():
    result = run(
        """
import sys
from tstm.core.errors import UserError
from tstm.envs.tasks import find_task
task = find_task("walker_walk")
assert not {"mujoco", "dm_control", "torch"} & set(sys.modules)
try:
    find_task("reach").make()
except UserError as error:
    print(error)
""",
        MUJOCO_GL="nonsense",
    )
    assert result.stderr == ""
    assert "MUJOCO_GL=nonsense is set" in result.stdout
    assert "apt-get install" in result.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has backends to try in turn")
def test_no_working_backend_says_what_to_install():
    result = run(
        "from tstm.envs.render.gl import ensure_gl; ensure_gl()", PYOPENGL_PLATFORM="nonsense"
    )
    assert "UserError: No OpenGL backend works" in result.stderr
    assert "apt-get install" in result.stderr


def test_a_backend_is_found_without_a_display_and_unclosed_envs_exit_silently():
    result = run("""
from tstm.envs.extras import lack
from tstm.envs.tasks import make_env
suites = {"dmc": "cartpole_swingup", "metaworld": "metaworld_push"}
names = ["reach", *(suites[s] for s in suites if not lack(s)), "Pendulum-v1", "InvertedPendulum-v5"]
envs = [make_env(name, size=16) for name in names]
assert all(env.reset()[0].std() > 0 for env in envs)
""")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_a_module_in_the_working_folder_supplies_ids_and_factories(tmp_path):
    (tmp_path / "my_arm.py").write_text(
        "import gymnasium as gym\n"
        "from gymnasium.envs.classic_control import PendulumEnv\n"
        "gym.register('MyArm-v0', PendulumEnv, max_episode_steps=7)\n"
        "def make(): return gym.make('MyArm-v0', render_mode='rgb_array')\n"
    )
    result = run(
        """
from tstm.envs.tasks import find_task
for name in "my_arm:myarm-v0", "my_arm:make":
    print(find_task(name).name, find_task(name).make().episode_steps)
""",
        cwd=tmp_path,
    )
    assert result.stdout.split() == ["my_arm:MyArm-v0", "7", "my_arm:make", "7"], result.stderr


def test_an_id_registered_at_run_time_travels_with_its_task():
    gym.register("Square-v0", Square, max_episode_steps=5)
    sent = cloudpickle.dumps(find_task("Square-v0"))
    del gym.registry["Square-v0"]
    assert cloudpickle.loads(sent).make().episode_steps == 5
