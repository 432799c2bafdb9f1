"""Find how the camera has turned, by matching a frame with the training scene, and undo that.

A camera that turns about its own centre changes its picture by a homography, whatever the depth.
The scene is known by how likely each of a few colours is in each cell of the picture, which also
describes a floor that slides past, and where the agent tends to be.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tstm.policy.settings import LevelSettings

COLOURS, CELLS = 16, 24
ROLL_STEP, SHIFT_STEP = 5.0, 2.0
"""Degrees between the turns that are tried. The roll is then found to a fifth of that."""
BLUR, STRANGE = 8.0, 25.0
"""Of 255: how far a colour blurs into the next, and how far from all a pixel is none of them."""
LIGHT = 0.08
"""Spread of the logarithm of the scene's brightness. A lamp may turn with the camera."""
DOUBT, DOUBT_BEYOND = 0.05, 0.55
"""Share of a cell's pixels that may have any colour, within the training frame and beyond it."""
POOR = 0.1
"""The quantile of the training frames' matches that counts as usual."""
FAMILIAR = 0.5
"""With less than this share of that match, a frame shows another scene."""
CLEAR, EXPLAINED = 0.45, 0.9
"""Half of the scene, such as its floor, may match upside down as well as a rare view does. So below
this share of the median match, a turn must also explain nearly as many pixels as is usual."""
SEEN = 0.02
"""A colour that had this share of a cell in training is explained there."""
EXPOSED = 0.9
"""A frame is also tried at the brightness of training. That match counts for so much of itself."""


