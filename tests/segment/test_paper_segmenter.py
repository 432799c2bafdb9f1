"""The paper's teacher and student: their sizes, their layers and their losses."""

import copy
import dataclasses
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tiny import OnePicture

from tstm.core.errors import UserError
from tstm.core.types import Clip
from tstm.kernels.accelerate import fast
from tstm.recipes.resolve import resolve_recipe
from tstm.segment.fit import Lesson, fit, learning_rate_share
from tstm.segment.losses import dice_loss, segmentation_loss
from tstm.segment.network import Seen
from tstm.segment.settings import ModelSettings
from tstm.segment.store import build_segmenter, read_segmenter, save_segmenter
from tstm.segment.windows import WindowSet, split_clips
from tstm.tensors.randomness import CPU


def segmenter_settings(recipe, **overrides):
    return resolve_recipe("walker_walk", recipe, {"segmenter": overrides}).segmenter


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def lesson_of(settings):
    frames = (255 * noise(6, 16, 16, 3)).byte().numpy()
    windows = WindowSet([Clip(frames, frames[..., 0] > 150)], 3)
    return Lesson(settings, windows, windows, OnePicture(90), CPU)


@pytest.mark.parametrize(
    ("recipe", "teacher", "student"), [("paper", 10_178_945, 175_937), ("code", 1_269_633, 37_121)]
)
def test_parameter_counts(recipe, teacher, student):
    settings = segmenter_settings(recipe)
    for model, expected in ((settings.teacher, teacher), (settings.student, student)):
        assert sum(w.numel() for w in build_segmenter(model, 5, 84).parameters()) == expected


def plain_logits(network, windows):
    """The layer table, one frame after another."""
    states, logits = {}, []
    for frame in (windows / 255).unbind(1):
        x = F.max_pool2d(F.relu(network.down1(frame)), 2)
        x = F.relu(network.down3(F.max_pool2d(F.relu(network.down2(x)), 2)))
        for lstm in network.lstms:
            h, c = states.get(lstm, (0 * x, 0 * x))
            i, f, o, g = lstm.gates(torch.cat([x, h], 1)).chunk(4, 1)
            c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
            x = torch.sigmoid(o) * torch.tanh(c)
            states[lstm] = x, c
        for conv in (network.up1, network.up2):
            x = F.relu(conv(x.repeat_interleave(2, 2).repeat_interleave(2, 3)))
        logits.append(network.head(x)[:, 0])
    return torch.stack(logits, 1)


@pytest.mark.parametrize("recipe", ["paper", "code"])
def test_the_student_follows_the_layer_table_and_survives_saving(recipe, tmp_path):
    network = build_segmenter(segmenter_settings(recipe).student, 4, 24).requires_grad_(False)
    for weight in network.parameters():
        weight *= 3
    save_segmenter(tmp_path / "student", network)
    windows = (255 * noise(2, 4, 3, 24, 24)).round()
    expected = plain_logits(network, windows)
    for version in (network, fast(read_segmenter(tmp_path / "student"))):
        with torch.no_grad():
            torch.testing.assert_close(version(windows), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("recipe", ["paper", "quick"])
def test_a_mask_depends_on_earlier_frames_and_never_on_later_ones(recipe):
    network = build_segmenter(segmenter_settings(recipe).student, 3, 32).eval()
    windows = (255 * noise(1, 3, 3, 32, 32)).requires_grad_()
    network(windows)[:, 1].sum().backward()
    assert [bool(frame.any()) for frame in windows.grad[0]] == [True, True, False]


def test_dice_is_averaged_over_frames_and_two_empty_masks_agree():
    found = torch.tensor([[[1.0, 0, 0]], [[0.0, 0, 0]]])
    truth = torch.tensor([[[1.0, 1, 1]], [[0.0, 0, 0]]])
    assert dice_loss(found, truth).item() == pytest.approx((0.5 + 0) / 2, abs=1e-5)


def test_void_pixels_count_as_if_they_were_not_there():
    logits, labels = 4 * noise(2, 4, 6) - 2, (noise(2, 6, 4).mT > 0.5).float()
    known = (torch.arange(6) < 4).float().expand(2, 4, 6)
    cropped = segmentation_loss(logits[..., :4], labels[..., :4], 0.5)
    torch.testing.assert_close(segmentation_loss(logits, labels, 0.5, known), cropped)


@pytest.mark.parametrize(("recipe", "kd_scale"), [("paper", 1), ("code", 16)])
def test_teachers_and_students_losses(recipe, kd_scale):
    lesson = lesson_of(segmenter_settings(recipe))
    batch = lesson.training.batch(np.array([1, 4]), CPU)
    ours, theirs = 12 * noise(2, 2, 3, 16, 16) - 6

    def sigmoid(logits):
        return 1 / (1 + np.exp(-logits.double().numpy()))

    u, y = sigmoid(ours).reshape(6, -1), batch.labels.numpy().reshape(6, -1)
    bce = -np.mean(y * np.log(u) + (1 - y) * np.log(1 - u))
    dice = np.mean(1 - (2 * (u * y).sum(1) + 1e-5) / (u.sum(1) + y.sum(1) + 1e-5))
    kd = np.mean((sigmoid(ours / 4) - sigmoid(theirs / 4)) ** 2)
    alone = 0.5 * bce + 0.5 * dice
    assert lesson.loss(Seen(ours), batch).item() == pytest.approx(alone, rel=1e-5)
    taught = lesson.loss(Seen(ours), batch, Seen(theirs)).item()
    assert taught == pytest.approx(0.7 * kd_scale * kd + 0.3 * alone, rel=1e-5)


def test_distilling_moves_every_weight_of_the_student_and_none_of_the_teacher(tmp_path):
    lesson = lesson_of(segmenter_settings("paper", kd_weight=1.0))
    model = ModelSettings(channels=(8, 8, 8), epochs=1, batch=3)
    teacher, student = (build_segmenter(model, 3, 16, seed) for seed in (1, 2))
    fit(student, model, lesson, tmp_path / "snapshot", 0, teacher)
    for network, seed, moves in ((teacher, 1, False), (student, 2, True)):
        start = build_segmenter(model, 3, 16, seed)
        assert set(map(torch.equal, network.parameters(), start.parameters())) == {not moves}


def test_the_best_epoch_is_kept(tmp_path):
    lesson = lesson_of(segmenter_settings("paper"))
    lesson = dataclasses.replace(lesson, validation=copy.deepcopy(lesson.validation))
    lesson.training.masks[:], lesson.validation.masks[:] = True, False  # each epoch does harm
    model = ModelSettings(channels=(4, 4, 4), epochs=3, batch=6, lr=0.01)
    network = build_segmenter(model, 3, 16)
    losses = [row["loss"] for row in fit(network, model, lesson, tmp_path / "snapshot", 0)]
    assert min(losses) < losses[-1]
    assert lesson.validate(network)["loss"] == pytest.approx(min(losses))


def test_a_loss_that_is_not_finite_stops_training_before_it_is_saved(tmp_path):
    model = ModelSettings(channels=(4, 4, 4), epochs=2, epoch_batches=1, batch=2)
    network = build_segmenter(model, 3, 16)
    network.head.bias.data.fill_(math.nan)
    with pytest.raises(UserError, match=r"validation loss .* is nan after epoch 1"):
        fit(network, model, lesson_of(segmenter_settings("paper")), tmp_path / "snapshot", 0)
    assert not list(tmp_path.iterdir())


def test_the_rate_halves_when_torchs_own_scheduler_would():
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.5, patience=5)
    losses = [2 + math.sin(epoch) - 0.5 * (epoch > 20) for epoch in range(45)]
    for done, loss in enumerate(losses, 1):
        scheduler.step(loss)
        assert learning_rate_share("plateau", 0, losses[:done]) == optimiser.param_groups[0]["lr"]
    assert optimiser.param_groups[0]["lr"] <= 0.25


