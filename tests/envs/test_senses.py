"""Cameras, state, crops, bodies and constructor arguments of a user's environment."""

import gymnasium as gym
import numpy as np
import pytest
from env_samples import Square, numbered_videos
from two_eyes import SIZE, TASK, TwoEyes

from tstm.core.errors import UserError
from tstm.envs.base import start_seed
from tstm.envs.render.gl import ensure_gl
from tstm.envs.tasks import find_task, make_env

WORLD = """<mujoco><visual><headlight ambient="1 1 1" diffuse="0 0 0" specular="0 0 0"/></visual>
<worldbody>
  <camera name="above" pos="0 0 3"/><camera name="front" pos="0 -3 0" xyaxes="1 0 0 0 0 1"/>
  <geom name="vase" size=".2" pos="-.7 0 0" rgba="0 0 1 1"/>
  <site name="goal" size=".2" pos="0 .6 .6" rgba="1 1 0 1"/>
  <body name="arm"><joint type="slide" axis="1 0 0"/><geom size=".2" rgba="1 0 0 1"/>
    <body name="hand" pos=".6 -.4 0"><geom size=".2" rgba="0 1 0 1"/></body></body>
</worldbody></mujoco>"""
COLOURS = {"vase": (0, 0, 1), "goal": (1, 1, 0), "arm": (1, 0, 0), "hand": (0, 1, 0)}


