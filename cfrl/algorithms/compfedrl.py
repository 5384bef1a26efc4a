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

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.generative import GenerativeModels
from cfrl.algorithms.personal_tables import personal_tables
from cfrl.algorithms.schedule import Schedule, epochs_at, falling_schedule, rounds_at, warn_of_limit
from cfrl.algorithms.tabular import (
    DECAY_ROUNDS,
    DERIVED,
    LEARNING_RATE,
    Q0,
    SERVER_RATE,
    FirstTable,
    LearningRate,
    check_learning_rate,
    check_q0,
    first_table,
    rates_of,
    two_digits,
)
from cfrl.compressors.base import Vector
from cfrl.federation.aggregator import Aggregator, Mean
from cfrl.federation.coarseness import coarseness
from cfrl.federation.learner import BatchLearner, Learnt, Worlds
from cfrl.federation.method import GENERATIVE, Needs
from cfrl.federation.query import Request
from cfrl.federation.robust.momentum import Momentum
from cfrl.federation.round_method import ROUNDS, RoundMethod
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.settings import Count, setting, shared_setting


@dataclass(frozen=True, eq=False, kw_only=True)
class CompFedRL(RoundMethod):
    """Compressed federated Q-learning with a generative model."""

    name = "compfedrl"
    needs = Needs(GENERATIVE)
    personalise = staticmethod(personal_tables)

    rounds: int = shared_setting(ROUNDS, default=None, usual=DERIVED)
    learning_rate: LearningRate = shared_setting(LEARNING_RATE)
    decay_rounds: int = shared_setting(DECAY_ROUNDS)
    server_rate: float = shared_setting(SERVER_RATE)
    q0: FirstTable = shared_setting(Q0)
    local_epochs: int = setting(Count(1, 10**9), None, "K", "sweeps over all pairs in a round", usual=DERIVED)

    @classmethod
    def defaults(cls, setup: Setup, values: Mapping[str, Any]) -> dict[str, Any]:
        agents = setup.agents * setup.links.presence
        # Called only where it is needed, since it tries out a user's compressor.
        links = partial(coarseness, setup, tracked=setup.rule.is_robust)
        if values["learning_rate"] is not None:
            rates = check_learning_rate(values["learning_rate"], values["rounds"])
            epoch_step = values["server_rate"] * float(np.max(rates))
            epochs = values["local_epochs"] or epochs_at(epoch_step, links(), agents)
            rounds = rounds_at(epoch_step * epochs, setup.gamma, epochs * agents * setup.size)
            rounds = (values["decay_rounds"] or rounds) if isinstance(rates, float) else len(rates)
            return {"decay_rounds": 0, "local_epochs": epochs, "rounds": rounds}

        schedule = falling_schedule(setup.gamma, setup.size, agents, links(), values["local_epochs"])
        if schedule.falls_short and values["rounds"] is None:
            _warn_of_limit(setup, schedule)
        epoch_step = schedule.first_step / schedule.local_epochs
        return {
            "learning_rate": two_digits(epoch_step / values["server_rate"]),
            "decay_rounds": schedule.wanted_rounds,
            "local_epochs": schedule.local_epochs,
            "rounds": values["decay_rounds"] or schedule.rounds,
        }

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
        return rates_of(self.learning_rate, self.decay_rounds, start, stop)

    def rate(self, round: int) -> float:
        """Return η for one round."""
        return float(self.rates(round, round + 1)[0])

    def last_step(self) -> float:
        return self.rate(self.rounds - 1) * self.server_rate

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return self.local_epochs * setup.pairs

    def divergence_hint(self) -> str:
        return "lower learning_rate, server_rate or local_epochs, or compress less, or use more agents"


def _warn_of_limit(setup: Setup, schedule: Schedule) -> None:
    factor = schedule.wanted_epochs * schedule.wanted_rounds / (schedule.local_epochs * schedule.rounds)
    enough = f"local_epochs={schedule.wanted_epochs} with rounds={schedule.wanted_rounds}"
    cheaper = 'A lower gamma, less compression or algorithm="speedy"'
    warn_of_limit(setup.gamma, setup.pairs, factor, enough, cheaper)


class LocalEpochs(BatchLearner):
    """Lines 9 to 12. `rate` gives η for a round."""

    def __init__(self, setup: Setup, worlds: Worlds, epochs: int, rate: Callable[[int], float]) -> None:
        super().__init__(worlds)
        self._models, self._epochs, self._rate = GenerativeModels(setup, worlds), epochs, rate

    def learn(self, round: int, params: Vector, agents: Sequence[int], request: Request) -> Learnt:
        return Learnt(self._models.progress(round, params, agents, self._rate(round), self._epochs))

    def learn_onto(self, round: int, params: Vector, agents: Sequence[int], tables: list[Vector]) -> bool:
        return self._models.add_progress(round, params, agents, self._rate(round), self._epochs, tables)
