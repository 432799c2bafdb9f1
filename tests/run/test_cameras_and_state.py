"""Several cameras and a state vector, from the environment to the policy's actions."""

import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import two_eyes
from tiny_methods import tiny
from two_eyes import SENSES, SIZE, STEPS, TASK

import tstm
from tstm.cli.main import main
from tstm.core.runs import RunFolder
from tstm.core.seeds import derive_seed
from tstm.envs.base import start_seed
from tstm.envs.driver import Driver, observed
from tstm.envs.tasks import find_task
from tstm.exporting.write import write_export
from tstm.labels.source import Recorder
from tstm.media.images import read_image
from tstm.media.leaves import DeadLeaves
from tstm.methods import kit
from tstm.methods.sac import Sac
from tstm.methods.table import METHODS
from tstm.recipes.resolve import resolve_recipe
from tstm.rl.collect import Collector
from tstm.rl.feeds import Pairs
from tstm.rl.replay import Replay
from tstm.run.job import EnvFacts
from tstm.run.policy_file import build_learner, load_trained
from tstm.segment.store import build_segmenter

SEEING = {"flip": True, "crop": "0,0,1,0.75,0,0.25,1,1"}
LEARNING = SENSES | {
    "env": SEEING,
    "steps": 500,
    "window": 2,
    "labels": {"episodes": 6},
    "segmenter.teacher": {"epochs": 1, "epoch_batches": 40},
    "segmenter.student": {"epochs": 1, "epoch_batches": 20},
    "refine": {"at": 0.5, "episodes": 2, "teacher_epochs": 1, "student_epochs": 1},
    "view.glimpse.side": 4,
    "networks": {"features": 16, "hidden": 64, "glimpse_hidden": 16},
    "sac": {"batch": 64, "discount": 0.0, "lr": 3e-3, "updates_per_step": 1.0},
    "loop": {"random_steps": 100, "hold": 1},
    "evaluation.episodes": 6,
}


def as_trained():
    return tstm.make_env(TASK, size=SIZE, cameras="side,wrist", state="joints", **SEEING)


def senses(env, count):
    """`count` windows of two frames, and their states."""
    driver = Driver(lambda: env, 5, 2)
    still = lambda *_: np.zeros((1, 3))  # noqa: E731
    seen = [observed(now) for n in range(1, count) for now in driver.play([n], still)]
    return [np.concatenate(each)[:count] for each in zip(*seen, strict=True)]


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    return tstm.train(TASK, settings=LEARNING, out=tmp_path_factory.mktemp("eyes"), threads=1)


def test_it_learns_a_task_that_needs_the_state_and_both_cameras(learned):
    score = learned.scores["scenes"]["train"]
    assert score["mean"] > 0.8 * STEPS  # without one of them, 0.67 at best
    assert score["success"] == 1 and score["mask_iou"] > 0.7
    true = tstm.evaluate(learned, scenes=["train"], episodes=3, true_masks=True, threads=1)
    assert true["scenes"]["train"]["mean"] > 0.7 * STEPS
    assert (learned.path / "preview.gif").exists()


@pytest.fixture(scope="module")
def path(learned, tmp_path_factory):
    about = tstm.export(learned, path := tmp_path_factory.mktemp("export") / "eyes.onnx")
    assert list(about["inputs"]) == ["frames", "state", "cache"]
    assert "2 cameras (side, wrist)" in about["inputs"]["frames"]
    return path


def test_its_export_gives_the_same_actions_masks_and_scores(learned, path):
    ours, exported = tstm.load_policy(learned), tstm.load_policy(path)
    windows, states = senses(as_trained(), 9)
    wanted = ours.act(windows, states)
    assert np.ptp(wanted, axis=0).min() > 1
    np.testing.assert_allclose(exported.act(windows, states), wanted, atol=1e-3)
    for i in range(len(windows)):  # one by one, through the cache
        np.testing.assert_allclose(exported.act(windows[[i]], states[[i]])[0], wanted[i], atol=1e-3)
    np.testing.assert_allclose(
        exported.act(windows[-1:], states[:1]), ours.act(windows[-1:], states[:1]), atol=1e-3
    )
    masks = [tstm.load_segmenter(each).segment(windows[:, :, 1]) for each in (learned, path)]
    assert (masks[0] != masks[1]).mean() < 1e-3
    score, own = (s["scenes"]["train"] for s in (tstm.evaluate(path, threads=1), learned.scores))
    assert score["returns"] == pytest.approx(own["returns"], abs=0.01)
    assert score["mask_iou"] == pytest.approx(own["mask_iou"], abs=0.01)
    with pytest.raises(tstm.UserError, match="takes a state"):
        exported.act(windows)


