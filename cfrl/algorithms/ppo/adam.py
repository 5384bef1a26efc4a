"""Adam (Kingma and Ba, 2015) for a stack of parameter vectors: one row, and one optimiser, for each agent."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Floats

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-6


@dataclass(frozen=True)
class Adam:
    """The moments, (agents, size), and each agent's number of steps. Absent agents fall behind in these."""

    first: Floats
    second: Floats
    steps: NDArray[np.int64]

    @classmethod
    def new(cls, agents: int, size: int) -> Self:
        """Return optimisers that have taken no step."""
        first, second = np.zeros((2, agents, size), np.float32)
        return cls(first, second, np.zeros(agents, np.int64))

    def __getitem__(self, rows: list[int]) -> Self:
        """Return a copy of some agents' optimisers."""
        return type(self)(self.first[rows], self.second[rows], self.steps[rows])

    def __setitem__(self, rows: list[int], other: Self) -> None:
        self.first[rows], self.second[rows], self.steps[rows] = other.first, other.second, other.steps

    def step(self, params: Floats, gradient: Floats, rate: float) -> None:
        """Move `params` against `gradient`, which is overwritten."""
        first, second, steps = self.first, self.second, self.steps
        steps += 1
        first *= BETA1
        first += (1 - BETA1) * gradient
        second *= BETA2
        second += (1 - BETA2) * np.square(gradient, out=gradient)

        bias_correction = np.sqrt(1 - BETA2**steps) / (1 - BETA1**steps)
        change = np.sqrt(second, out=gradient)
        change += EPSILON
        np.divide(first, change, out=change)
        change *= (rate * bias_correction).astype(np.float32)[:, None]
        params -= change


def clip_norm(gradient: Floats, largest: float) -> None:
    """Shorten each row that is longer than `largest`, in place."""
    norms = np.sqrt(np.vecdot(gradient, gradient))
    gradient *= (largest / np.maximum(norms, largest))[:, None]
