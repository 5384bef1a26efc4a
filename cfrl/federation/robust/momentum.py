"""A running mean of each agent's updates (Karimireddy, He and Jaggi, 2021).

Attackers shift a robust aggregate by about the spread of the honest estimates. One round's updates are mostly
noise; their running means lie much closer together, and a compressed link can follow them.
"""

from collections.abc import Callable, Sequence

import numpy as np

from cfrl.compressors.base import Vector
from cfrl.federation.learner import BatchLearner, Learnt, Worlds
from cfrl.federation.query import Request


class Momentum(BatchLearner):
    """Stands before a learner that keeps no state. `weight` gives a round's share of the mean, up to 1."""

    def __init__(
        self, learner: BatchLearner, size: int, worlds: Worlds, weight: Callable[[int], float]
    ) -> None:
        super().__init__(worlds, momentum=np.zeros((len(worlds), size), np.float32))
        self._learner, self._weight = learner, weight

    def learn(self, round: int, params: Vector, agents: Sequence[int], request: Request) -> Learnt:
        rows, weight = self.rows_of(agents), np.float32(self._weight(round))
        with np.errstate(over="ignore", invalid="ignore"):
            updates, statistics = self._learner.learn(round, params, agents, request)
            assert updates is not None
            means = (1 - weight) * self.arrays["momentum"][rows] + weight * updates
        self.arrays["momentum"][rows] = means
        return Learnt(means, statistics)
