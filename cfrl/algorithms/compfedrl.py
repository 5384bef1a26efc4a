"""CompFedRL: Algorithm 1 of Beikmohammadi, Khirirat and Magnússon (arXiv 2404.10635).

    line 2    Q̄ ← Q₀                                                              CompFedRL.start
              in each round, each agent i:
    line 8        Q ← Q̄                                                           the downlink
    9 to 12       K times, with a fresh draw of (r, s') for every pair:           LocalEpochs
                      Q ← (1 − η) Q + η (r + γ max_a' Q(s', a'))
    13 to 19      send h_i = C(Q − Q̄);  or, with error feedback,                  the uplink
                  send h_i = C(Q − Q̄ + e_i), and keep e_i ← Q − Q̄ + e_i − h_i
    line 21   Q̄ ← Q̄ + β mean_i h_i                                                Mean

`federation/round.py` puts the parts together. `cython_ext/rounds.pyx` is the fast twin of just these.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.generative import GenerativeModels
from cfrl.algorithms.personal_tables import personal_tables
from cfrl.algorithms.tabular import (
    LEARNING_RATE,
    Q0,
    SERVER_RATE,
    LearningRate,
    check_learning_rate,
    check_q0,
    first_table,
    rates_of,
)
from cfrl.compressors.base import Vector
from cfrl.federation.aggregator import Aggregator, Mean
from cfrl.federation.learner import BatchLearner, Learnt, Worlds
from cfrl.federation.method import GENERATIVE, Needs
from cfrl.federation.query import Request
from cfrl.federation.robust.momentum import Momentum
from cfrl.federation.round_method import ROUNDS, RoundMethod
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.problems.tables import Table
from cfrl.settings import Count, setting, shared_setting


@dataclass(frozen=True, eq=False, kw_only=True)
class CompFedRL(RoundMethod):
    """Compressed federated Q-learning with a generative model."""

    name = "compfedrl"
    needs = Needs(GENERATIVE)
    personalise = staticmethod(personal_tables)

    rounds: int = shared_setting(ROUNDS)
    learning_rate: LearningRate = shared_setting(LEARNING_RATE)
    server_rate: float = shared_setting(SERVER_RATE)
    q0: Table | None = shared_setting(Q0)
    local_epochs: int = setting(Count(1, 10**9), 10, "K", "an agent's sweeps over all pairs in each round")

    def checked(self, setup: Setup) -> Self:
        learning_rate = check_learning_rate(self.learning_rate, self.rounds)
        return replace(self, learning_rate=learning_rate, q0=check_q0(self.q0, setup))

    def start(self, setup: Setup) -> Vector:
        return first_table(self.q0, setup)

    def learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> BatchLearner:
        epochs = LocalEpochs(setup, worlds, self.local_epochs, self.rate)
        if not setup.rule.is_robust:
            return epochs
        return Momentum(epochs, setup.size, worlds, lambda round: self.newest_share(setup, self.rate(round)))

    def newest_share(self, setup: Setup, rate: float) -> float:
        """Return an update's weight in the running mean that agents send under a robust rule.

        With less than twice a round's step, the table could swing.
        """
        step = self.server_rate * (1 - (1 - rate) ** self.local_epochs)
        return min(1.0, 3 * step / setup.links.participation)

    def aggregator(self, setup: Setup) -> Aggregator:
        return Mean(self.server_rate)

    def rates(self, start: int, stop: int) -> NDArray[np.float32]:
        """Return η for the rounds start..stop."""
        return rates_of(self.learning_rate, start, stop)

    def rate(self, round: int) -> float:
        """Return η for one round."""
        return float(rates_of(self.learning_rate, round, round + 1)[0])

    def last_step(self) -> float:
        return self.rate(self.rounds - 1) * self.server_rate

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return self.local_epochs * setup.pairs

    def divergence_hint(self) -> str:
        return "lower learning_rate, server_rate or local_epochs, or compress less, or use more agents"


class LocalEpochs(BatchLearner):
    """Lines 9 to 12. `rate` gives η for a round."""

    def __init__(self, setup: Setup, worlds: Worlds, epochs: int, rate: Callable[[int], float]) -> None:
        super().__init__(worlds)
        self._models, self._epochs, self._rate = GenerativeModels(setup, worlds), epochs, rate

    def learn(self, round: int, params: Vector, agents: Sequence[int], request: Request) -> Learnt:
        return Learnt(self._models.progress(round, params, agents, self._rate(round), self._epochs))

    def learn_onto(self, round: int, params: Vector, agents: Sequence[int], tables: list[Vector]) -> bool:
        return self._models.add_progress(round, params, agents, self._rate(round), self._epochs, tables)
