"""SimGRL (Song et al. 2024): SVEA with an overlay that moves, and frames first encoded alone."""

import torch
from torch import Tensor, nn

from tstm.augment.basic import crop, draw_images
from tstm.core.errors import UserError
from tstm.core.types import Images
from tstm.methods.settings import SimgrlSettings
from tstm.methods.svea import Svea
from tstm.policy.settings import NetworkSettings
from tstm.policy.small_trunks import row_contrast, with_differences
from tstm.policy.trunk import Trunk
from tstm.rl.learner import Setup
from tstm.tensors.randomness import Randomness

Layers = list[tuple[int, int, int]]
"""(channels, kernel, stride) of each convolution."""
LAYERS: dict[str, tuple[Layers, Layers]] = {
    "paper": ([(16, 3, 2), (16, 3, 1), (16, 3, 1)], 8 * [(32, 3, 1)]),
    "compact": ([(16, 6, 3)], [(32, 3, 2), (32, 3, 1)]),
}
"""For each `networks.trunk`: the layers that see one frame, then those that see all."""


class FramewiseTrunk(Trunk):
    def __init__(self, shape: tuple[int, ...], settings: NetworkSettings) -> None:
        super().__init__()
        frames, channels, side, _ = shape
        alone, together = LAYERS[settings.trunk]
        self.alone, side = _convolutions(channels, side, alone)
        self.together, side = _convolutions(frames * alone[-1][0], side, together)
        self.width = together[-1][0] * side**2
        self.compact, self.motion_gain = settings.trunk == "compact", settings.motion_gain
        self.contrast = settings.contrast if self.compact else None

    def forward(self, views: Tensor) -> Tensor:
        views = row_contrast(views, self.contrast)
        frames = views.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        maps = self.alone(frames / (128 if self.compact else 255)).relu()
        maps = maps.unflatten(0, views.shape[:2])
        if self.compact:  # the changes between frames, as the other compact trunk has them
            maps = with_differences(maps, self.motion_gain)
        features = self.together(maps.flatten(1, 2)).flatten(1)
        return features.relu() if self.compact else features


def _convolutions(inputs: int, side: int, layers: Layers) -> tuple[nn.Sequential, int]:
    """Unpadded convolutions with ReLU between them, and the side of their output."""
    modules: list[nn.Module] = []
    for outputs, kernel, stride in layers:
        modules += [nn.ReLU(), nn.Conv2d(inputs, outputs, kernel, stride)]
        inputs, side = outputs, (side - kernel) // stride + 1
    if side < 1:
        raise UserError(
            "The picture is too small for the encoder. Raise --env.size or lower --view.shrink."
        )
    return nn.Sequential(*modules[1:]), side


def moving_overlay(views: Tensor, speed: int, images: Images, random: Randomness) -> Tensor:
    """Blend half and half with one picture a sample, which slides at a velocity of its own."""
    batch, frames, _, _, side = views.shape
    margin = frames * speed
    pictures = draw_images(images, batch, side + 2 * margin, random)[:, None].contiguous()
    velocity = random.integers(2 * speed + 1, batch, 2) - speed
    moving = [crop(pictures, margin + step * velocity, side) for step in range(frames)]
    return torch.lerp(views, torch.cat(moving, 1), 0.5)


class Simgrl(Svea):
    Settings = SimgrlSettings

    def __init__(self, settings: SimgrlSettings, setup: Setup) -> None:
        trunk = setup.trunk(lambda shape: FramewiseTrunk(shape, setup.networks))
        super().__init__(settings, setup, trunk)
        self.speed = settings.speed

    def augment(self, views: Tensor) -> Tensor:
        return moving_overlay(views, self.speed, self.setup.images, self.setup.random)
