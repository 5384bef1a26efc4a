"""The server's part of a method: it picks each round's query, and turns the answers into new parameters."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from cfrl.compressors.base import Vector
from cfrl.compressors.payload import Payload
from cfrl.federation.batches import Payloads
from cfrl.federation.query import LEARN, Query, Request, Statistics
from cfrl.federation.updates import Updates
from cfrl.io.archive import Arrays
from cfrl.io.state import Stateful


class Aggregator(Stateful, ABC):
    """The server's arithmetic. A call that raises, or whose result is not finite, must change nothing."""

    query: Query = LEARN  # of every round, unless `request` says otherwise
    aggregated: Sequence[int] = ()  # if the updates are estimates: whose the last round has aggregated

    @property
    def finished(self) -> bool:
        """Whether further rounds would change nothing, so that the run can end."""
        return False

    def request(self, round: int) -> Request:
        """Return what the agents are asked in this round. Asking twice changes nothing."""
        return Request(self.query)

    @abstractmethod
    def combine(self, round: int, params: Vector, updates: Updates, statistics: Statistics) -> Vector:
        """Return the next parameters, as a new flat array. There is one update at least."""

    def survey(self, round: int, params: Vector, statistics: Statistics) -> Vector:
        """The same, after a query with no update."""
        raise NotImplementedError

    def weigh_visits(self, round: int, visits: Payloads) -> Payload:
        """Return the reply to the exchange VISITS, in a method that has it."""
        raise NotImplementedError

    def forget(self, agent: int) -> None:
        """Hear that an agent has lost its state and begins afresh; or say why it cannot, in a ValueError."""

    def leave(self, agent: int) -> None:
        """Hear that an agent has left for good; or say why it cannot, in a ValueError."""
        self.forget(agent)


class Mean(Aggregator):
    """Line 21 of Algorithm 1: move the parameters by β times the mean update."""

    def __init__(self, server_rate: float = 1.0, query: Query = LEARN) -> None:
        self._server_rate, self.query = server_rate, query

    def combine(self, round: int, params: Vector, updates: Updates, statistics: Statistics) -> Vector:
        with np.errstate(over="ignore", invalid="ignore"):
            moved = updates.total()
            moved *= np.float32(self._server_rate / self._total_weight(updates))
            moved += params
        return moved

    def _total_weight(self, updates: Updates) -> int:
        return len(updates.agents)


class AggregatorWrapper(Aggregator):
    """Changes the updates on their way to a method's own aggregator, and passes all else on."""

    def __init__(self, inner: Aggregator) -> None:
        self.inner = inner

    @property
    def finished(self) -> bool:
        return self.inner.finished

    def request(self, round: int) -> Request:
        return self.inner.request(round)

    def survey(self, round: int, params: Vector, statistics: Statistics) -> Vector:
        return self.inner.survey(round, params, statistics)

    def forget(self, agent: int) -> None:
        self.inner.forget(agent)

    def state(self) -> Arrays:
        return self.inner.state() | super().state()

    def restore(self, state: Arrays) -> None:
        super().restore(state)
        self.inner.restore(state)
