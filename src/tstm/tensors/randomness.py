"""Random draws that depend on a seed and never on global state."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

CPU = torch.device("cpu")


class Randomness:
    """A numpy generator for choices made on the host, and a torch one for noise on the device."""

    def __init__(self, seed: int, device: torch.device = CPU) -> None:
        self.device = device
        self.numpy = np.random.default_rng(seed)
        self.torch = None if device.type == "meta" else torch.Generator(device).manual_seed(seed)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.torch, device=self.device)

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        return torch.empty(shape, device=self.device).uniform_(low, high, generator=self.torch)

    def integers(self, high: int, *shape: int) -> Tensor:
        """Uniform in 0..high-1."""
        return torch.randint(high, shape, generator=self.torch, device=self.device)

    def state_dict(self) -> dict[str, Any]:
        assert self.torch is not None
        return {
            "numpy": self.numpy.bit_generator.state,
            "torch": self.torch.get_state(),
            "device": self.device.type,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        assert self.torch is not None
        self.numpy.bit_generator.state = state["numpy"]
        if state["device"] == self.device.type:
            self.torch.set_state(state["torch"])
        else:  # generator states do not carry over between kinds of device
            self.torch.manual_seed(int(self.numpy.integers(2**32)))


@contextmanager
def seeded_weights(seed: int) -> Iterator[None]:
    """Initialise networks from `seed`, leaving torch's global generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
