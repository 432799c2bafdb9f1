"""Exploring noise that lasts, so that the agent gets somewhere before it changes its mind."""

import numpy as np
import torch
from torch import Tensor

from tstm.tensors.randomness import Randomness


class HeldNoise(Randomness):
    """Each row of `normal` is kept for k calls, with P(k) proportional to 1/k², up to `longest`.

    The distribution is that of FlashSAC, after the extended epsilon-greedy of Dabney et al. (2021).
    """

    def __init__(self, source: Randomness, longest: int) -> None:
        vars(self).update(vars(source))  # it draws from the same generators
        self._chances = 1 / np.arange(1, longest + 1) ** 2
        self._noise, self._left = torch.empty(0), np.zeros(0)

    def normal(self, *shape: int) -> Tensor:
        fresh, chances = super().normal(*shape), self._chances
        if len(chances) == 1:
            return fresh
        if self._noise.shape != shape:
            self._noise, self._left = fresh, np.zeros(shape[0], int)
        due = self._left == 0
        self._noise = self._noise.clone()
        self._noise[due] = fresh[due]
        lengths = self.numpy.choice(len(chances), len(due), p=chances / chances.sum())
        self._left = np.where(due, lengths, self._left - 1)
        return self._noise