class Simulated(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, (3,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self):
        ensure_gl()
        import mujoco

        self.model = mujoco.MjModel.from_xml_string(WORLD)
        self.data = mujoco.MjData(self.model)
        mujoco.mj_forward(self.model, self.data)

    def reset(self, *, seed=None, options=None):
        return np.float32([1, 2, 3]), {}


def test_cameras_and_state_come_in_the_order_named():
    env = make_env(TASK, size=SIZE, cameras="wrist,side", state="secret.1:3,joints", masks=True)
    frame, info = env.reset(seed=3)
    theirs, their_info = TwoEyes().reset(seed=start_seed(3, 1))
    assert env.observation_space.contains(frame) and env.render().shape == (SIZE, 2 * SIZE, 3)
    np.testing.assert_array_equal(frame, [theirs["wrist"], theirs["side"]])
    np.testing.assert_array_equal(info["mask"], [their_info["mask"][n] for n in ("wrist", "side")])
    np.testing.assert_array_equal(info["state"], [*theirs["secret"][1:], *theirs["joints"]])
    frame, info = make_env(TASK, size=SIZE, cameras="wrist", masks=True).reset(seed=3)
    np.testing.assert_array_equal(info["mask"], their_info["mask"]["wrist"])
    assert frame.shape == (SIZE, SIZE, 3) and "state" not in info


def test_a_video_lies_behind_every_camera(tmp_path):
    data = numbered_videos(tmp_path)
    env = make_env(TASK, "video_hard", data=data, size=SIZE, cameras="side,wrist", masks=True)
    frame, info = env.reset(seed=0)
    np.testing.assert_array_equal(frame[..., 0], np.where(info["mask"], 255, 200))


@pytest.mark.parametrize("flip", [False, True])
def test_a_crop_is_of_the_upright_picture_and_holds_for_masks(flip):
    top = 0.5 * flip
    crop = (0, top, 0.25, top + 0.5)
    frame, info = make_env(
        Square, size=16, episode_steps=9, crop=crop, flip=flip, masks=True
    ).reset()
    wanted = np.zeros((16, 16), bool)
    wanted[4:12, :8] = True
    np.testing.assert_array_equal(info["mask"], wanted)
    np.testing.assert_array_equal(frame[..., 0] == 255, wanted)


def test_each_camera_may_have_its_own_crop():
    crop = "0,0,0.5,0.5,0.5,0.25,1,0.75"
    frame, _ = make_env(TASK, size=16, cameras="side,wrist", crop=crop).reset(seed=3)
    theirs, _ = TwoEyes().reset(seed=start_seed(3, 1))
    np.testing.assert_array_equal(frame, [theirs["side"][:16, :16], theirs["wrist"][8:24, 16:]])


@pytest.mark.parametrize(
    ("bodies", "kept"),
    [((), {"arm", "hand", "goal"}), ("arm", {"arm", "hand"}), ("hand,vase", {"hand", "vase"})],
)
def test_a_models_cameras_and_bodies_are_chosen_by_name(bodies, kept):
    chosen = {"cameras": "front,above", "bodies": bodies, "state": "1:"}
    frames, info = make_env(Simulated, episode_steps=9, masks=True, **chosen).reset()
    assert info["state"].tolist() == [2, 3]
    for frame, mask in zip(frames, info["mask"], strict=True):
        shown = {name: ((frame > 128) == rgb).all(-1) for name, rgb in COLOURS.items()}
        assert {name for name, pixels in shown.items() if mask[pixels].mean() > 0.5} == kept
    hand_rows = [np.argwhere(((f > 128) == COLOURS["hand"]).all(-1))[:, 0].mean() for f in frames]
    assert hand_rows[0] == pytest.approx(41.5, abs=1) and hand_rows[1] > 50


def test_a_drawn_crop_is_a_closer_look_at_the_same_view():
    chosen = {"cameras": "above", "episode_steps": 9, "masks": True}
    frame, info = make_env(Simulated, size=32, crop="0.5,0.5,1,1", **chosen).reset()
    whole, whole_info = make_env(Simulated, size=64, **chosen).reset()
    np.testing.assert_array_equal(frame, whole[32:, 32:])
    np.testing.assert_array_equal(info["mask"], whole_info["mask"][32:, 32:])


def test_arguments_reach_the_constructor_and_name_the_task():
    task = find_task(f"{TASK}( masks = false, floor=7 )")
    assert task.name == f"{TASK}(floor=7,masks=False)" == find_task(task.name).name
    env = make_env(task.name, cameras="side")
    assert env.reset()[0][0, 0, 2] == 7 and not env.has_masks
    assert (
        make_env("two_eyes:TwoEyes(floor=9)", cameras="side", episode_steps=3).reset()[0][0, 0, 2]
        == 9
    )
    assert make_env("Pendulum-v1(max_episode_steps=7)").episode_steps == 7
    assert find_task("Ant-v5(a=dict(b=top),c=(1, 2))").name == "Ant-v5(a=dict(b='top'),c=(1, 2))"


class OneMask(TwoEyes):
    def look(self):
        observation, info = super().look()
        return observation, {"mask": info["mask"]["side"]}


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        (TASK, {"cameras": "side,wirst"}, "Did you mean 'wrist'"),
        (TASK, {"cameras": "side,side"}, "a camera twice"),
        (TASK, {"cameras": "side", "image_key": "side"}, "takes the place of"),
        (TASK, {"cameras": "side", "state": "joint"}, "Did you mean 'joints'"),
        (TASK, {"cameras": "side", "state": "wrist"}, "Choose from: joints, secret"),
        (TASK, {"cameras": "side", "state": "joints.1:3"}, "not within that entry's 0:2"),
        (TASK, {"cameras": "side", "crop": "8,8,24,24"}, "shares from 0 to 1"),
        (TASK, {"cameras": "side", "crop": "0,0,1"}, "shares from 0 to 1"),
        (TASK, {"cameras": "side", "bodies": "arm"}, "needs a MuJoCo model"),
        (OneMask, {"cameras": "side,wrist"}, "is no dict.*camera 'side'"),
        (Square, {"state": "joints"}, "has no state 'joints'"),
        (Simulated, {"cameras": "above", "state": "joints"}, "Try --env.state 0:3"),
        (Simulated, {"cameras": "abov"}, "Did you mean 'above'"),
        (Simulated, {"cameras": "above", "bodies": "hnd"}, "Did you mean 'hand'"),
        ("Pendulum-v1", {"cameras": "side"}, "has no camera 'side'"),
        ("Pendulum-v1(3)", {}, "Cannot read the arguments"),
        ("Pendulum-v1(g=len(''))", {}, "Cannot read the arguments"),
        ("Pendulum-v1(gee=3)", {}, "unexpected keyword argument 'gee'"),
        ("reach(g=3)", {}, "takes no arguments"),
        ("reach", {"state": "joints"}, "for your own environments"),
    ],
)
def test_slips_are_refused_at_the_start(task, settings, message):
    with pytest.raises(UserError, match=message):
        make_env(task, episode_steps=9, **settings)
