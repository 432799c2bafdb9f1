"""Environments that ignore their seed, share a world, or break Gymnasium's contract."""

import sys

import gymnasium as gym
import numpy as np
import pytest
import tiny
import toy
import unruly
from env_samples import Square, numbered_videos
from gymnasium.spaces import Box, Dict

import tstm
from tstm.envs.base import EnvSettings
from tstm.envs.own import trial
from tstm.envs.render.gl import ensure_gl
from tstm.envs.tasks import find_task

LIMITED = EnvSettings(episode_steps=10)
SHORT = {"env.size": 52, "env.episode_steps": 10, "steps": 20, "loop.random_steps": 10}
SHORT |= {"evaluation.episodes": 4, "evaluation.every": 10, "networks.hidden": 16}


@pytest.fixture(autouse=True)
def port(tmp_path, monkeypatch):
    monkeypatch.setenv("UNRULY_PORT", str(tmp_path / "port"))


def train(task, out, threads=1, envs=4):
    options = {"method": "sac", "recipe": "smoke", "threads": threads}
    return tstm.train(task, out=out, settings=SHORT | {"loop.envs": envs}, **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(unruly.Plain, tmp_path_factory.mktemp("plain"), envs=1)


def score(run, task, **options):
    return tstm.evaluate(run, task=task, **{"threads": 1} | options)["scenes"]["train"]


@pytest.mark.parametrize(
    "habit", ["GlobalNumpy", "GlobalPython", "OwnGenerator", "ModuleGenerator", "Unseeded"]
)
def test_an_ignored_seed_still_decides_the_episodes(run, habit):
    task = f"unruly:{habit}"
    np.random.seed(1)
    first = score(run, task)
    assert np.random.uniform() == np.random.RandomState(1).uniform()  # the caller's is untouched
    assert len(set(first["returns"])) == 4 and first["notes"] == []
    assert score(run, task)["returns"] == first["returns"]
    assert score(run, task, episodes=1)["returns"] == pytest.approx(first["returns"][:1], abs=1e-4)
    assert not set(score(run, task, seed=1)["returns"]) & set(first["returns"])


def test_episodes_that_come_in_order_are_distinct_repeatable_and_not_those_of_training(run):
    first, again = (score(run, "unruly:InOrder", threads=2) for _ in range(2))
    assert len(set(first["returns"])) == 4 and first["returns"] == again["returns"]
    assert "in its own order" in first["notes"][0]
    task, starts = find_task("unruly:InOrder"), []
    for training in (False, True):
        env = task.make("train", LIMITED, training=training)
        starts.append({env.reset() and env.step([0, 0])[1] for _ in range(30)})
    assert len(starts[0] | starts[1]) == 60


@pytest.mark.parametrize(
    ("habit", "distinct", "note"), [("Entropy", 4, "will differ"), ("Constant", 1, "alike")]
)
def test_what_no_seed_can_reach_is_said_beside_the_score(run, habit, distinct, note):
    found = score(run, f"unruly:{habit}")
    assert len(set(np.round(found["returns"], 4))) == distinct and note in found["notes"][0]


@pytest.mark.parametrize("habit", ["SharedWorld", "SharedClock", "ClosesForAll", "SecondCrashes"])
def test_instances_that_cannot_live_side_by_side_play_in_turn(run, habit):
    wanted = run.scores["scenes"]["train"]["returns"]
    assert score(run, f"unruly:{habit}", threads=2)["returns"] == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("habit", ["OneAtATime", "OnceAProcess"])
def test_a_simulator_that_allows_one_instance_trains_and_scores_as_any_other(run, tmp_path, habit):
    found = train(f"unruly:{habit}", tmp_path / "run", threads=2).scores["scenes"]["train"]
    assert found["returns"] == pytest.approx(run.scores["scenes"]["train"]["returns"], abs=1e-4)
    assert not (tmp_path / "port").exists()


def test_a_second_instance_may_hang(monkeypatch):
    monkeypatch.setattr(trial, "PATIENCE", 0)
    assert not find_task("unruly:SecondHangs").conduct(LIMITED).side_by_side


def test_an_ordinary_environment_keeps_its_batches_and_workers():
    assert find_task(toy.TASK).conduct(LIMITED) == trial.Conduct()


def spoilt(**methods):
    """The toy with methods replaced, inside a wrapper as `gymnasium.make` would leave it."""
    return lambda: gym.wrappers.TimeLimit(type("Spoilt", (toy.Toy,), methods)(), 10)


def changed_step(change):
    return spoilt(step=lambda env, action: change(*toy.Toy.step(env, action)))


def failing(error):
    def step(env, action):
        raise error

    return spoilt(step=step)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (changed_step(lambda o, r, a, b, i: (o, r, a, i)), "terminated, truncated, info"),
        (changed_step(lambda o, r, a, b, i: (o, None, a, b, i)), "gave None.*a number"),
        (changed_step(lambda o, r, a, b, i: (o, [r, r], a, b, i)), "a number, two booleans"),
        (changed_step(lambda o, r, a, b, i: (o, r, a, b, None)), "NoneType as its info"),
        (changed_step(lambda o, r, a, b, i: (o, r, a, b, {})), "not at every step"),
        (changed_step(lambda o, *rest: ({"image": o}, *rest)), "object image"),
        (spoilt(reset=lambda env: None), r"reset\(self, \*, seed=None, options=None\)"),
        (spoilt(reset=lambda env, **_: np.zeros((32, 32, 3))), r"ndarray.*\(observation, info\)"),
        (spoilt(__init__=lambda env: None), "has no observation_space|observation_space"),
        (spoilt(backdrop=lambda env: np.full((32, 32, 3), toy.COLOUR)), "one flat colour"),
        (spoilt(look=lambda env: (toy.Toy.look(env)[0] // 50, {})), "flat colour, or nearly"),
        (failing(BrokenPipeError(32, "Broken pipe")), r"test_trial.py:\d+: BrokenPipeError"),
        (failing(ConnectionResetError("gone")), "step of .* ConnectionResetError: gone. Mend"),
        (failing(SystemExit(0)), r"called exit\(0\)"),
    ],
)
def test_a_broken_contract_is_refused_before_anything_is_written(
    tmp_path, monkeypatch, task, message
):
    monkeypatch.setattr(trial, "_apart", lambda *_: None)  # for speed; it ends the same way
    with pytest.raises(tstm.UserError, match=message):
        train(task, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_environment_that_ends_its_process_is_named():
    with pytest.raises(tstm.UserError, match="ended its process with status 0"):
        find_task(spoilt(step=lambda *_: sys.modules["os"]._exit(0))).conduct(LIMITED)


@pytest.mark.parametrize(
    ("space", "encode", "message"),
    [
        (Box(0, 255, (32, 64, 3), np.uint8), lambda x: x / 255, "from 0 to 1.*0 to 255.*flat"),
        (Box(0, 255, (32, 64, 3), np.uint8), lambda x: x // 200, "from 0 to 1.*0 to 255.*flat"),
        (Box(0, 65535, (32, 64, 3), np.uint16), np.uint16, "0 to 255.*0 to 65535"),
        (Box(0, 1, (32, 64, 3)), np.float32, "from 0 to 255.*declared as 0 to 1"),
        (Box(0, 1, (32, 64, 3)), lambda x: x / 127.5 - 1, "from -1 to 1.*declared as 0 to 1"),
        (Box(0, 1, (32, 64, 3)), lambda x: np.where(x == 255, np.nan, x / 255), "NaN"),
    ],
)
def test_pixels_that_do_not_fit_their_bounds_are_refused(space, encode, message):
    with pytest.raises(tstm.UserError, match=message):
        tstm.make_env(lambda: Square(space, encode), episode_steps=9)


def test_noise_may_overshoot_the_bounds():
    noisy = lambda: Square(Box(0, 1, (32, 64, 3)), lambda x: x / 255 * 1.04 - 0.02)  # noqa: E731
    frame, _ = tstm.make_env(noisy, episode_steps=9, size=32).reset()
    np.testing.assert_allclose(frame[-1, -1], (0, 51, 204), atol=5)


def with_mask(change):
    def look(env):
        frame, info = toy.Toy.look(env)
        return frame, {"mask": change(info["mask"])}

    return spoilt(look=look)


def test_object_zero_counts_where_the_background_is_minus_one():
    env = tstm.make_env(with_mask(lambda mask: np.where(mask, 0, -1)), masks=True, size=32)
    frame, info = env.reset(seed=0)
    np.testing.assert_array_equal(info["mask"], (frame == toy.COLOUR).all(-1))


@pytest.mark.parametrize("change", [np.logical_not, np.zeros_like])
def test_masks_that_could_teach_nothing_are_refused(tmp_path, change):
    with pytest.raises(tstm.UserError, match=r'masks of .*info\["mask"\]'):
        tstm.train(with_mask(change), recipe="smoke", settings=tiny.SETTINGS, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_entries_beside_the_image_are_named_unless_the_image_is(caplog):
    space = Dict(eye=Box(0, 255, (32, 64, 3), np.uint8), joints=Box(0, 1, (2,)))
    for key in ("eye", None):
        assert "joints" not in caplog.text
        task = find_task(lambda: Square(space, lambda x: {"eye": x, "joints": np.zeros(2)}))
        task.conduct(EnvSettings(episode_steps=9, image_key=key))
    assert "and not 'joints'" in caplog.text


@pytest.mark.parametrize("plain_steps", [5, 70])
def test_a_background_that_is_plain_only_at_first_has_no_video_scene(run, tmp_path, plain_steps):
    class Zooming(toy.Toy):
        def reset(self, **options):
            self.steps = 0
            return super().reset(**options)

        def look(self):
            self.steps += 1
            self.background = "plain" if self.steps < plain_steps else "clutter"
            return super().look()[0], {}

    data = numbered_videos(tmp_path)
    with pytest.raises(tstm.UserError, match="nor one plain background"):
        env = tstm.make_env(Zooming, "video_hard", data=data, episode_steps=200)
        env.reset()
        for _ in range(200):
            env.step([0, 0])


ROOM = """<mujoco><worldbody><camera name="track" pos="0 0 3"/>
  <body name="table" pos="0 0 -.2"><geom type="box" size="1 1 .1" rgba="0 0 1 1"/></body>
  <body name="peg" pos=".6 .6 0"><geom size=".15" rgba="0 1 0 1"/></body>
  <body name="puck"><joint name="x" type="slide" axis="1 0 0"/>
    <body name="lid"><geom size=".2" rgba="1 0 0 1"/></body></body>
</worldbody><actuator><motor joint="x" ctrlrange="-1 1"/></actuator></mujoco>"""


def test_simulator_masks_leave_furniture_out_and_keep_what_a_reset_moves(tmp_path):
    ensure_gl()
    from gymnasium.envs.mujoco import MujocoEnv

    class Room(MujocoEnv):
        def reset_model(self):
            self.model.body("peg").pos[0] = self.np_random.uniform(-0.6, 0.6)
            self.set_state(self.init_qpos, self.init_qvel)
            return np.zeros(1)

    (tmp_path / "room.xml").write_text(ROOM)
    make = lambda: Room(str(tmp_path / "room.xml"), 1, Box(0, 1, (1,)))  # noqa: E731
    frame, info = tstm.make_env(make, masks=True, episode_steps=5).reset(seed=0)
    puck, peg, table = (frame[..., c] > 0.6 * frame.sum(-1) for c in range(3))
    assert table.mean() > 0.4 and info["mask"][table].mean() < 0.01
    assert info["mask"][puck].mean() > 0.95 and info["mask"][peg].mean() > 0.95