class Leveller(nn.Module):
    """Windows are [B, k, C, S, S], and their turns [B, 3]: pan, tilt and roll in degrees."""

    edges: Tensor
    shifts: Tensor
    rolls: Tensor
    finer: Tensor
    scene: Tensor
    palette: Tensor
    evidence: Tensor
    known: Tensor
    usual: Tensor
    median: Tensor
    explained: Tensor
    brightness: Tensor

    def __init__(
        self,
        settings: LevelSettings,
        size: int,
        aspect: float = 1,
        crop: Sequence[float] = (0, 0, 1, 1),
    ) -> None:
        """Frames show that `crop` of a picture which is `aspect` times as wide as it is high."""
        super().__init__()
        self.size, reach = size, math.tan(math.radians(settings.field_of_view) / 2)
        corners = 2 * torch.tensor(crop).float().view(2, 2) - 1
        self.register_buffer("edges", corners * torch.tensor([aspect * reach, -reach]))
        shifts = _around(settings.shift, SHIFT_STEP)
        shifts = torch.cartesian_prod(shifts, shifts, torch.zeros(1))
        self.register_buffer("shifts", shifts)
        self.register_buffer("rolls", _around(settings.roll, ROLL_STEP))
        self.register_buffer("finer", _around(0.4 * ROLL_STEP, 0.2 * ROLL_STEP))
        self.register_buffer("scene", torch.zeros(3, size, size))
        self.register_buffer("palette", torch.zeros(COLOURS, 3))
        self.register_buffer("evidence", torch.zeros(COLOURS * CELLS**2, len(shifts)))
        self.register_buffer("known", torch.zeros(COLOURS, 2 * CELLS, 2 * CELLS))
        self.register_buffer("usual", torch.ones(()))
        self.register_buffer("median", torch.ones(()))
        self.register_buffer("explained", torch.ones(()))
        self.register_buffer("brightness", torch.ones(()))

    def learn(self, frames: Tensor, seed: int) -> None:
        """From frames [N, 3, S, S] of the training scene, in 0..255."""
        random = torch.Generator().manual_seed(seed)
        lit = frames * (LIGHT * torch.randn(len(frames), 1, 1, 1, generator=random)).exp()
        self.scene, self.palette = frames.median(0).values, _palette(lit, random)
        shares = sum(self._colours(part).sum(0) for part in lit.split(16)) + torch.tensor(1e-6)
        self.known = (shares / len(frames) / SEEN).clamp(max=1)
        odds = (shares / shares.mean((1, 2), keepdim=True)).expand(len(self.shifts), -1, -1, -1)
        grid = self._grid(self.shifts, CELLS, back=True)
        odds = F.grid_sample(odds, grid, padding_mode="border", align_corners=False)
        doubt = torch.where(grid.abs().amax(-1) > 1, DOUBT_BEYOND, DOUBT)[:, None]
        disc = self._disc(CELLS)
        self.evidence = (((1 - doubt) * odds + doubt).log() * disc).flatten(1).T
        some = self._colours(frames[:: -(-len(frames) // 128)])
        matches = self._best(some, torch.zeros(len(some), 1))[1]
        self.usual, self.median = matches.quantile(POOR), matches.median()
        self.explained = self._explained(some, torch.zeros(len(some), 3)).quantile(POOR)
        self.brightness = self._brightness(frames).median()

    def follows_the_agent(self, frames: Tensor) -> bool:
        """Whether it finds large turns in frames of the unturned camera, as on a plain ground."""
        turns = torch.cat([self.turn_of(part[:, None]) for part in frames.split(4)])
        return bool((turns.abs().amax(1) > 7).float().mean() > 0.3)

    def turn_of(self, windows: Tensor) -> Tensor:
        """That of the newest frame, so that no frame of a window moves against another."""
        frames = windows[:, -1]
        colours = self._colours(frames)
        relit = self._colours(frames * self.brightness / self._brightness(frames))
        (turn, match), (other, exposed) = self._search(colours), self._search(relit)
        better = EXPOSED * exposed > match
        turn = torch.where(better[:, None], other, turn)
        colours = torch.where(better[:, None, None, None], relit, colours)
        match = torch.maximum(match, EXPOSED * exposed)
        whole = self._explained(colours, turn) > EXPLAINED * self.explained
        familiar = match > (FAMILIAR * self.usual).clamp(min=0.01)
        familiar = familiar & (whole | (match > CLEAR * self.median))
        return turn * (familiar & (turn.abs().amax(1) > 1.5))[:, None]  # less is the search's error

    def level(self, windows: Tensor, turn: Tensor) -> Tensor:
        """The training scene fills in what the turned camera cannot see."""
        beyond = 1 - self.warp(torch.ones_like(windows[:, :1, :1]), turn)
        return (self.warp(windows, turn) + beyond * self.scene).round()

    def warp(
        self, windows: Tensor, turn: Tensor, back: bool = False, mode: str = "bilinear"
    ) -> Tensor:
        """From the turned camera's picture to the level one's, or `back`. Beyond it lies 0."""
        grid = self._grid(turn, self.size, back)
        moved = F.grid_sample(windows.flatten(1, 2), grid, mode, align_corners=False)
        return moved.unflatten(1, windows.shape[1:3])

    def _explained(self, colours: Tensor, turn: Tensor) -> Tensor:
        """Of the pixels that lie in the training frame, the share with a colour known there."""
        grid = self._grid(turn, 2 * CELLS, back=True)
        known = self.known.expand(colours.shape[0], -1, -1, -1)
        known = F.grid_sample(known, grid, padding_mode="border", align_corners=False)
        within = (grid.abs().amax(-1) < 1).float()
        return ((known * colours).sum(1) * within).sum((1, 2)) / within.sum((1, 2)).clamp(min=1)

    def _search(self, colours: Tensor) -> tuple[Tensor, Tensor]:
        turn, _ = self._best(colours, self.rolls.expand(colours.shape[0], -1))
        return self._best(colours, turn[:, 2:] + self.finer)

    def _brightness(self, frames: Tensor) -> Tensor:
        return (frames * self._disc(self.size)).sum((-3, -2, -1), keepdim=True).clamp(min=1)

    def _disc(self, side: int) -> Tensor:
        """Weights of the largest circle in the frame, which a roll leaves in it."""
        first, last = self.edges
        inside = (self._points(side) - (first + last) / 2).square().sum(-1)
        inside = (inside < ((last - first) / 2).square().min()).float()
        return inside / inside.sum()

    def _points(self, side: int) -> Tensor:
        """Each pixel's x and y, one unit before the camera: [side, side, 2]."""
        across = (torch.arange(side, device=self.edges.device) + 0.5) / side
        shares = torch.stack([across.expand(side, side), across[:, None].expand(side, side)], -1)
        return self.edges[0] + shares * (self.edges[1] - self.edges[0])

    def _colours(self, frames: Tensor) -> Tensor:
        """The share of each colour around each point of a grid twice as fine as the cells."""
        pixels = F.interpolate(frames, (2 * CELLS, 2 * CELLS), mode="bilinear")
        gaps = (pixels[:, None] - self.palette[:, :, None, None]).square().sum(2)
        shares = (F.pad(gaps, (0, 0, 0, 0, 0, 1), value=STRANGE**2) / (-2 * BLUR**2)).softmax(1)
        return F.avg_pool2d(shares[:, :-1], 3, 1, 1, count_include_pad=False)

    def _best(self, colours: Tensor, rolls: Tensor) -> tuple[Tensor, Tensor]:
        """Of these rolls [B, R] with every shift, the likeliest turn, and its mean log odds."""
        turns = F.pad(rolls[..., None], (2, 0))
        grid = self._grid(turns, CELLS).flatten(2, 3)
        rolled = F.grid_sample(colours, grid, padding_mode="border", align_corners=False)
        match, best = (rolled.transpose(1, 2).flatten(2) @ self.evidence).flatten(1).max(1)
        candidates = (turns[:, :, None] + self.shifts).flatten(1, 2)
        return candidates.gather(1, best[:, None, None].expand(-1, 1, 3))[:, 0], match

    def _grid(self, turns: Tensor, side: int, back: bool = False) -> Tensor:
        """Where each pixel of the level picture lies in the turned one, or the other way `back`,
        as `grid_sample` wants it: [..., side, side, 2]."""
        x, y = self._points(side).unbind(-1)
        ray = [x, y, -torch.ones_like(x)]
        angles = turns[..., None, None, :] * (math.pi / 180 * (-1 if back else 1))
        planes = list(zip([(2, 0), (1, 2), (0, 1)], angles.unbind(-1), strict=True))
        for (a, b), angle in planes[::-1] if back else planes:
            cos, sin = angle.cos(), angle.sin()
            ray[a], ray[b] = cos * ray[a] + sin * ray[b], cos * ray[b] - sin * ray[a]
        depth = (-ray[2][..., None]).clamp(min=1e-3)
        first, last = self.edges
        return 2 * (torch.stack(ray[:2], -1) / depth - first) / (last - first) - 1


def _around(most: float, step: float) -> Tensor:
    count = round(most / step)
    return step * torch.arange(-count, count + 1)


def _palette(frames: Tensor, random: torch.Generator) -> Tensor:
    """k-means, from colours that lie evenly in the order of their brightness."""
    pixels = frames.movedim(1, -1).reshape(-1, 3)
    pixels = pixels[torch.randint(len(pixels), (1000 * COLOURS,), generator=random)]
    palette = pixels[pixels.sum(1).argsort()].unflatten(0, (COLOURS, -1)).mean(1)
    for _ in range(20):
        nearest = F.one_hot(torch.cdist(pixels, palette).argmin(1), COLOURS).float()
        palette = (nearest.T @ pixels + palette) / (nearest.sum(0)[:, None] + 1)
    return palette
