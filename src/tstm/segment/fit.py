"""Train a teacher, or a student with or without one. Resumes from its last epoch."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tstm.augment.absence import without_agent
from tstm.augment.basic import overlay
from tstm.augment.swap import compose, swap
from tstm.augment.warp import warp
from tstm.core.console import progress
from tstm.core.errors import UserError
from tstm.core.seeds import derive_seed
from tstm.core.types import Images, mask_iou
from tstm.segment.losses import distillation_loss, segmentation_loss, stray_loss
from tstm.segment.muon import Muon
from tstm.segment.network import Seen, SegmenterNetwork
from tstm.segment.parts import FAINT, TAUGHT, cover, overlap_loss, part_loss, poses
from tstm.segment.settings import ModelSettings, SegmenterSettings
from tstm.segment.windows import LabelledWindows, WindowSet
from tstm.tensors.checkpoint import load_checkpoint, load_optimiser, save_checkpoint
from tstm.tensors.device import cpu_threads
from tstm.tensors.randomness import Randomness

PATIENCE = 5
SHORT = 2
"""Frames in the windows of a `short` batch."""
CPU_PASS = 4
"""Windows in one pass on a CPU, where a whole batch of the paper's teacher would take 15 GB."""
GPU_PASS = 32 * 5 * 84**2
"""Pixels in one pass on a GPU: 32 of the paper's windows, for which its teacher takes 3.3 GB."""


