"""What an engine is: it carries a run's payloads, and records each round."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from typing import ClassVar

from cfrl.engines.plan import Plan
from cfrl.federation.uplink import Payloads, bits_of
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

    @property
    def finished(self) -> bool:
        """Whether the algorithm has ended the run by itself."""
        return False

    @abstractmethod
    def advance(self, history: History, stop: int) -> None:
        """Run and record rounds until `stop` are done or the run is `finished`, or raise NotFiniteError."""

    @abstractmethod
    def server_state(self) -> Arrays:
        """Return the server's state, as the algorithm's server side would."""

    @abstractmethod
    def agent_states(self) -> Iterator[tuple[int, Arrays]]:
        """Yield each agent's number and state, in any order."""

    @abstractmethod
    def restore(self, server: Arrays, agent_state: Callable[[int], Arrays]) -> None:
        """Go on from the states that any engine gave, asking for the agents' one at a time."""

    def recall(self, history: History) -> None:  # noqa: B027
        """Go on from what this engine has saved by itself, if it does so."""

    def start(self) -> None:  # noqa: B027
        """Get ready for round 0. Called again after a WorkerLostError."""

    def saved(self) -> None:  # noqa: B027
        """Hear that the last states are safely on the disk."""


class PayloadEngine(Engine):
    """The agent-and-server loop, for any algorithm. A subclass says how payloads reach the agents."""

    def __init__(self, plan: Plan, reference: Reference) -> None:
        self.plan, self.server = plan, plan.algorithm.server(plan.setup)
        self._reference = reference
        self.measured: Counter[str] = Counter()  # by the agents, in this round

    @property
    def q(self) -> Table:
        return self.server.q

    @property
    def finished(self) -> bool:
        return self.server.finished

    def server_state(self) -> Arrays:
        return self.server.state()

    @abstractmethod
    def deliver(self, round: int, exchange: int, messages: Payloads) -> Payloads:
        """Hand each agent its message, add to `measured`, and return their answers."""

    def play(self, round: int, exchange: int) -> tuple[int, int, int]:
        """Go through one exchange. Return its bits up, its bits down, and the number of answers."""
        messages = self.server.broadcast(round, exchange)
        answers = self.deliver(round, exchange, messages)
        self.server.collect(round, exchange, answers)
        return bits_of(answers), bits_of(messages), len(answers)

    def advance(self, history: History, stop: int) -> None:
        algorithm, server, rows = self.plan.algorithm, self.server, []
        exchanges = range(algorithm.exchanges)
        self.measured.clear()  # of a round that failed
        try:
            for round in range(history.rounds, stop):
                if server.finished:
                    break
                before, up, down, learners = server.q, 0, 0, 0
                for exchange in exchanges:
                    bits_up, bits_down, answers = self.play(round, exchange)
                    up, down, learners = up + bits_up, down + bits_down, learners or answers
                if (samples := self.measured.pop("samples", None)) is None:
                    samples = learners * algorithm.samples_drawn(self.plan.setup, round)
                rows.append((*self._reference.measure(server.q, before), up, down, samples))
        finally:
            if rows:
                history.extend(rows)
