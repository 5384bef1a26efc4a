"""An agent of Speedy Q-learning: it keeps M, its estimate of the Bellman operator at the table it last held.

The operator of a batch, T̂W = r̂ + γ P̂ V with V = max W, is affine in V. So the update takes one pass over
the draws, and keeps none of them:

    (1 − a)(M + T̂W − T̂W′) + a T̂W  =  M + a (r̂ + γ P̂ U − M),    where U = V′ + (V − V′) / a.

M is float64. Late in a run it follows the table's last step times γ, and float32 would round that up to the
whole step: the table would drift on, far past Q*.
"""

from collections.abc import Callable, Sequence

import numpy as np

from cfrl.algorithms.generative import GenerativeModels
from cfrl.compressors.base import Vector
from cfrl.federation.downlink import state_values
from cfrl.federation.learner import Learner, Worlds
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.federation.uplink import Rows
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array


class SpeedyEstimates(Learner):
    """`batch` gives a round's draws of each pair; a is their share of all that an agent has drawn."""

    def __init__(self, setup: Setup, worlds: Worlds, threads: Threads, batch: Callable[[int], int]) -> None:
        self._setup, self._threads, self._batch = setup, threads, batch
        self._models = GenerativeModels(setup, worlds)
        self._rows = {agent: row for row, agent in enumerate(worlds)}
        self._estimates = np.zeros((len(worlds), setup.size))  # M
        self._values = np.zeros((len(worlds), len(setup.feasible)), np.float32)  # V′
        self._drawn = np.zeros((len(worlds), 1), np.int64)

    def learn(self, round: int, q: Vector, agents: Sequence[int]) -> Rows:
        feasible, draws = self._setup.feasible, self._batch(round)
        rows = slice(None) if len(agents) == len(self._rows) else [self._rows[agent] for agent in agents]
        values, earlier = state_values(q, feasible), self._drawn[rows] / draws  # V, and 1/a − 1
        with np.errstate(over="ignore", invalid="ignore"):
            ahead = (values + earlier * (values - self._values[rows])).astype(np.float32)
            targets = self._models.mean_targets(round, agents, ahead, draws, self._threads)
            targets[:, self._setup.infeasible] = 0
            self._estimates[rows] += (targets - self._estimates[rows]) / (1 + earlier)
            self._values[rows] = values
            self._drawn[rows] += draws
            return self._estimates[rows].astype(np.float32)

    def state(self, agent: int) -> Arrays:
        row = self._rows[agent]
        return {"estimate": self._estimates[row], "values": self._values[row], "drawn": self._drawn[row]}

    def restore(self, agent: int, state: Arrays) -> None:
        for name, row in self.state(agent).items():
            row[:] = saved_array(state, name, row)
