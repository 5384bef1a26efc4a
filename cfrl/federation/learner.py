"""The agents' part of a method: it turns the parameters that they hold into their updates."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from numpy.typing import ArrayLike

from cfrl.compressors.base import Vector
from cfrl.compressors.payload import Payload
from cfrl.federation.batches import Payloads, Rows
from cfrl.federation.query import Query, Request
from cfrl.io.archive import Arrays
from cfrl.io.state import StatefulAgents
from cfrl.problems import World

Worlds = Mapping[int, World]  # of the agents in one process, by their numbers in rising order


class Learnt(NamedTuple):
    """Some agents' work in one round.

    Attributes
    ----------
    updates : (n, d) float32, a new array; None for a query with no update.
    statistics : for each field of the query's statistics, a row for each agent, or one value for all.
    """

    updates: Rows | None
    statistics: Mapping[str, ArrayLike] = MappingProxyType({})


class BatchLearner(StatefulAgents, ABC):
    """The learning of all the agents in one process. An agent's answer must not depend on the others."""

    together = False  # whether `learn` needs all of a round's agents at once, however much memory that takes

    @abstractmethod
    def learn(self, round: int, params: Vector, agents: Sequence[int], request: Request) -> Learnt:
        """Answer a request for these agents. `params` is flat, and must not change."""

    def learn_onto(self, round: int, params: Vector, agents: Sequence[int], tables: list[Vector]) -> bool:
        """Add the updates to these padded tables in the same pass; or do nothing, and return False."""
        return False

    def premises(self, agent: int, query: Query) -> Arrays:
        """Return what an agent keeps of earlier requests for answering this query. All must have the same."""
        return {}

    def report_visits(self, round: int, params: Vector, agents: Sequence[int]) -> Payloads:
        """Return the answers to the exchange VISITS, in a method that has it."""
        raise NotImplementedError

    def hear_weights(self, reply: Payload) -> None:
        """Take the server's reply to those, before `learn`."""
        raise NotImplementedError
