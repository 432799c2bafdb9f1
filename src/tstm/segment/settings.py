"""Settings of stage 1. The defaults are the paper's."""

from typing import Annotated, Literal

from pydantic import Field

from tstm.augment.settings import SwapSettings, WarpSettings
from tstm.core.settings import Settings

Width = Annotated[int, Field(ge=1, le=2048)]


class Architecture(Settings):
    architecture: Literal["paper", "compact", "unet"] = "paper"
    """The paper's encoder and decoder; a small U-shaped network; or, for real footage, a deeper one
    without a ConvLSTM."""
    channels: tuple[Width, Width, Width] = (16, 32, 32)
    """Widths of the three encoder levels."""
    lstm_layers: int = Field(2, ge=1, le=8)
    """Stacked ConvLSTM cells."""
    lstm_gate: Literal["dense", "separable"] = "dense"
    """The gates' convolution."""
    blocks: int = Field(1, ge=0, le=16)
    """Residual blocks at the coarsest level of a compact network or a unet."""


class ModelSettings(Architecture):
    """A network and how long it is trained."""

    epochs: int = Field(100, ge=1, le=100_000)
    """Each ends with a validation and a snapshot."""
    epoch_batches: int | None = Field(None, ge=1)
    """Batches in an epoch; none: one pass over the windows."""
    batch: int = Field(128, ge=1, le=8192)
    """Windows in a batch."""
    lr: float = Field(1e-3, gt=0, le=1)
    """Adam's learning rate."""
    optimiser: Literal["adam", "muon"] = "adam"
    """muon orthogonalises the steps of the convolutions, and leaves the rest to Adam."""
    muon_rate: float = Field(6.0, gt=0, le=100)
    """Muon's learning rate as a multiple of Adam's. Over thousands of batches, a product of the two
    above about 0.015 switches the compact network's coarsest level off for good."""
    schedule: Literal["plateau", "decay"] = "plateau"
    """plateau: halve the rate when validation stalls, and keep the best epoch. decay: warm up,
    decay to zero, and keep the last."""


class SegmenterSettings(Settings):
    teacher: ModelSettings = ModelSettings(channels=(64, 128, 256))
    student: ModelSettings = ModelSettings()
    distil: bool = True
    """Off: no teacher, and the student learns from the labels alone."""
    inherit: bool = False
    """Start the student from the teacher's layers of the same name and shape."""
    parts: int = Field(0, ge=0, le=64)
    """Most parts of the labels that it tells apart. A glimpse then comes with each one's pose. 1
    merges them all, and 0 finds the mask alone."""
    part_weight: float = Field(0.2, gt=0, le=100)
    """Weight of the parts' loss beside the mask's."""
    part_loss: Literal["pose", "overlap"] = "pose"
    """Teach where each part lies, or which pixels are its own."""
    bce_weight: float = Field(0.5, ge=0, le=1)
    """nu: the share of cross-entropy beside Dice."""
    positive_weight: float = Field(1.0, gt=0, le=1000)
    """Weight of foreground pixels in the cross-entropy."""
    kd_weight: float = Field(0.7, ge=0, le=1)
    """beta: the share of distillation in the student's loss."""
    kd_temperature: float = Field(4.0, gt=0, le=100)
    """zeta."""
    kd_scale: float = Field(1.0, gt=0, le=10_000)
    """Factor on the distillation loss: 1 in the paper, zeta squared in its code."""
    augment: Literal["overlay", "swap", "none"] = "overlay"
    """Blend a picture over half the batches, or paste the agent on a new background."""
    overlay: Literal["flicker", "static"] = "flicker"
    """flicker rotates the picture's colour channels from frame to frame."""
    swap: SwapSettings = SwapSettings()
    scenery: float = Field(0.0, ge=0, le=1)
    """Share of the new backgrounds that are cut from the training frames' own."""
    warp: WarpSettings = WarpSettings()
    still: float = Field(0.0, ge=0, le=1)
    """Share of training windows that repeat one frame, so that an agent at rest is found too."""
    short: float = Field(0.0, ge=0, lt=1)
    """Share of batches whose windows are cut to their newest two frames, which cost less."""
    empty: float = Field(0.0, ge=0, le=0.5)
    """Share of swapped windows with no agent, so that a covered lens gives an empty mask."""
    validation_share: float = Field(0.2, gt=0, lt=1)
    """Share of the clips that is held out."""
    validation_windows: int | None = Field(None, ge=1)
    """Most windows that a validation scores; none: all."""

    @property
    def trained(self) -> tuple[ModelSettings, ...]:
        """The networks that a run trains."""
        return (self.teacher, self.student) if self.distil else (self.student,)
