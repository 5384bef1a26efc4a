"""What an aggregator is, and the usual one."""

from abc import ABC, abstractmethod

import numpy as np

from cfrl.compressors.base import Vector
from cfrl.compressors.payload import Payload
from cfrl.federation.uplink import Payloads, Updates
from cfrl.io.archive import Arrays


class Aggregator(ABC):
    """The server's arithmetic. A call that raises must change nothing."""

    @property
    def finished(self) -> bool:
        """Whether further rounds would change nothing, so that the run can end."""
        return False

    @abstractmethod
    def combine(self, round: int, q: Vector, updates: Updates) -> Vector:
        """Return the next flat table, as a new array. There is one update at least."""

    def reply(self, round: int, reports: Payloads) -> Payload:
        """Return the second broadcast, in an algorithm whose rounds have two exchanges."""
        raise NotImplementedError

    def forget(self, agent: int) -> None:  # noqa: B027
        """Hear that an agent has lost its state and begins afresh; or say why it cannot, in a ValueError."""

    def state(self) -> Arrays:
        """Return what lasts between rounds, not copied."""
        return {}

    def restore(self, state: Arrays) -> None:  # noqa: B027
        """Undo `state`."""


class Mean(Aggregator):
    """Line 21 of Algorithm 1: move the table by β times the mean update."""

    def __init__(self, server_rate: float = 1.0) -> None:
        self._server_rate = server_rate

    def combine(self, round: int, q: Vector, updates: Updates) -> Vector:
        with np.errstate(over="ignore", invalid="ignore"):
            moved = updates.total()
            moved *= np.float32(self._server_rate / self._shares(updates))
            moved += q
        return moved

    def _shares(self, updates: Updates) -> int:
        return len(updates.agents)
