"""Settings of views and networks. The defaults are the paper's."""

from typing import Annotated, Literal

from pydantic import Field

from tstm.augment.settings import MoveSettings, SwapSettings
from tstm.core.settings import Settings


class GlimpseSettings(Settings):
    side: int = Field(20, ge=4, le=128)
    """Samples along each side."""
    span: float | None = Field(None, ge=4, le=4096)
    """Pixels of the frame along each side; none: wide enough for the student's masks."""
    follow: bool = True
    """Off: stay at the frame's centre, for a camera that follows the agent itself. No `span` then
    means the whole frame."""
    blur: float = Field(0.5, gt=0, le=4)
    """Width of the Gaussian under each sample, in sample spacings."""
    focus: float = Field(0.0, ge=0, le=8)
    """0 centres on the mask's centroid. More pulls the centre to its thickest part, which thin
    limbs and stray specks move less."""
    colour: bool | None = True
    """Off: one channel of shading, relative to the agent's mean brightness. none: off if the
    segmenter tells several parts apart, since colour is then not needed for that."""
    outline: bool = False
    """Add where the mask starts and ends, and how much of it there is, along each row and column
    of samples."""


class LevelSettings(Settings):
    enabled: bool = False
    """At test time, find how the camera has turned from the training scene, and undo that."""
    roll: float = Field(180.0, ge=0, le=180)
    """Greatest turn about the line of sight, in degrees."""
    shift: float = Field(12.0, ge=0, le=20)
    """Greatest pan and tilt, in degrees."""
    field_of_view: float = Field(45.0, ge=5, le=120)
    """The camera's, from top to bottom before any crop, in degrees. 45 is MuJoCo's default."""


class ViewSettings(Settings):
    stack: int | None = Field(None, ge=1, le=64)
    """Newest frames of the window that the encoder reads; none: all."""
    shrink: int = Field(1, ge=1, le=8)
    """Average the picture over squares of this side."""
    centred: bool = False
    """Read a glimpse centred on the mask in place of the picture, if the method has a mask."""
    glimpse: GlimpseSettings = GlimpseSettings()
    softness: float = Field(0.0, ge=0, le=20)
    """Logits within this of zero mask a pixel only in part. 0 is the paper's hard mask."""
    once: bool = False
    """Mask and shrink each frame once, when it is collected, and store the result. Off: store
    raw frames and segment in every update, after the shift and the overlay."""
    swap: SwapSettings = SwapSettings(camouflage=0.1, strong_share=0.2, keep=0.2)
    """For RL's second view. It is milder than the segmenter's: where the mask fails outright,
    asking for the same action would only teach the policy to ignore what it sees."""
    warp: MoveSettings = MoveSettings()
    """For RL's second view, before its new background."""
    level: LevelSettings = LevelSettings()


Width = Annotated[int, Field(ge=1, le=16_384)]


class NetworkSettings(Settings):
    trunk: Literal["paper", "compact"] = "paper"
    """For pictures: the paper's eleven convolutions, or three. Glimpses have their own trunk."""
    features: Width = 100
    """Width of the projections."""
    hidden: Width = 1024
    """Width of the heads' two hidden layers."""
    layer_norm: bool = False
    """LayerNorm in the heads."""
    orthogonal: bool = True
    """The paper's orthogonal initialisation; off: PyTorch's default."""
    glimpse_hidden: Width = 256
    """Width of the hidden layer of the glimpse trunk."""
    motion_gain: float = Field(2.0, gt=0, le=100)
    """Factor on differences between frames, in the compact and glimpse trunks."""
    normalise: bool = False
    """The glimpse trunk centres and scales its inputs by their running mean and deviation."""
    contrast: float | None = Field(None, gt=0, le=100)
    """With no mask, the compact trunk reads each pixel's difference from the mean of its row,
    times this; none: the pixel itself."""