def numbered_clip(*numbers):
    frames = np.array(numbers, np.uint8)[:, None, None, None] + np.zeros((4, 4, 3), np.uint8)
    return Clip(frames, frames[..., 0] % 2 == 1)


def test_windows_repeat_a_clips_first_frame_and_keep_their_labels():
    batch = WindowSet([numbered_clip(1, 2, 3), numbered_clip(8, 9)], 3).batch(np.arange(5), CPU)
    shown = batch.frames[:, :, 0, 0, 0]
    assert shown.tolist() == [[1, 1, 1], [1, 1, 2], [1, 2, 3], [8, 8, 8], [8, 8, 9]]
    assert torch.equal(batch.labels[:, :, 0, 0], shown % 2)


@pytest.mark.parametrize("share", [0.0, 0.75])
def test_a_short_batch_has_the_newest_two_frames_with_their_labels(share):
    settings = segmenter_settings("smoke", short=share, augment="none", still=0, warp={"share": 0})
    windows = WindowSet([numbered_clip(1, 2, 3, 4, 5)], 5)
    network, shown = build_segmenter(settings.student, 5, windows.masks.shape[-1]), []

    class Watched(Lesson):
        def loss(self, seen, batch, *more):
            shown.append(batch.frames[0, :, 0, 0, 0].tolist())
            assert batch.labels[0, :, 0, 0].tolist() == [number % 2 for number in shown[-1]]
            return super().loss(seen, batch, *more)

    lesson, rng = Watched(settings, windows, windows, OnePicture(90), CPU), np.random.default_rng(0)
    for _ in range(80):
        lesson.learn(network, None, np.array([4]), rng, map)
    assert shown.count([4, 5]) + shown.count([1, 2, 3, 4, 5]) == 80
    assert shown.count([4, 5]) / 80 == pytest.approx(share, rel=0.2)


def test_a_fifth_of_the_episodes_is_held_out_whole():
    clips = [numbered_clip(n, n) for n in range(50)]
    training, validation = split_clips(clips, 0.2, seed=0)
    assert (len(training), len(validation)) == (40, 10)
    assert sorted(clip.frames.max() for clip in training + validation) == list(range(50))


def test_void_pixels_do_not_count_in_validation():
    class Everything(torch.nn.Module):
        parts = ()

        def see(self, frames):
            return Seen(torch.ones_like(frames[:, :, 0]))

    masks, void = np.zeros((2, 2, 16, 16), bool)
    masks[:, :4], void[:, 8:] = True, True
    windows = WindowSet([Clip(np.zeros((2, 16, 16, 3), np.uint8), masks, void)], 2)
    lesson = Lesson(segmenter_settings("paper"), windows, windows, OnePicture(90), CPU)
    assert lesson.validate(Everything())["iou"] == pytest.approx(4 / 8)