def test_the_export_stops_the_camera_whose_parts_are_too_small(learned, tmp_path):
    trained = load_trained(RunFolder(learned.path))
    guard = trained.guard._replace(least_part_size=[1e9, 0.0])
    write_export(replace(trained, guard=guard), tmp_path / "strict.onnx", cache=False)
    found = tstm.load_policy(tmp_path / "strict.onnx").run(*senses(as_trained(), 9))
    shares = found["mask"].mean((2, 3))
    assert ((shares[:, 0] > 0) & (found["coverage"][:, 0] == 0)).any()
    assert shares[:, 1].any() and found["coverage"][:, 1] == pytest.approx(shares[:, 1])


def test_the_robots_controller_crops_and_stacks_as_training_did(learned, path):
    robot = runpy.run_path(str(Path(__file__).parents[2] / "examples/robot.py"))
    controller, policy = robot["Controller"](str(path)), tstm.load_policy(learned)
    frames, info = as_trained().reset(seed=1)
    seen, _ = two_eyes.TwoEyes().reset(seed=start_seed(1, 1))
    action, fault = controller([seen[name] for name in controller.cameras], seen["joints"])
    np.testing.assert_allclose(controller.window[-1][:, ::-1].astype(int), frames, atol=1)
    wanted = policy.act(np.stack([frames] * policy.window)[None], info["state"][None])[0]
    np.testing.assert_allclose(action, 2 * wanted, atol=0.02)
    assert fault is None
    both = [seen["side"], seen["wrist"]]
    for arguments, message in [
        ((both, seen["joints"] * np.nan), "not finite"),
        ((both[:1], seen["joints"]), "list of frames: side, wrist"),
        ((both[0], seen["joints"]), "list of frames: side, wrist"),
    ]:
        with pytest.raises(ValueError, match=message):
            controller(*arguments)


def test_a_policy_refuses_what_it_would_misread(learned):
    policy = tstm.load_policy(learned)
    windows, state = senses(as_trained(), 3)
    for arguments, message in [
        ((windows,), r"state of numbers \[3, 2\].*got none"),
        ((windows, state[0]), r"got float32 \[2\]"),
        ((windows, state * np.nan), "NaN"),
        ((windows[:, :, 0], state), r"\[batch, 2, 2, 32, 32, 3\]"),
    ]:
        with pytest.raises(tstm.UserError, match=message):
            policy.act(*arguments)


def filled(method, recipe, changes=None):
    """A learner with an untrained segmenter, and two episodes in its replay."""
    settings = tiny(method, recipe, changes) | {"method": method, "window": 2}
    settings = resolve_recipe(TASK, recipe, SENSES | settings)
    env, segmenter, clips = find_task(TASK).make("train", settings.env), None, None
    if settings.needs.segmenter:
        segmenter = build_segmenter(settings.segmenter.student, 2, settings.env.size)
        segmenter.eval().requires_grad_(False).head.bias.zero_()
    if settings.needs.labels:
        clips = Recorder("", lambda: env, 0, 1, 1).record("", 1, 3, true_masks=True)
    learner, setup = build_learner(settings, EnvFacts.of(env), segmenter, DeadLeaves(), clips=clips)
    replay = Replay(setup.feed, 3, 100, setup.device)
    collector = Collector(lambda: env, learner.policy, setup.feed, 0)
    for _ in range(3):
        replay.add(collector.collect(STEPS, 0)[0].rows)
    return learner, setup, replay, env


