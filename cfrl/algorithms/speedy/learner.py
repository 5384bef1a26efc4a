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
from cfrl.federation.learner import BatchLearner, Learnt, Worlds
from cfrl.federation.query import Request
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads


class SpeedyEstimates(BatchLearner):
    """`batch` gives a round's draws of each pair; a is their share of all that an agent has drawn."""

    def __init__(self, setup: Setup, worlds: Worlds, threads: Threads, batch: Callable[[int], int]) -> None:
        super().__init__(
            worlds,
            estimate=np.zeros((len(worlds), setup.size)),  # M
            values=np.zeros((len(worlds), len(setup.feasible)), np.float32),  # V′
            drawn=np.zeros((len(worlds), 1), np.int64),
        )
        self._setup, self._threads, self._batch = setup, threads, batch
        self._models = GenerativeModels(setup, worlds)

    def learn(self, round: int, params: Vector, agents: Sequence[int], request: Request) -> Learnt:
        estimates, last_values, drawn = (self.arrays[name] for name in ("estimate", "values", "drawn"))
        rows, draws = self.rows_of(agents), self._batch(round)
        values = state_values(params, self._setup.feasible)  # V
        earlier = drawn[rows] / draws  # 1/a − 1
        with np.errstate(over="ignore", invalid="ignore"):
            ahead = (values + earlier * (values - last_values[rows])).astype(np.float32)  # U
            targets = self._models.mean_targets(round, agents, ahead, draws, self._threads)
            targets[:, self._setup.infeasible] = 0
            estimates[rows] += (targets - estimates[rows]) / (1 + earlier)
            last_values[rows] = values
            drawn[rows] += draws
            return Learnt(estimates[rows].astype(np.float32))
