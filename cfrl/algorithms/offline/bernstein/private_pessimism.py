"""Pessimistic value iteration on noisy counts and sums. It sees nothing else, so it costs no privacy.

No variances are released, so the penalty takes the largest that the range allows, and adds a deviation of the
noise. The rounds' noise is independent: the last table averages their advantages, the later with more weight.
"""

import math

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.offline.bernstein.pessimism import highest_bounds, table_of
from cfrl.compressors.base import Vector
from cfrl.federation.aggregator import Aggregator
from cfrl.federation.downlink import state_values
from cfrl.federation.query import Query, Statistics
from cfrl.federation.setup import Setup
from cfrl.federation.updates import Updates
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.problems.logs.agreement import Range

CREDIBLE = 4  # deviations of the noise; noise alone gives a larger count to one unseen pair in 30,000


class PrivatePessimism(Aggregator):
    """The server's side of `PrivateSums`. `deviation` is that of one site's noise."""

    def __init__(
        self,
        setup: Setup,
        query: Query,
        pessimism: float,
        value_range: Range,
        rounds: int,
        deviation: float,
        recount: bool,
    ) -> None:
        self.query = query
        self._feasible, self._pessimism, self._range = setup.feasible, pessimism, value_range
        self._rounds, self._deviation, self._recount = rounds, deviation, recount
        self._counts = np.zeros(setup.feasible.shape)  # 0 where not credible
        self._noisy = np.zeros(setup.feasible.shape)
        # Over the rounds, with weights w: Σw, Σw·advantage, and Σw²·(its variance from the sums' noise).
        self._history = np.zeros((3, *setup.feasible.shape))

    def combine(self, round: int, params: Vector, updates: Updates, statistics: Statistics) -> Vector:
        return self._improve(round, params, updates.total().astype(np.float64), len(updates.agents))

    def survey(self, round: int, params: Vector, statistics: Statistics) -> Vector:
        return self._improve(round, params, statistics.total("noisy"), len(statistics.agents))

    def _improve(self, round: int, params: Vector, total: NDArray[np.float64], sites: int) -> Vector:
        """Return the next table, given the total of so many sites' releases."""
        received = total.reshape(-1, *self._feasible.shape)
        deviation = self._deviation * math.sqrt(sites)
        if self._recount or round == 0:
            self._noisy = received[0]
            self._counts = np.where(self._noisy > CREDIBLE * deviation, self._noisy, 0)
            if not self._recount:
                return params.copy()

        low, high = self._range
        middle, half, n = (low + high) / 2, (high - low) / 2, np.maximum(self._counts, 1e-9)
        values = state_values(params, self._feasible).astype(np.float64)
        here = (values[:, None] - middle) / half
        advantage, noise = received[-1] / n - here, (deviation / n) ** 2
        weight = (round + 1.0) * (self._counts > 0)
        self._history = self._history + np.array([weight, weight * advantage, weight**2 * noise])
        from_counts = noise * here**2
        if round + 1 == self._rounds:
            weights = np.maximum(self._history[0], 1)
            advantage, noise = self._history[1] / weights, self._history[2] / weights**2
        penalty = np.sqrt(self._pessimism / n) + np.sqrt(noise + from_counts)
        known = (self._counts > 0) & self._feasible
        bounds = np.where(known, values[:, None] + half * (advantage - penalty), -np.inf)
        chosen, best = highest_bounds(bounds, self._feasible, self._noisy)
        # A state that does not show through the noise keeps its value: the bottom would drag all others down.
        return table_of(
            bounds, chosen, np.where(known.any(axis=1), best.clip(low, high), values), self._range
        )

    def state(self) -> Arrays:
        return {
            "counts": self._counts,
            "noisy_counts": self._noisy,
            "advantages": self._history,
            "converged": np.array(False),
        }

    def restore(self, state: Arrays) -> None:
        self._counts = saved_array(state, "counts", self._counts)
        self._noisy = saved_array(state, "noisy_counts", self._noisy)
        self._history = saved_array(state, "advantages", self._history)
