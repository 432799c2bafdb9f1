"""An export's limits on coverage are those of its run, and a failed camera lies outside them."""

import numpy as np
import pytest
import tiny
import torch
import toy

import tstm
from tstm.augment.absence import without_agent
from tstm.augment.settings import SwapSettings
from tstm.core.runs import RunFolder
from tstm.media.leaves import DeadLeaves
from tstm.policy.settings import GlimpseSettings
from tstm.policy.views import Glimpse
from tstm.rl.guard import RECENT, guard_of, with_newest
from tstm.run.policy_file import load_trained
from tstm.segment.losses import stray_loss
from tstm.tensors.randomness import Randomness


@pytest.mark.parametrize(
    ("shares", "limits"),
    [
        ([], (0.002, 0.9)),
        ([0.0] + 500 * [0.04] + 500 * [0.06] + [1.0], (0.02, 0.12)),
        (9 * [0.6], (0.3, 0.8)),
        (9 * [0.0], (0.005, 0.005)),
    ],
)
def test_limits_are_twice_as_wide_as_what_was_usual_and_never_pass_nothing(shares, limits):
    sizes = np.float32([[[share, np.inf]] for share in shares])
    assert guard_of(sizes, 10) == (pytest.approx(limits), [0])


@pytest.mark.parametrize(
    ("sizes", "least"),
    [
        (500 * [60] + 900 * [np.inf], 20),
        ([1] + 500 * [60], 20),
        (20 * [5] + 500 * [60], 5),
        (100 * [60] + 900 * [np.inf], 0),
    ],
)
def test_parts_may_shrink_to_a_third_or_as_far_as_they_often_did(sizes, least):
    found = guard_of(np.float32([[[0.1, size]] for size in sizes]), 10)
    assert found.least_part_size == [least]


def test_parts_are_judged_only_in_the_middle_of_the_picture():
    masks, poses = torch.zeros(3, 1, 60, 60), torch.zeros(3, 1, 2, 6)
    masks[:2, :, 40:50, 25:35], masks[2, :, 25:35, 50:] = 1, 1
    poses[..., 5] = torch.tensor([[[9.0, 4.0]], [[9.0, 1.0]], [[9.0, 1.0]]])
    glimpse = Glimpse(60, GlimpseSettings(), parts=2)
    views = glimpse(torch.ones(3, 1, 3, 60, 60), masks, poses)[:, 0]
    assert glimpse.part_size(views).tolist() == pytest.approx([36, 9, np.inf])


def test_old_masks_are_forgotten_and_each_camera_has_its_own_limits():
    newer = np.full((RECENT, 2, 2), [(0.1, 30), (0.02, 12)], "f4")
    limits, least = guard_of(with_newest(np.ones_like(newer), newer), 84)
    np.testing.assert_allclose(limits, [[0.05, 0.01], [0.2, 0.04]], rtol=1e-6)
    assert least == [10, 4]


def test_only_frames_with_no_agent_have_a_stray_loss():
    logits, labels = torch.randn(3, 2, 4, 4, generator=Randomness(0).torch), torch.ones(3, 2, 4, 4)
    labels[1] = 0
    found = (1 / (1 + np.exp(-logits[1].numpy()))).mean((1, 2))
    assert stray_loss(logits, labels) == pytest.approx(0.2 * np.log(1 + 200 * found).sum() / 6)


def test_nothing_of_the_agent_is_left_in_a_window_without_it():
    windows, masks = torch.zeros(64, 2, 3, 16, 16), torch.zeros(64, 2, 16, 16)
    windows[..., 0, 4:12, 4:12], masks[..., 4:12, 4:12] = 255, 1
    grey = tiny.OnePicture((90, 90, 90))
    found = without_agent(windows, masks, grey, SwapSettings(keep=1), Randomness(0))
    red = found[:, :, 0]
    assert found.shape == windows.shape and found.min() >= 0 and found.max() <= 255
    assert (red[..., 4:12, 4:12].mean((2, 3)) - red.mean((2, 3))).abs().max() < 30
    assert (red.std((2, 3)) > 20).any() and (red.mean((2, 3)) - 90).abs().max() > 60


def test_the_guard_passes_the_task_and_stops_a_failed_camera(tmp_path):
    lesson = {"segmenter.teacher.epoch_batches": 120, "segmenter.teacher.batch": 4, "window": 2}
    lesson |= {"segmenter.student.epoch_batches": 20, "segmenter.student.batch": 4}
    settings = toy.SMALL | lesson | {"refine.at": None, "segmenter.empty": 0.2}
    settings |= {"steps": 1500, "sac.updates_per_step": 0.01}  # enough masks in the middle
    run = tstm.train(
        toy.TASK, recipe="smoke", settings=settings, out=tmp_path / "run", threads=1, evaluate=False
    )
    low, high = tstm.export(run, tmp_path / "policy.onnx", cache=False)["coverage_limits"]
    assert (low, high) == pytest.approx(np.array([0.5, 2]) * toy.SIDE**2 / toy.SIZE**2, rel=0.3)
    policy = tstm.load_policy(tmp_path / "policy.onnx")

    def stopped(frames):
        coverage = policy.run(np.stack([frames, frames], 1))["coverage"]
        return ((coverage < low) | (coverage > high)).mean()

    rng, env = np.random.default_rng(0), toy.Toy("stripes")
    assert stopped(np.array([env.reset(seed=seed)[0] for seed in range(20)])) == 0
    assert stopped(np.uint8([0, 128, 255])[:, None, None, None] * np.ones((32, 32, 3), "u1")) == 1
    assert stopped(rng.integers(256, size=(20, 32, 32, 3), dtype="u1")) == 1
    assert stopped(DeadLeaves().draw(rng, 40, 32)) >= 0.9

    guard = load_trained(RunFolder(run.path)).guard
    assert guard.coverage_limits == [low, high]
    (least,) = guard.least_part_size  # a third of the soft mask, which is wider than the square
    assert 1 / 4 < least / toy.SIDE**2 < 2 / 3
    (run.path / "policy.safetensors").unlink()  # as if it had stopped at its last snapshot
    (run.path / "rl" / "done.json").unlink()
    assert load_trained(RunFolder(run.path)).guard == guard
