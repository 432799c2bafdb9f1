"""Each built-in method's own settings. They stand apart so that reading them loads no torch."""

from typing import Literal

from pydantic import Field

from tstm.core.settings import Settings
from tstm.policy.settings import Width
from tstm.rl.settings import PpoSettings


class Augmenting(Settings):
    augmented_share: float = Field(1.0, gt=0, le=1)
    """Share of a batch that the method also sees augmented. Also --augmented-share."""


class TstmSettings(Augmenting):
    segmentation: bool = True
    """Off: the encoder reads whole frames, and no segmenter is trained."""
    augment: Literal["overlay", "swap"] = "overlay"
    """How the second view is made."""
    inv_weight: float = Field(1.0, ge=0, le=1000)
    """Weight of the invariance loss; 0 turns it off."""
    inv_lambda: float = Field(2.5, ge=0, le=1000)
    """lambda: its weight on the gap between the two views."""
    inv_mu: float = Field(1.25, ge=0, le=1000)
    """mu: its weight on too little variance."""
    inv_rho: float = Field(0.005, ge=0, le=1000)
    """rho: its weight on covariance."""
    projector: int = Field(2048, ge=2, le=16_384)
    """Width of the projector that the invariance loss reads."""
    consistency_weight: float = Field(2.0, ge=0, le=1000)
    """varsigma: weight of policy consistency; 0 turns it off."""
    policy_kl: Literal["gaussian", "code"] = "gaussian"
    """The true KL divergence, or the form in the authors' code."""


class TstmPpoSettings(TstmSettings, PpoSettings):
    """The settings of both."""


class SodaSettings(Settings):
    margin: int = Field(8, ge=0, le=64)
    """What a centre crop takes off each edge, in the picture's own pixels."""
    batch: int = Field(256, ge=2, le=16_384)
    """Observations in a step of the auxiliary loss."""
    every: int = Field(2, ge=1)
    """Updates between those steps."""
    lr: float = Field(3e-4, gt=0, le=1)
    """Their learning rate."""
    tau: float = Field(0.005, gt=0, le=1)
    """How far the target encoder then moves to the encoder."""


class SveaSettings(Augmenting):
    """None but that share."""


class SgqnSettings(Augmenting):
    quantile: float = Field(0.95, ge=0, le=1)
    """q: a frame's pixels at or above this quantile of the attribution are salient."""
    consistency_weight: float = Field(0.5, ge=0, le=1000)
    """Weight of the gap between Q on the frames and on their salient pixels."""
    weight_decay: float = Field(1e-5, ge=0, le=1)
    """In the critic's optimiser."""
    decoder: tuple[Width, Width, Width] = (32, 128, 64)
    """Channels of the decoder that predicts the salient pixels."""
    lr: float = Field(3e-4, gt=0, le=1)
    """Learning rate of that prediction."""


class MadiSettings(Augmenting):
    channels: int = Field(32, ge=1, le=1024)
    """Width of the masker."""
    stride: int = Field(1, ge=1, le=8)
    """The masker works on squares of this side, and still gives each pixel its own value."""
    lr: float = Field(1e-3, gt=0, le=1)
    """The masker's learning rate."""


class MadiGtSettings(MadiSettings):
    gt_batch: int = Field(1, ge=1, le=16_384)
    """Labelled frames in an update."""
    gt_steps: int | None = Field(None, ge=0)
    """Updates that use them, from the first on; none: as many as there are labelled frames."""
    gt_weight: float = Field(1.0, ge=0, le=1000)
    """Weight of their cross-entropy."""


class SimgrlSettings(SveaSettings):
    speed: int = Field(6, ge=0, le=32)
    """l: the most that the overlay moves from frame to frame, in the picture's own pixels."""
