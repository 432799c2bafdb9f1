"""The scenes `camera` and `light`, against models that were edited to match."""

import gymnasium as gym
import numpy as np
import pytest
import toy
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tstm.core.errors import UserError
from tstm.envs.disturbances import disturbance_of
from tstm.envs.render.gl import ensure_gl
from tstm.envs.tasks import find_task, make_env

XML = """<mujoco><visual><headlight active="0"/></visual><worldbody>
  <light directional="true" dir="0 0.6 -0.8" castshadow="false" ambient=".1 .1 .1"/>
  <camera pos="0 -2 1" xyaxes="1 0 0 0 0 1"/>
  <geom type="plane" size="3 3 1" rgba=".3 .5 .4 1"/>
  <body pos="0 0 1"><joint type="slide" axis="1 0 0"/><geom size=".4"/></body>
</worldbody></mujoco>"""


class Ball(gym.Env):
    """A plain Gymnasium environment that draws frames and masks with MuJoCo's own renderer."""

    observation_space = gym.spaces.Box(0, 255, (84, 84, 3), np.uint8)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self):
        ensure_gl()
        import mujoco

        self.model = mujoco.MjModel.from_xml_string(XML)
        self.data, self.renderer = mujoco.MjData(self.model), mujoco.Renderer(self.model, 84, 84)

    def reset(self, *, seed=None, options=None):
        self.data.qpos[:] = 0
        return self.look()

    def step(self, action):
        self.data.qpos[:] += 0.2 * action
        frame, info = self.look()
        return frame, 0.0, False, False, info

    def look(self):
        import mujoco

        mujoco.mj_forward(self.model, self.data)
        self.renderer.update_scene(self.data, 0)
        frame = self.renderer.render()
        self.renderer.enable_segmentation_rendering()
        ids = self.renderer.render()[..., 0]
        self.renderer.disable_segmentation_rendering()
        return frame, {"mask": ids == 1}

    def close(self):
        self.renderer.close()


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 2**32 - 1), st.integers(1, 1000))
def test_every_draw_is_within_its_limits(seed, episode):
    camera, light = (disturbance_of(scene, seed, episode) for scene in ("camera", "light"))
    assert np.abs(Rotation.from_matrix(camera.turn).as_euler("YXZ", degrees=True)).max() <= 3
    assert np.linalg.norm(camera.move) <= 0.03 and camera.lighting is None
    assert 0 <= light.lighting.degrees <= 30 and np.abs(light.lighting.gains - 1).max() <= 0.4
    assert (light.turn == np.eye(3)).all() and not light.move.any()


def test_the_draws_fill_their_ranges():
    cameras = [disturbance_of("camera", 0, episode) for episode in range(200)]
    lights = [disturbance_of("light", 0, episode).lighting for episode in range(200)]
    angles = Rotation.from_matrix([c.turn for c in cameras]).as_euler("YXZ", degrees=True)
    assert np.ptp(angles, axis=0).min() > 5.8
    assert max(np.linalg.norm(camera.move) for camera in cameras) > 0.029
    assert np.ptp([light.gains for light in lights], axis=0).min() > 0.77
    assert max(light.degrees for light in lights) > 29


@pytest.mark.parametrize("scene", ["camera", "light"])
def test_an_environment_with_its_own_renderer_looks_like_an_edited_model(scene):
    env = make_env(Ball, scene, masks=True, episode_steps=3)
    env.reset(seed=5, options={"episode": 2})
    frame, *_, info = env.step([1])
    env.close()

    edited, drawn = Ball(), disturbance_of(scene, 5, 2)
    edited.data.qpos[:] = 0.2
    plain, model = edited.look()[0], edited.model
    facing = Rotation.from_quat(model.cam_quat[0], scalar_first=True)
    model.cam_pos[0] += facing.apply(2 * drawn.move)  # the ball starts 2 m away
    model.cam_quat[0] = (facing * Rotation.from_matrix(drawn.turn)).as_quat(scalar_first=True)
    if light := drawn.lighting:
        axis = np.cross(model.light_dir[0], light.towards)
        turn = Rotation.from_rotvec(light.degrees * axis / np.linalg.norm(axis), degrees=True)
        model.light_dir[0] = turn.apply(model.light_dir[0])
        for colour in (model.light_ambient, model.light_diffuse, model.light_specular):
            colour *= light.gains
    expected, truth = edited.look()
    edited.close()
    assert np.abs(frame.astype(int) - expected).mean() < 0.02
    assert np.abs(frame.astype(int) - plain).mean() > 1
    assert (info["mask"] != truth["mask"]).sum() <= 1


@pytest.mark.parametrize("task", ["reach", "cartpole_balance", "InvertedPendulum-v5"])
def test_only_the_picture_changes_and_anew_in_each_episode(task):
    def play(env, episode):
        env.reset(seed=1, options={"episode": episode})
        frame, reward, *_, info = env.step(np.full(env.action_space.shape, 0.1))
        return frame.tobytes(), info["mask"].tobytes(), reward

    seen = {}
    for scene in ("train", "camera", "light"):
        with make_env(task, scene, masks=True, size=48) as env:
            seen[scene], _, again = (play(env, episode) for episode in (2, 1, 2))
            assert again == seen[scene]
    same = {s: [a == b for a, b in zip(seen[s], seen["train"], strict=True)] for s in seen}
    assert (same["camera"], same["light"]) == ([False, False, True], [False, True, True])
    assert not {"camera", "light"} & set(find_task(task).scenes)


def test_a_task_that_mujoco_does_not_draw_is_refused():
    with pytest.raises(UserError, match="needs frames that MuJoCo draws"):
        make_env(toy.TASK, "camera")