@dataclass(frozen=True)
class Lesson:
    """What teacher and student both learn from."""

    settings: SegmenterSettings
    training: WindowSet
    validation: WindowSet
    images: Images
    device: torch.device
    compose: Callable[..., Tensor] = compose
    """What pastes the agent in a swap."""

    @property
    def pass_size(self) -> int:
        """The most windows that go through a network at once."""
        if self.device.type == "cpu":
            return CPU_PASS
        pixels = self.training.windows.shape[1] * self.training.masks[0].size
        return max(1, GPU_PASS // pixels)

    def augment(
        self, batch: LabelledWindows, overlaid: bool, random: Randomness
    ) -> LabelledWindows:
        settings = self.settings
        if settings.warp.share or settings.warp.crop:
            marks = {"labels": batch.labels, "parts": batch.parts}
            marks["known"] = None if batch.known is None else 1 - batch.known  # 0 beyond the frame
            given = {name: mark for name, mark in marks.items() if mark is not None}
            frames, maps = warp(batch.frames, list(given.values()), settings.warp, random)
            batch = batch._replace(frames=frames, **dict(zip(given, maps, strict=True)))
            batch = batch._replace(known=None if batch.known is None else 1 - batch.known)
        frames = batch.frames
        if settings.augment == "swap":
            frames = swap(frames, batch.labels, self.images, settings.swap, random, self.compose)
            if settings.empty:
                return self._emptied(batch._replace(frames=frames), random)
        elif settings.augment == "overlay" and overlaid:
            frames = overlay(frames, self.images, random, settings.overlay == "flicker")
        return batch._replace(frames=frames)

    def _emptied(self, batch: LabelledWindows, random: Randomness) -> LabelledWindows:
        rows = np.flatnonzero(random.numpy.random(len(batch.frames)) < self.settings.empty).tolist()
        if not rows:
            return batch
        frames, labels = batch.frames.clone(), batch.labels.clone()
        found = frames[rows], labels[rows]
        frames[rows] = without_agent(*found, self.images, self.settings.swap, random, self.compose)
        labels[rows] = 0
        parts = None if batch.parts is None else batch.parts * (labels > 0)
        return batch._replace(frames=frames, labels=labels, parts=parts)

    def loss(
        self,
        seen: Seen,
        batch: LabelledWindows,
        taught: Seen | None = None,
        parts: Sequence[int] = (),
    ) -> Tensor:
        """`taught` is what the teacher saw, and `parts` are the numbers of the maps."""
        settings = self.settings
        loss = segmentation_loss(
            seen.logits, batch.labels, settings.bce_weight, batch.known, settings.positive_weight
        )
        if settings.empty:
            loss = loss + stray_loss(seen.logits, batch.labels, batch.known)
        if taught is not None:
            kd = distillation_loss(seen.logits, taught.logits, settings.kd_temperature)
            loss = settings.kd_weight * (settings.kd_scale * kd) + (1 - settings.kd_weight) * loss
        if seen.maps is None:
            return loss
        newest = slice(-seen.maps.shape[1], None)
        numbers = None if batch.parts is None else batch.parts[:, newest]
        true, blend = cover(batch.labels[:, newest], numbers, parts), None
        if settings.part_loss == "overlap":
            own = batch.labels[:, newest, None]
            if numbers is not None and tuple(parts) != (0,):
                own = torch.stack([numbers == number for number in parts], 2).float()
            known = None if batch.known is None else batch.known[:, newest]
            overlap = overlap_loss(seen.logits[:, newest], seen.maps, true, own, known)
            return loss + settings.part_weight * overlap
        if taught is not None and taught.maps is not None:
            blend = true.lerp(taught.maps.clamp(FAINT, 0).exp(), settings.kd_weight)
        return loss + settings.part_weight * part_loss(seen.maps, true, blend)

    def learn(
        self,
        network: SegmenterNetwork,
        teacher: SegmenterNetwork | None,
        numbers: np.ndarray,
        rng: np.random.Generator,
        spread: Callable,
    ) -> None:
        """Set the network's gradients to those of one augmented batch.

        The batch is cut into parts, to bound the memory. On a CPU `spread` maps them over
        threads. That scales better than threads inside each small operation, bears a busy
        machine, and gives the same numbers on any number of cores.
        """
        parameters, overlaid = list(network.parameters()), rng.random() < 0.5
        short = self.settings.short and rng.random() < self.settings.short

        def gradients(part: np.ndarray, seed: int) -> tuple[Tensor, ...]:
            random = Randomness(int(seed), self.device)
            still = random.numpy.random(len(part)) < self.settings.still
            batch = self.training.batch(part, self.device, still)
            batch = self.augment(batch.newest(SHORT) if short else batch, overlaid, random)
            with torch.no_grad():
                taught = teacher.see(batch.frames, mapped=TAUGHT) if teacher else None
            seen = network.see(batch.frames, mapped=TAUGHT)
            loss = self.loss(seen, batch, taught, network.parts) * len(part) / len(numbers)
            return torch.autograd.grad(loss, parameters)

        count = max(2 if self.device.type == "cpu" else 1, math.ceil(len(numbers) / self.pass_size))
        parts = np.array_split(numbers, min(count, len(numbers)))
        totals = [torch.zeros_like(parameter) for parameter in parameters]
        for found in spread(gradients, parts, rng.integers(2**32, size=len(parts))):
            torch._foreach_add_(totals, found)
        for parameter, total in zip(parameters, totals, strict=True):
            parameter.grad = total

    @torch.no_grad()
    def validate(self, network: SegmenterNetwork) -> dict[str, float]:
        """Loss, and IoU and Dice a frame, on held-out windows without augmentation.

        With parts, also the mean distance in pixels from each one's centroid to the true one.
        """
        network.eval()
        count = min(len(self.validation), self.settings.validation_windows or len(self.validation))
        numbers = np.linspace(0, len(self.validation) - 1, count).round().astype(int)
        loss, ious, misses = 0.0, [], []
        for part in np.array_split(numbers, math.ceil(count / self.pass_size)):
            batch = self.validation.batch(part, self.device)
            logits, maps = seen = network.see(batch.frames)
            loss += self.loss(seen, batch, parts=network.parts).item() * len(part) / count
            if maps is not None:
                true = cover(batch.labels, batch.parts, network.parts)
                gaps = (poses(maps) - poses(true.log()))[..., :2].norm(dim=-1)
                misses += gaps[true.sum((-2, -1)) > 0].tolist()
            known = True if batch.known is None else batch.known > 0
            found, truth = (logits > 0) & known, (batch.labels > 0) & known
            ious.append(mask_iou(found.cpu().numpy(), truth.cpu().numpy()))
        iou = np.concatenate(ious)
        dice = 2 * iou / (1 + iou)
        scores = {"loss": loss, "iou": float(iou.mean()), "dice": float(dice.mean())}
        return scores | ({"part_error": float(np.mean(misses))} if misses else {})


def fit(
    network: SegmenterNetwork,
    model: ModelSettings,
    lesson: Lesson,
    snapshot: Path,
    seed: int,
    teacher: SegmenterNetwork | None = None,
) -> list[dict[str, float]]:
    """Train `network` in place, freeze it, and return each epoch's validation scores."""
    network.to(lesson.device).requires_grad_(True)
    adam = partial(torch.optim.Adam, network.parameters(), fused=True)
    uses_muon = model.optimiser == "muon"
    optimiser = Muon(network, model.lr, model.muon_rate) if uses_muon else adam(model.lr)
    history: list[dict[str, float]] = []
    kept: dict[str, Any] = {}
    if snapshot.exists():
        state = load_checkpoint(snapshot, "Delete it to restart this stage alone.")
        network.load_state_dict(state["weights"])
        load_optimiser(optimiser, state["optimiser"])
        history, kept = state["history"], state["kept"]

    batches = model.epoch_batches or math.ceil(len(lesson.training) / model.batch)
    total = model.epochs * batches
    threads = torch.get_num_threads()
    with (
        progress(snapshot.parent.name, total, "batches", len(history) * batches) as bar,
        cpu_threads(1),
        ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool,
    ):
        spread = pool.map if threads > 1 and lesson.device.type == "cpu" else map
        for epoch in range(len(history), model.epochs):
            rng = np.random.default_rng(derive_seed(seed, epoch))
            losses = [row["loss"] for row in history]
            network.train()
            for i, numbers in enumerate(_shuffled(len(lesson.training), model, rng)):
                share = learning_rate_share(model.schedule, (epoch * batches + i) / total, losses)
                optimiser.param_groups[0]["lr"] = model.lr * share
                lesson.learn(network, teacher, numbers, rng, spread)
                optimiser.step()
                bar.update()
            history.append(lesson.validate(network))
            if not math.isfinite(loss := history[-1]["loss"]):
                raise UserError(
                    f"Training diverged: the validation loss of {snapshot.parent.name} is {loss} "
                    f"after epoch {epoch + 1}. Lower --segmenter.teacher.lr or "
                    "--segmenter.student.lr in a new run."
                )
            bar.set_postfix(iou=history[-1]["iou"], refresh=False)
            weights = network.state_dict()
            if model.schedule == "decay" or history[-1]["loss"] < min(losses, default=math.inf):
                kept = {name: tensor.clone() for name, tensor in weights.items()}
            state = {"weights": weights, "optimiser": optimiser.state_dict()}
            save_checkpoint(snapshot, state | {"history": history, "kept": kept})
    network.load_state_dict(kept)
    network.eval().requires_grad_(False)
    return history


def learning_rate_share(schedule: str, done: float, validation_losses: list[float]) -> float:
    """The factor on the learning rate, `done` (0..1) of the way through training."""
    if schedule == "decay":
        return min(0.05 + done / 0.03, 1.0, (1 - done) / 0.6)
    share, best, stalled = 1.0, math.inf, 0
    for loss in validation_losses:
        best, stalled = (loss, 0) if loss < best * (1 - 1e-4) else (best, stalled + 1)
        if stalled > PATIENCE:
            share, stalled = share / 2, 0
    return share


def _shuffled(windows: int, model: ModelSettings, rng: np.random.Generator) -> list[np.ndarray]:
    """One epoch's batches of window numbers."""
    count = windows if model.epoch_batches is None else model.epoch_batches * model.batch
    passes = [rng.permutation(windows) for _ in range(math.ceil(count / windows))]
    order = np.concatenate(passes)[:count]
    return [order[start : start + model.batch] for start in range(0, count, model.batch)]
