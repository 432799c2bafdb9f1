"""The paper's networks as their layer tables read, in ordinary PyTorch. They share no code with
the product's, so that each can check the other."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class Student(nn.Module):
    def __init__(self, lstm_layers: int, lstm_gate: str) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            *(_conv(3, 16), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
            *(_conv(16, 32), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
            *(_conv(32, 32), nn.ReLU(inplace=True)),
        )
        self.gates = nn.ModuleList()
        for _ in range(lstm_layers):
            if lstm_gate == "dense":
                self.gates.append(_conv(64, 128))
            else:
                depthwise = nn.Conv2d(64, 64, 3, padding=1, groups=64, bias=False)
                self.gates.append(nn.Sequential(depthwise, nn.Conv2d(64, 128, 1)))
        self.decoder = nn.Sequential(
            *(nn.Upsample(scale_factor=2), _conv(32, 32), nn.ReLU(inplace=True)),
            *(nn.Upsample(scale_factor=2), _conv(32, 16), nn.ReLU(inplace=True)),
            nn.Conv2d(16, 1, 1),
        )

    def forward(self, windows: Tensor) -> Tensor:
        """[B, k, 3, H, W] in 0..1 to logits [B, k, 1, H, W]."""
        batch, frames = windows.shape[:2]
        sequence = self.encoder(windows.flatten(0, 1)).unflatten(0, (batch, frames))
        for gates in self.gates:
            h = c = torch.zeros_like(sequence[:, 0])
            outputs = []
            for t in range(frames):
                i, f, o, g = gates(torch.cat([sequence[:, t], h], 1)).chunk(4, 1)
                c = f.sigmoid() * c + i.sigmoid() * g.tanh()
                h = o.sigmoid() * c.tanh()
                outputs.append(h)
            sequence = torch.stack(outputs, 1)
        return self.decoder(sequence.flatten(0, 1)).unflatten(0, (batch, frames))

    @torch.no_grad()
    def mask(self, observations: Tensor) -> Tensor:
        """M(o), on [B, 3k, H, W] in 0..255."""
        windows = observations.unflatten(1, (-1, 3))
        return (windows * (self(windows / 255) > 0)).flatten(1, 2)


class Trunk(nn.Module):
    def __init__(self, frames: int, size: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Conv2d(3 * frames, 32, 3, stride=2)]
        for _ in range(10):
            layers += [nn.ReLU(inplace=True), nn.Conv2d(32, 32, 3)]
        self.layers = nn.Sequential(*layers, nn.Flatten())
        self.width = 32 * ((size - 1) // 2 - 20) ** 2

    def forward(self, observations: Tensor) -> Tensor:
        return self.layers(observations / 255)


def _projection(inputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, 100), nn.LayerNorm(100), nn.Tanh())


def _mlp(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        *(nn.Linear(inputs, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU()),
        nn.Linear(1024, outputs),
    )


class Actor(nn.Module):
    def __init__(self, trunk: Trunk, actions: int) -> None:
        super().__init__()
        self.trunk, self.projection = trunk, _projection(trunk.width)
        self.mlp = _mlp(100, 2 * actions)

    def forward(self, trunk_features: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log standard deviation, before the tanh."""
        mean, raw = self.mlp(self.projection(trunk_features)).chunk(2, 1)
        return mean, -10 + 6 * (raw.tanh() + 1)


def squashed_sample(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    action = torch.tanh(mean + log_std.exp() * noise)
    density = -(noise**2) / 2 - log_std - math.log(2 * math.pi) / 2
    return action, (density - torch.log(F.relu(1 - action**2) + 1e-6)).sum(1)


class Critic(nn.Module):
    def __init__(self, trunk: Trunk, actions: int) -> None:
        super().__init__()
        self.trunk, self.projection = trunk, _projection(trunk.width)
        self.q1, self.q2 = _mlp(100 + actions, 1), _mlp(100 + actions, 1)

    def forward(self, projected: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        both = torch.cat([projected, action], 1)
        return self.q1(both)[:, 0], self.q2(both)[:, 0]


def projector() -> nn.Sequential:
    return nn.Sequential(
        *(nn.Linear(100, 2048), nn.BatchNorm1d(2048), nn.ReLU()),
        *(nn.Linear(2048, 2048), nn.BatchNorm1d(2048), nn.ReLU()),
        nn.Linear(2048, 2048),
    )
