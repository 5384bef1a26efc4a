"""What an engine is: it carries a run's payloads, and records each round."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import ClassVar

from cfrl.compressors.payload import Payload
from cfrl.engines.plan import Plan
from cfrl.io.archive import Arrays
from cfrl.problems.tables import Table
from cfrl.results.history import History
from cython_ext.distances import Reference


class Engine(ABC):
    """A run in progress."""

    name: ClassVar[str]
    pace = 1  # rounds that surely take a small part of a second

    @property
    @abstractmethod
    def q(self) -> Table:
        """The server's flat table after the last finished round. The next round may overwrite it."""

    @abstractmethod
    def advance(self, history: History, stop: int) -> None:
        """Run and record rounds until `stop` are finished, or raise NotFiniteError."""

    @abstractmethod
    def server_state(self) -> Arrays:
        """Return the server's state, as the algorithm's server side would."""

    @abstractmethod
    def agent_states(self) -> Iterator[tuple[int, Arrays]]:
        """Yield each agent's number and state, in any order."""

    @abstractmethod
    def restore(self, server: Arrays, agent_state: Callable[[int], Arrays]) -> None:
        """Go on from the states that any engine gave, asking for the agents' one at a time."""

    def start(self) -> None:  # noqa: B027
        """Get ready for round 0. Called again after a WorkerLostError."""

    def saved(self) -> None:  # noqa: B027
        """Hear that the last states are safely on the disk."""


class PayloadEngine(Engine):
    """The agent-and-server loop, for any algorithm. A subclass says how payloads reach the agents."""

    def __init__(self, plan: Plan, reference: Reference) -> None:
        self.plan, self.server = plan, plan.algorithm.server(plan.setup)
        self._reference = reference

    @property
    def q(self) -> Table:
        return self.server.q

    def server_state(self) -> Arrays:
        return self.server.state()

    @abstractmethod
    def deliver(self, round: int, payload: Payload, agents: Sequence[int]) -> Mapping[int, Payload]:
        """Hand the broadcast to these agents, and return their answers."""

    def advance(self, history: History, stop: int) -> None:
        exchanges = self.plan.algorithm.exchanges
        for round in range(history.rounds, stop):
            before = self.q
            costs = [self._exchange(round * exchanges + step) for step in range(exchanges)]
            history.extend([[*self._reference.measure(self.q, before), *map(sum, zip(*costs, strict=True))]])

    def _exchange(self, round: int) -> tuple[int, int, int]:
        """Return the bits up, the bits down and the samples of all agents."""
        agents, broadcast = self.server.participants(round), self.server.broadcast(round)
        answers = self.deliver(round, broadcast, agents)
        self.server.collect(round, answers)
        samples = self.plan.algorithm.samples_drawn(self.plan.setup, round)
        return sum(bits for _, bits in answers.values()), broadcast.bits * len(agents), samples * len(agents)
