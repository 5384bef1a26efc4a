"""A running mean of each agent's updates (Karimireddy, He and Jaggi, 2021).

Liars shift a robust aggregate by about the spread of the honest claims. One round's updates are mostly
noise; their running means lie much closer together, and a compressed link can follow them.
"""

from collections.abc import Callable, Sequence

import numpy as np

from cfrl.compressors.base import Vector
from cfrl.federation.learner import Learner, Worlds
from cfrl.federation.uplink import Rows
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array


class Momentum(Learner):
    """Stands before a learner that keeps no state. `weight` gives a round's share of the mean, up to 1."""

    def __init__(self, learner: Learner, size: int, worlds: Worlds, weight: Callable[[int], float]) -> None:
        self._learner, self._weight = learner, weight
        self._rows = {agent: row for row, agent in enumerate(worlds)}
        self._means = np.zeros((len(worlds), size), np.float32)

    def learn(self, round: int, q: Vector, agents: Sequence[int]) -> Rows:
        rows, weight = [self._rows[agent] for agent in agents], np.float32(self._weight(round))
        with np.errstate(over="ignore", invalid="ignore"):
            means: Rows = (1 - weight) * self._means[rows] + weight * self._learner.learn(round, q, agents)
        self._means[rows] = means
        return means

    def state(self, agent: int) -> Arrays:
        return {"momentum": self._means[self._rows[agent]]}

    def restore(self, agent: int, state: Arrays) -> None:
        row = self._means[self._rows[agent]]
        row[:] = saved_array(state, "momentum", row)