@pytest.mark.parametrize("method", [*METHODS, "examples.own_method:ColourMix"])
@pytest.mark.parametrize("recipe", ["paper", "quick"])
def test_every_method_updates_and_acts_on_all_its_senses(method, recipe, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    monkeypatch.setattr("sys.path", list(sys.path))
    learner, _, replay, env = filled(method, recipe)
    assert all(value.isfinite() for value in learner.update(replay).values())
    windows, state = senses(env, 2)
    actions = learner.policy.act(windows, state)
    assert not np.array_equal(learner.policy.act(windows, state + 0.01), actions)
    for camera in range(2):
        other = windows.copy()
        other[:, :, camera] = 255 - other[:, :, camera]
        assert not np.array_equal(learner.policy.act(other, state), actions)
    whole = learner.policy.eval()(torch.tensor(windows), torch.tensor(state)).detach().numpy()
    assert whole == pytest.approx(actions, abs=1e-4)


@pytest.mark.parametrize("recipe", ["paper", "quick"])
@pytest.mark.parametrize("segmentation", [True, False])
def test_the_replay_gives_back_each_cameras_views_and_the_state(recipe, segmentation):
    settings = {"tstm.segmentation": segmentation, "view.warp.share": 0}
    learner, setup, replay, env = filled("tstm", recipe, settings)
    driver = Driver(lambda: env, derive_seed(0, "training episodes"), 2)
    seen = [observed(now) for now in driver.play([1], lambda *_: np.zeros((1, 3)))]
    windows, states = (np.concatenate(each) for each in zip(*seen, strict=True))
    alone = [torch.tensor(windows[:, :, camera]).float().movedim(-1, -3) for camera in range(2)]
    wanted = torch.cat([setup.perception(frames) for frames in alone], 1)
    rows = np.arange(STEPS - 1)
    batch, pairs = (
        replay.transitions(rows),
        setup.feed.pairs(replay, rows, Pairs(2, 0), setup.random),
    )
    close = {"atol": 0.51 if wanted.dim() == 5 else 0.01, "rtol": 0}
    torch.testing.assert_close(batch.views, wanted[:-1], **close)
    torch.testing.assert_close(batch.next_views, wanted[1:], **close)
    torch.testing.assert_close(pairs[:-2], wanted[:-1], **close)
    torch.testing.assert_close(learner.policy.look(windows)[0], wanted, **close)
    np.testing.assert_array_equal(batch.state, states[:-1])
    np.testing.assert_array_equal(batch.next_state, states[1:])
    if not segmentation:  # an overlay keeps half of its own camera's frame
        assert (2 * pairs[-2:] - wanted[:2]).sub(127.5).abs().max() <= 129


def test_second_views_get_the_state_of_their_own_rows():
    learner, _, replay, _ = filled("svea", "quick")
    batch = learner.sac.sample(replay)
    target = learner.sac.target(batch, batch.next_views).with_first(2)
    rows = batch.state[[0, 1, 2, 3, 0, 1]]
    assert torch.equal(target.state, rows)
    scaled = (rows - batch.state.mean(0)) / (batch.state.var(0, correction=0) + 1e-6).sqrt()
    torch.testing.assert_close(learner.sac.with_state(torch.zeros(6, 0)), scaled, atol=1e-3, rtol=0)


def test_labels_from_motion_take_each_cameras_own_background():
    recipe = resolve_recipe(TASK, "quick", SENSES | {"labels": "motion", "labels.episodes": 3})

    class Wandering(two_eyes.TwoEyes):
        def look(self):
            observation, _ = super().look()
            down = self.np_random.integers(-12, 12)
            observation["wrist"][observation["wrist"][..., 0] < 255] = 200
            return observation | {
                n: np.roll(observation[n], down, 0) for n in ("side", "wrist")
            }, {}

    settings = recipe.env.model_copy(update={"episode_steps": 10})
    env = find_task(Wandering)
    recorder = Recorder("", lambda: env.make("train", settings), 0, 1, 1, cameras=2)
    clips = recipe.labels.chosen.clips(recorder, SIZE, 1)
    assert len(clips) == 6
    for clip in clips:
        np.testing.assert_array_equal(clip.masks, clip.frames[..., 0] == 255)


def test_the_preview_shows_each_camera(tmp_path, capsys):
    heights = []
    for cameras in ("side", "side,wrist"):
        flags = ["--env.cameras", cameras, "--env.state", "joints,secret.0:1"]
        assert main(["preview", TASK, *flags, "--out", str(tmp_path / "look.png")]) == 0
        heights.append(len(read_image(tmp_path / "look.png")))
    assert heights[1] > 1.5 * heights[0]
    assert "Cameras: side, wrist\nState: 3 numbers" in capsys.readouterr().out


class Blind(Sac):
    class Still(kit.Actor):
        def forward(self, views):
            return views.new_zeros(len(views), 3)

    def __init__(self, settings, setup):
        super().__init__(settings, setup)
        self.policy = kit.PixelPolicy(setup.perception, self.Still())


def test_an_actor_that_takes_no_state_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(two_eyes, "Blind", Blind, raising=False)
    settings = SENSES | {"view.shrink": 1}
    with pytest.raises(tstm.UserError, match=r"Still .* forward\(self, views, state\)"):
        tstm.train(TASK, method="two_eyes:Blind", settings=settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
