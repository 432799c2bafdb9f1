"""A turned camera is found and undone, in Python and in the export, and another scene is let be."""

import shutil
from dataclasses import replace

import cv2
import gymnasium as gym
import numpy as np
import pytest
import tiny
import torch
import toy

import tstm
from tstm.cli.main import main
from tstm.core.runs import RunFolder
from tstm.envs.disturbances import turned
from tstm.exporting.write import write_export
from tstm.media.leaves import DeadLeaves
from tstm.policy.acting import PixelPolicy
from tstm.policy.level import Leveller
from tstm.policy.levelled import LevelledPolicy
from tstm.policy.settings import LevelSettings
from tstm.run.policy_file import load_trained

SIZE, WIDE, ROOM = 64, 192, "toy:ToyRoom-v0"


def photograph(world, turn, size=SIZE, aspect=1, crop=(0, 0, 1, 1)):
    """What a pinhole camera with a view of 45 degrees sees of a flat picture three frames wide."""
    focal = SIZE / 2 / np.tan(np.radians(22.5))

    lens = np.array([[focal, 0, -(WIDE - 1) / 2], [0, -focal, -(WIDE - 1) / 2], [0, 0, -1]])
    left, top, right, bottom = crop
    wide, high = aspect * SIZE * (right - left) / size, SIZE * (bottom - top) / size
    x, y = aspect * SIZE * (left - 0.5) + wide / 2, SIZE * (0.5 - top) - high / 2
    rays = np.array([[wide, 0, x], [0, -high, y], [0, 0, -focal]])
    matrix = lens @ turned(*turn) @ rays
    return cv2.warpPerspective(world, matrix, (size, size), flags=cv2.WARP_INVERSE_MAP + 1)


def world_of(seed):
    tiles = np.random.default_rng(seed).integers(256, size=(6, 3), dtype="u1")
    which = np.random.default_rng(seed).integers(6, size=(20, 20))
    return cv2.GaussianBlur(cv2.resize(tiles[which], (WIDE, WIDE), interpolation=0), (5, 5), 0)


def as_windows(frames):
    return torch.tensor(np.array(frames)).movedim(-1, 1)[:, None].float()


def learned(world, size=SIZE, *shape):
    leveller = Leveller(LevelSettings(), size, *shape)
    leveller.learn(as_windows(40 * [photograph(world, (0, 0, 0), size, *shape)])[:, 0], 0)
    return leveller


def test_any_turn_is_found_and_its_frame_is_turned_back():
    world, rng = world_of(0), np.random.default_rng(0)
    leveller, turns = learned(world), rng.uniform(-1, 1, (20, 3)) * (11, 11, 178)
    windows = as_windows([photograph(world, turn) for turn in turns])
    found = leveller.turn_of(windows)
    assert np.abs(found.numpy() - turns).max() < 2.5
    straight = as_windows([photograph(world, (0, 0, 0))])
    assert (windows - straight).abs().mean() > 50
    assert (leveller.level(windows, torch.tensor(turns).float()) - straight).abs().mean() < 4
    there_and_back = leveller.warp(leveller.warp(windows, found), found, back=True)
    assert (there_and_back - windows)[..., 28:36, 28:36].abs().mean() < 8


@pytest.mark.parametrize(
    "shape", [(4 / 3,), (16 / 9,), (3 / 4,), (4 / 3, (0.125, 0, 0.875, 1)), (1.5, (0.2, 0.1, 1, 1))]
)
def test_a_turn_is_found_in_a_picture_that_was_cropped_or_squashed(shape):
    world, turns = world_of(0), np.random.default_rng(1).uniform(-1, 1, (8, 3)) * (4, 4, 178)
    windows = as_windows([photograph(world, turn, SIZE, *shape) for turn in turns])
    assert np.abs(learned(world, SIZE, *shape).turn_of(windows).numpy() - turns).max() < 2.5


