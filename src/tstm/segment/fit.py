"""Train a teacher, or a student with or without one. Resumes from its last epoch."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tstm.core.console import progress
from tstm.core.seeds import derive_seed
from tstm.core.types import Images, mask_iou
from tstm.segment.losses import distillation_loss, segmentation_loss
from tstm.segment.network import SegmenterNetwork
from tstm.segment.settings import ModelSettings, SegmenterSettings
from tstm.segment.windows import LabelledWindows, WindowSet
from tstm.tensors.augment import overlay
from tstm.tensors.checkpoint import load_checkpoint, load_optimiser, save_checkpoint
from tstm.tensors.randomness import Randomness
from tstm.tensors.swap import swap

PATIENCE = 5
CPU_PASS = 8
"""Windows in one pass on a CPU, where a whole batch of the paper's teacher would take 15 GB."""


@dataclass(frozen=True)
class Lesson:
    """What teacher and student both learn from."""

    settings: SegmenterSettings
    training: WindowSet
    validation: WindowSet
    images: Images
    device: torch.device

    def augment(self, batch: LabelledWindows, random: Randomness) -> LabelledWindows:
        settings, frames = self.settings, batch.frames
        if settings.augment == "swap":
            frames = swap(frames, batch.labels, self.images, settings.swap, random)
        elif settings.augment == "overlay" and random.numpy.random() < 0.5:
            frames = overlay(frames, self.images, random, settings.overlay == "flicker")
        return batch._replace(frames=frames)

    def loss(
        self, logits: Tensor, batch: LabelledWindows, teacher: SegmenterNetwork | None = None
    ) -> Tensor:
        settings = self.settings
        loss = segmentation_loss(
            logits, batch.labels, settings.bce_weight, batch.known, settings.positive_weight
        )
        if teacher is None:
            return loss
        with torch.no_grad():
            taught = teacher(batch.frames)
        kd = settings.kd_scale * distillation_loss(logits, taught, settings.kd_temperature)
        return settings.kd_weight * kd + (1 - settings.kd_weight) * loss

    def passes(
        self, network: SegmenterNetwork, batch: LabelledWindows
    ) -> Iterator[LabelledWindows]:
        """The batch in parts whose gradients add up to its own. BatchNorm needs it whole."""
        split = self.device.type == "cpu" and network.settings.architecture == "paper"
        step = CPU_PASS if split else len(batch.frames)
        for start in range(0, len(batch.frames), step):
            frames, labels = batch.frames[start : start + step], batch.labels[start : start + step]
            known = None if batch.known is None else batch.known[start : start + step]
            yield LabelledWindows(frames, labels, known)

    @torch.no_grad()
    def validate(self, network: SegmenterNetwork) -> dict[str, float]:
        """Loss, and IoU and Dice a frame, on held-out windows without augmentation."""
        network.eval()
        count = min(len(self.validation), self.settings.validation_windows or len(self.validation))
        numbers = np.linspace(0, len(self.validation) - 1, count).round().astype(int)
        loss, ious = 0.0, []
        for part in np.array_split(numbers, math.ceil(count / CPU_PASS)):
            batch = self.validation.batch(part, self.device)
            logits = network(batch.frames)
            loss += self.loss(logits, batch).item() * len(part) / count
            known = True if batch.known is None else batch.known > 0
            found, truth = (logits > 0) & known, (batch.labels > 0) & known
            ious.append(mask_iou(found.cpu().numpy(), truth.cpu().numpy()))
        iou = np.concatenate(ious)
        return {"loss": loss, "iou": float(iou.mean()), "dice": float((2 * iou / (1 + iou)).mean())}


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
    optimiser = torch.optim.Adam(network.parameters(), model.lr, fused=True)
    history: list[dict[str, float]] = []
    kept: dict[str, Any] = {}
    if snapshot.exists():
        state = load_checkpoint(snapshot, "Delete it to restart this stage alone.")
        network.load_state_dict(state["weights"])
        load_optimiser(optimiser, state["optimiser"])
        history, kept = state["history"], state["kept"]

    batches = model.epoch_batches or math.ceil(len(lesson.training) / model.batch)
    total = model.epochs * batches
    with progress(snapshot.parent.name, total, "batches", len(history) * batches) as bar:
        for epoch in range(len(history), model.epochs):
            random = Randomness(derive_seed(seed, epoch), lesson.device)
            losses = [row["loss"] for row in history]
            network.train()
            for i, numbers in enumerate(_shuffled(len(lesson.training), model, random)):
                share = learning_rate_share(model.schedule, (epoch * batches + i) / total, losses)
                optimiser.param_groups[0]["lr"] = model.lr * share
                batch = lesson.augment(lesson.training.batch(numbers, lesson.device), random)
                optimiser.zero_grad()
                for part in lesson.passes(network, batch):
                    loss = lesson.loss(network(part.frames), part, teacher)
                    (loss * len(part.frames) / len(numbers)).backward()
                optimiser.step()
                bar.update()
            history.append(lesson.validate(network))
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


def _shuffled(windows: int, model: ModelSettings, random: Randomness) -> list[np.ndarray]:
    """One epoch's batches of window numbers."""
    count = windows if model.epoch_batches is None else model.epoch_batches * model.batch
    passes = [random.numpy.permutation(windows) for _ in range(math.ceil(count / windows))]
    order = np.concatenate(passes)[:count]
    return [order[start : start + model.batch] for start in range(0, count, model.batch)]
