"""A user's awkward environment, from preview through training and scoring to the robot."""

import json
import runpy
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import toy
from env_samples import numbered_videos
from PIL import Image

import tstm
from tstm.cli.main import main
from tstm.core.errors import UserError
from tstm.core.types import slide_window, start_window
from tstm.media.masks import PALETTE
from tstm.media.resize import resize

ROBOT = Path(__file__).parents[2] / "examples" / "robot.py"
LOW, HIGH = np.float32([0, -4]), np.float32([10, -3])
DECLARED = toy.SMALL | {"env.flip": True, "env.channel_order": "bgr", "env.episode_steps": 10}
WITHOUT_TORCH = """
import runpy, sys
sys.modules.update(dict.fromkeys(["torch", "tstm", "mujoco", "gymnasium", "cv2", "onnx"]))
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class Awkward(gym.Wrapper):
    """The toy task upside down, as float BGR with channels first, in a Dict, in one buffer."""

    def __init__(self, background="plain"):
        super().__init__(toy.Toy(background))
        self.buffer = np.zeros((3, toy.SIZE, toy.SIZE), np.float32)
        camera = gym.spaces.Box(0, 1, self.buffer.shape)
        self.observation_space = gym.spaces.Dict(camera=camera, joints=gym.spaces.Box(0, 1, (2,)))
        self.action_space = gym.spaces.Box(LOW, HIGH)
        self.delivered, self.received = [], []

    def reset(self, **options):
        self.delivered.clear()
        return self.spoil(*self.env.reset(**options))

    def step(self, action):
        assert self.action_space.contains(action)
        self.received.append(action)
        frame, *outcome, info = self.env.step(2 * (action - LOW) / (HIGH - LOW) - 1)
        observation, info = self.spoil(frame, info)
        return observation, *outcome, info

    def spoil(self, frame, info):
        self.delivered.append(frame[::-1, :, ::-1])
        self.buffer[:] = self.delivered[-1].transpose(2, 0, 1) / 255
        return {"camera": self.buffer, "joints": np.zeros(2)}, {"mask": info["mask"][::-1]}


def signed():
    return toy.Signed(Awkward())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("awkward") / "run"
    run = tstm.train(lambda: Awkward(), recipe="smoke", settings=DECLARED, out=out, threads=1)
    tstm.export(run, out.parent / "policy.onnx")
    return run


def test_it_trains_to_the_policy_of_the_plain_environment(run, toy_run):
    ours, plain = (tstm.load_segmenter(folder).state_dict() for folder in (run, toy_run))
    for name, weight in plain.items():
        np.testing.assert_allclose(ours[name], weight, atol=0.02)
    wanted = json.loads((toy_run / "evaluation.json").read_text())["scenes"]["train"]
    assert run.scores["scenes"]["train"]["mask_iou"] == pytest.approx(wanted["mask_iou"], abs=0.05)


def test_the_robot_repeats_a_whole_episode_without_torch(run, tmp_path):
    raw, policy = Awkward(), tstm.load_policy(run)
    env = tstm.make_env(lambda: raw, **{k.removeprefix("env."): v for k, v in DECLARED.items()})
    window, truncated = start_window(env.reset(seed=3)[0], policy.window), False
    while not truncated:
        frame, _, _, truncated, _ = env.step(policy.act(window[None])[0])
        window = slide_window(window, frame)
    np.save(tmp_path / "frames.npy", raw.delivered[:-1])
    words = [ROBOT, run.path.parent / "policy.onnx", tmp_path / "frames.npy"]
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, *words], text=True)
    actions = np.loadtxt(printed.splitlines())
    assert actions.shape == (10, 2) and actions[:, 0].std() > 1e-3
    np.testing.assert_allclose(actions, raw.received, atol=1e-4, rtol=0)


def test_the_robot_scales_frames_as_training_does_and_reports_a_failed_mask(run):
    robot = runpy.run_path(str(ROBOT))
    for sides in ((75, 110), (24, 24), (20, 110), (110, 13), (32, 31), (64, 64)):
        frame = np.random.default_rng(0).integers(0, 256, (*sides, 3), np.uint8)
        wanted = resize(frame, 32, 32).astype(int)
        np.testing.assert_allclose(robot["shrink"](frame, 32), wanted, atol=1)
    controller = robot["Controller"](str(run.path.parent / "policy.onnx"))
    for controller.limits, fault in (([1.1, 2], "empty"), ([-2, -1], "full"), ([0, 1], None)):
        assert controller(frame)[1] == fault
    for wrong in (frame / 255, frame[..., 0], frame.T):
        with pytest.raises(ValueError, match="uint8"):
            controller(wrong)
    with pytest.raises(ValueError, match="reads 0 numbers of state, not 2"):
        controller(frame, [1, 2])


def test_a_run_from_a_lambda_is_scored_in_the_environment_that_is_named(run, tmp_path):
    subjects = run, run.path.parent / "policy.onnx"
    for subject in subjects:
        with pytest.raises(UserError, match="--task "):
            tstm.evaluate(subject)
        scores = tstm.evaluate(subject, task=Awkward, threads=1)["scenes"]["train"]
        assert scores["returns"] == pytest.approx(
            run.scores["scenes"]["train"]["returns"], abs=1e-3
        )
    ours, exported = (
        tstm.evaluate(subject, task=signed, episodes=3, threads=1)["scenes"]["train"]["returns"]
        for subject in subjects
    )
    assert np.ptp(ours) > 0.01 and exported == pytest.approx(ours, abs=1e-3)
    data = numbered_videos(tmp_path)
    scenes = tstm.evaluate(run, task=lambda: Awkward("stripes"), data=data, threads=1)["scenes"]
    assert list(scenes) == ["train", "video_easy", "video_hard"]


def test_a_lambda_must_name_its_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="out="):
        tstm.train(lambda: Awkward(), recipe="smoke", settings=DECLARED)
    assert not list(tmp_path.iterdir())


def test_a_factory_may_hold_one_environment_that_cannot_be_pickled(tmp_path, caplog):
    options = {"settings": DECLARED | {"loop.envs": 1}, "threads": 1, "evaluate": False}
    run = tstm.train(lambda: Awkward(), recipe="smoke", out=tmp_path / "usual", **options)
    only = Awkward()
    only.lock = threading.Lock()
    options = {"settings": DECLARED, "threads": 2}
    again = tstm.train(lambda: only, recipe="smoke", out=tmp_path / "only", **options)
    found, wanted = (
        tstm.evaluate(subject, task=task, scenes=["train"], episodes=4, threads=threads)
        for subject, task, threads in ((again, lambda: toy.Signed(only), 2), (run, signed, 1))
    )
    returns = wanted["scenes"]["train"]["returns"]
    assert found["scenes"]["train"]["returns"] == pytest.approx(returns, abs=1e-4)
    assert np.ptp(returns) > 0.01 and "one plays at a time" in caplog.text


def test_other_action_bounds_are_pointed_out(run, caplog):
    tstm.evaluate(run, task=Awkward, scenes=["train"], episodes=1)
    assert "bounds" not in caplog.text
    tstm.evaluate(run, task=toy.TASK, scenes=["train"], episodes=1)
    assert "other action bounds" in caplog.text


@pytest.mark.parametrize("exported", [False, True])
def test_threads_may_share_a_policy(run, exported):
    policy = tstm.load_policy(run.path.parent / "policy.onnx" if exported else run)
    frames = np.random.default_rng(0).integers(0, 256, (2, 60, 32, 32, 3), np.uint8)

    def play(clip):
        return [policy.act(clip[None, t : t + policy.window]) for t in range(50)]

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(play, frames))
    np.testing.assert_allclose(together, [play(clip) for clip in frames], atol=1e-5)


def test_video_scenes_are_judged_with_the_runs_own_settings(run, tmp_path, caplog):
    class Unmasked(Awkward):  # it has no time limit, so it can be made only with those settings
        def spoil(self, frame, info):
            return super().spoil(frame, info)[0], {}

    data = numbered_videos(tmp_path)
    result = tstm.evaluate(run, task=lambda: Unmasked("clutter"), data=data, threads=1)
    assert list(result["scenes"]) == ["train"] and "plain background" in caplog.text


def test_the_preview_shows_a_flip_and_a_channel_order_until_they_are_declared(tmp_path):
    def first_panel(task, settings):
        tstm.preview(task, tmp_path / "look.png", recipe="smoke", settings=settings)
        return np.array(Image.open(tmp_path / "look.png"))[50:218, :168]

    plain = first_panel(toy.TASK, toy.SMALL)
    assert (plain == toy.COLOUR).all(-1).any()
    np.testing.assert_array_equal(first_panel(Awkward, DECLARED), plain)
    undeclared = first_panel(Awkward, toy.SMALL)
    np.testing.assert_array_equal(undeclared[..., ::-1].max((0, 1)), plain.max((0, 1)))
    assert (undeclared[..., ::-1] != plain).any()
    both = np.array(Image.open(tmp_path / "look.png"))[-168:, 510:678]
    np.testing.assert_array_equal(both, plain)


class Numbered(toy.Toy):
    def look(self):
        frame, info = super().look()
        mask = 3 * info["mask"]
        mask[:4, :4] = 252
        return frame, {"mask": mask}


def test_the_preview_lists_the_parts_and_colours_them(tmp_path):
    found = tstm.preview(Numbered, tmp_path / "look.png", recipe="smoke", settings=toy.SMALL)
    picture = np.array(Image.open(tmp_path / "look.png"))
    assert found["parts"] == [3, 252]
    assert all((picture == PALETTE[part]).all(-1).sum() > 1000 for part in (3, 252))


def test_pendulum_falls_back_to_motion_unless_the_simulator_is_asked_for(tmp_path, capsys):
    words = ["Pendulum-v1", "--recipe", "smoke", "--env.size", "32"]
    train = ["train", *words, "--threads", "1", "--out", str(tmp_path / "run")]
    preview = ["preview", *words, "--out", str(tmp_path / "look.png")]
    (tmp_path / "own.toml").write_text('labels = "simulator"')
    for command in (train, preview):
        for explicit in (["--labels", "simulator"], ["--recipe", str(tmp_path / "own.toml")]):
            assert main(command + explicit) == 2
            assert "--labels motion" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["own.toml"]
    for command in (preview, train, train):
        assert main(command) == 0
        assert "labels come from motion" in capsys.readouterr().err
    record = json.loads((tmp_path / "run" / "run.json").read_text())
    assert record["settings"]["labels"]["source"] == "motion"


def test_a_mujoco_environment_trains_with_no_data_folder_at_all(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TSTM_DATA", str(tmp_path / "absent"))
    words = ["train", "InvertedPendulum-v5", *toy.SMOKE[2:], "--out", str(tmp_path / "run")]
    assert main([*words, "--json"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["scenes"]["train"]["mask_iou"] is not None
    assert "tstm data get dmcgb" in printed.err and "motion" not in printed.err
