"""The server of Speedy Q-learning."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.compressors.base import Vector
from cfrl.federation.aggregator import Aggregator
from cfrl.federation.query import Statistics
from cfrl.federation.updates import Updates


class IdentityStep(Aggregator):
    """The aggregate of the agents' estimates is the next table."""

    def __init__(self, start: Vector) -> None:
        # The table before the last, and the largest RMS of any: they tell at the end if it has settled.
        self.arrays = {"replaced": start, "largest": np.zeros(())}

    def combine(self, round: int, params: Vector, updates: Updates, statistics: Statistics) -> Vector:
        table: Vector = updates.rows()[0].copy()
        largest = np.maximum(self.arrays["largest"], rms(table))
        if np.isfinite(largest):
            self.arrays = {"replaced": params, "largest": np.array(largest)}
        return table


def rms(vector: NDArray[np.floating[Any]]) -> float:
    """Return the root mean square."""
    return math.sqrt(np.square(vector, dtype=np.float64).mean())