@pytest.mark.parametrize("gain", [0.5, 0.75, 1.4])
def test_a_turn_is_found_in_a_darker_or_brighter_room(gain):
    world = (0.7 * world_of(0)).astype("u1")
    turns = np.random.default_rng(2).uniform(-1, 1, (8, 3)) * (6, 6, 178)
    windows = gain * as_windows([photograph(world, turn) for turn in turns])
    assert np.abs(learned(world).turn_of(windows).numpy() - turns).max() < 2.5


def test_a_level_camera_and_other_scenes_are_left_as_they_are():
    world = world_of(0)
    others = [photograph(world_of(seed), (3, 3, 40)) for seed in range(1, 9)]
    others += [*DeadLeaves().draw(np.random.default_rng(0), 8, SIZE), np.zeros_like(others[0])]
    leveller, windows = learned(world), as_windows([photograph(world, (0, 0, 0)), *others])
    turns = leveller.turn_of(windows)
    assert not turns.any() and torch.equal(leveller.level(windows, turns), windows)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("level") / "run"
    assert main(tiny.command(folder, "--view.level.enabled", "true", task=ROOM)) == 0
    return folder


def test_a_run_keeps_its_training_scene_and_trains_as_it_would_without(run, tmp_path):
    assert main(tiny.command(tmp_path, task=ROOM)) == 0
    policy, plain = tstm.load_policy(run), tstm.load_policy(tmp_path)
    assert isinstance(policy, LevelledPolicy) and not isinstance(plain, LevelledPolicy)
    assert policy.leveller.scene[:, 0, 0].tolist() == toy.Toy("room").backdrop()[0, 0].tolist()
    weights = zip(policy.actor.parameters(), plain.actor.parameters(), strict=True)
    assert all(torch.equal(ours, theirs) for ours, theirs in weights)
    assert tstm.export(run, tmp_path / "policy.onnx")["levelled"]
    with pytest.raises(tstm.UserError, match="is not this policy"):
        tstm.export(tmp_path, tmp_path / "policy.onnx")


def test_a_finished_run_is_given_the_leveller_that_it_would_have_had(run, tmp_path, capsys):
    def train(*flags):
        return main(tiny.command(tmp_path, *flags, task=ROOM))

    assert train() == 0
    plain = (tmp_path / "policy.safetensors").read_bytes()
    (tmp_path / "rl/replay").rename(tmp_path / "aside")
    before = tiny.contents(tmp_path)
    assert train("--view.level.enabled", "true") == 2
    assert "cannot be given a leveller" in capsys.readouterr().err
    assert tiny.contents(tmp_path) == before

    (tmp_path / "aside").rename(tmp_path / "rl/replay")
    assert train("--view.level.enabled", "true") == 0
    assert (tmp_path / "earlier/1/policy.safetensors").read_bytes() == plain
    ours, theirs = (tstm.load_policy(path).state_dict() for path in (tmp_path, run))
    assert ours.keys() == theirs.keys() and all(torch.equal(ours[n], theirs[n]) for n in ours)
    assert "earlier_steps" not in RunFolder(tmp_path).record()


def test_a_leveller_changes_only_when_asked(run, tmp_path):
    copy, on = shutil.copytree(run, tmp_path / "run"), ("--view.level.enabled", "true")
    assert main(tiny.command(copy, task=ROOM)) == 2
    assert main(tiny.command(copy, *on, "--view.level.roll", "10", task=ROOM)) == 0
    assert main(tiny.command(copy, *on, task=ROOM)) == 2
    assert tstm.load_policy(copy).leveller.rolls.tolist() == [-10, -5, 0, 5, 10]


def test_on_a_plain_background_the_agents_moves_are_not_taken_for_the_cameras(tmp_path, capsys):
    assert main(tiny.command(tmp_path, "--view.level.enabled", "true")) == 0
    assert "too few landmarks" in capsys.readouterr().err
    assert not isinstance(tstm.load_policy(tmp_path), LevelledPolicy)


