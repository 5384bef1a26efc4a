"""The server's end of the uplink: what a round's answers say, decoded when it is asked for."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import NDArray

from cfrl.compressors.base import Vector
from cfrl.compressors.link import Link
from cfrl.compressors.payload import Payload
from cfrl.errors import blame
from cfrl.federation.batches import DenseBatch, Payloads, Rows
from cfrl.screening import accept
from cython_ext.messages import Total
from cython_ext.rounds import AGENT_GROUP, MANY_AGENTS


class Updates(ABC):
    """The updates of `agents`, who are in rising order."""

    agents: Sequence[int]

    @abstractmethod
    def rows(self) -> Rows:
        """Return the updates, (n, d), in the order of `agents`; under masks their mean, (1, d)."""

    @abstractmethod
    def total(self) -> Vector:
        """Return their sum, as a new array."""

    def payload(self, agent: int) -> Payload:
        """Return an agent's message, for an aggregator with a format of its own."""
        raise TypeError("the server has no single agent's message here")


class _Separate(Updates):
    """Updates that the server sees one by one. Float sums depend on their order: it is the fused kernel's."""

    _size: int

    @abstractmethod
    def _add(self, total: Total, places: slice) -> None:
        """Add the updates of the agents in these places."""

    def total(self) -> Vector:
        if len(self.agents) <= MANY_AGENTS:
            return self._sum(slice(None))
        carried = np.zeros(self._size)
        for first in range(0, len(self.agents), AGENT_GROUP):
            carried += self._sum(slice(first, first + AGENT_GROUP))
        return carried.astype(np.float32)

    def _sum(self, places: slice) -> Vector:
        total = Total(self._size)
        self._add(total, places)
        return total.result()


class DenseUpdates(_Separate):
    """Updates that are arrays already."""

    def __init__(self, agents: Sequence[int], rows: Rows) -> None:
        self.agents, self._rows, self._size = agents, rows, rows.shape[1]

    def rows(self) -> Rows:
        return self._rows

    def _add(self, total: Total, places: slice) -> None:
        total.add_rows(self._rows[places])


class PackedUpdates(_Separate):
    """Updates that came as bytes. One that is unfit is a ValueError with a `culprit`."""

    def __init__(self, link: Link, round: int, payloads: Payloads, agents: Sequence[int]) -> None:
        self.agents, self._size = agents, link.size
        self._link, self._round, self._payloads = link, round, payloads

    def payload(self, agent: int) -> Payload:
        return self._payloads[agent]

    def rows(self) -> Rows:
        rows = np.empty((len(self.agents), self._size), np.float32)
        for row, agent in zip(rows, self.agents, strict=True):
            with self._refusing(agent):
                row[:] = self._decode(agent)
        return rows

    def _add(self, total: Total, places: slice) -> None:
        # A screen must see each agent's numbers, so with one nothing is added without decoding it.
        adder = self._link.built_in if self._link.screen is accept else None
        for agent in self.agents[places]:
            with self._refusing(agent):
                if adder is None or not adder._add(self._payloads[agent].data, self._size, total):
                    total.add_rows(np.ascontiguousarray(self._decode(agent))[None])

    def _decode(self, agent: int) -> Vector:
        update = self._link.decode(self._payloads[agent], agent, self._round)
        self._link.screen(agent, update)
        return update

    def _refusing(self, agent: int) -> AbstractContextManager[None]:
        return blame(agent, f"the update of agent {agent} in round {self._round} is refused")


class SummedUpdates(Updates):
    """All that a server knows under masks: the sum, in float64."""

    def __init__(self, agents: Sequence[int], total: NDArray[np.float64]) -> None:
        self.agents, self.exact_total = agents, total

    def rows(self) -> Rows:
        return (self.exact_total[None] / len(self.agents)).astype(np.float32)

    def total(self) -> Vector:
        return self.exact_total.astype(np.float32)


def read_updates(link: Link, round: int, payloads: Payloads, agents: Sequence[int]) -> Updates:
    """Return the updates of some of a batch's agents."""
    if not isinstance(payloads, DenseBatch):
        return PackedUpdates(link, round, payloads, agents)
    if len(agents) == len(payloads):
        return DenseUpdates(agents, payloads.rows)
    return DenseUpdates(agents, payloads.rows[[bisect_left(payloads.agents, agent) for agent in agents]])