def test_policy_and_export_act_on_turned_frames_as_on_level_ones(run, tmp_path):
    trained, world = load_trained(RunFolder(run)), world_of(1)
    policy = LevelledPolicy(trained.policy, learned(world, 32))
    policy.perception.segmenter.head.bias += 3
    level = np.array([3 * [photograph(world, (0, 0, 0), 32)]])
    rolled = np.concatenate([np.rot90(level, quarters, (2, 3)) for quarters in range(4)])
    actions, masks = policy.act(rolled), policy.segment(rolled)
    unlevelled = PixelPolicy(policy.perception, policy.actor).act(rolled)
    assert np.ptp(actions, axis=0).max() < np.ptp(unlevelled, axis=0).max() / 5
    assert 0.05 < masks.mean() < 0.95
    for i in range(1, 4):
        assert (np.rot90(masks[0], i) != masks[i]).mean() < (masks[0] != masks[i]).mean() / 3
    assert policy(torch.tensor(rolled)).numpy() == pytest.approx(actions, abs=1e-5)

    write_export(replace(trained, policy=policy), tmp_path / "policy.onnx")
    exported = tstm.load_policy(tmp_path / "policy.onnx")
    windows = np.concatenate([rolled, [3 * [photograph(world, (6, -4, 25), 32)]]])
    assert exported.act(windows) == pytest.approx(policy.act(windows), abs=1e-3)
    assert (exported.segment(rolled) != masks).mean() < 0.01


def test_several_cameras_are_refused(tmp_path, capsys):
    words = ["train", toy.TASK, "--recipe", "any_view", "--env.cameras", "left,right"]
    assert main([*words, "--out", str(tmp_path / "run")]) == 2
    assert "takes one camera" in capsys.readouterr().err


class Wide(gym.ObservationWrapper):
    observation_space = gym.spaces.Box(0, 255, (toy.SIZE, 2 * toy.SIZE, 3), np.uint8)

    def observation(self, frame):
        return frame.repeat(2, 1)

    def reset(self, **options):
        frame, info = super().reset(**options)
        return frame, {"mask": info["mask"].repeat(2, 1)}

    def step(self, action):
        *outcome, info = super().step(action)
        return *outcome, {"mask": info["mask"].repeat(2, 1)}


def wide():
    return Wide(gym.make(ROOM))


def test_a_run_knows_the_shape_of_its_cameras_picture(tmp_path):
    settings = tiny.SETTINGS | {"view.level.enabled": True, "env.crop": (0, 0, 0.75, 1)}
    tstm.train(wide, recipe="smoke", settings=settings, out=tmp_path, threads=1, evaluate=False)
    edges = tstm.load_policy(tmp_path).leveller.edges / np.tan(np.radians(22.5))
    assert edges.flatten().tolist() == pytest.approx([-2, 1, 1, -1])


def test_a_view_that_training_seldom_had_is_levelled_too():
    world, other = world_of(0), world_of(0)
    other[WIDE // 2 :] = np.roll(other[WIDE // 2 :], 15, 1)
    frames = [photograph(each, (0, 0, 0)) for each in 34 * [world] + 6 * [other]]
    leveller = Leveller(LevelSettings(), SIZE)
    leveller.learn(as_windows(frames)[:, 0], 0)
    found = leveller.turn_of(as_windows([photograph(other, (0, 0, 70))]))
    assert found[0].tolist() == pytest.approx([0, 0, 70], abs=2.5)


@pytest.mark.parametrize(("rows", "roll"), [(20, 0), (26, 0), (40, 180), (SIZE, 180)])
def test_a_rare_view_does_not_let_a_strip_of_the_scene_turn_a_strange_frame(rows, roll):
    world, rare = world_of(0), world_of(0)
    rare[WIDE // 2 - 12 :] = np.roll(rare[WIDE // 2 - 12 :], 15, 1)
    leveller = Leveller(LevelSettings(), SIZE)
    frames = [photograph(each, (0, 0, 0)) for each in 34 * [world] + 6 * [rare]]
    leveller.learn(as_windows(frames)[:, 0], 0)
    partly = photograph(world, (0, 0, 180))
    partly[rows:] = 250, 0, 250
    found = leveller.turn_of(as_windows([partly, photograph(rare, (0, 0, 70))]))
    assert found.abs().numpy() == pytest.approx(np.array([[0, 0, roll], [0, 0, 70]]), abs=2.5)
