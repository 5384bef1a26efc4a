"""What an engine is: it carries a run's payloads, and records each round."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar

from cfrl.engines.plan import Plan
from cfrl.federation.batches import Payloads, bits_of
from cfrl.federation.sides import ExchangeName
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
    def params(self) -> Table:
        """The server's flat parameters after the last finished round. The next round may overwrite them."""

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
        self.plan, self.server = plan, plan.server()
        self._reference = reference

    @property
    def params(self) -> Table:
        return self.server.params

    @property
    def finished(self) -> bool:
        return self.server.finished

    def server_state(self) -> Arrays:
        return self.server.state()

    @abstractmethod
    def deliver(self, round: int, exchange: ExchangeName, messages: Payloads) -> Payloads:
        """Hand each agent its message, and return their answers."""

    def play(self, round: int, exchange: ExchangeName) -> tuple[int, int, int]:
        """Go through one exchange. Return its bits up, its bits down, and the number of answers."""
        messages = self.server.broadcast(round, exchange)
        answers = self.deliver(round, exchange, messages)
        self.server.collect(round, exchange, answers)
        return bits_of(answers), bits_of(messages), len(answers)

    def advance(self, history: History, stop: int) -> None:
        plan, server, rows = self.plan, self.server, []
        first_exchange, *later_exchanges = plan.exchanges
        try:
            for round in range(history.rounds, stop):
                if server.finished:
                    break
                before = server.params
                bits_up, bits_down, answers = self.play(round, first_exchange)
                for exchange in later_exchanges:
                    more_up, more_down, _ = self.play(round, exchange)
                    bits_up, bits_down = bits_up + more_up, bits_down + more_down
                samples = server.samples
                if samples is None:
                    samples = answers * plan.method.samples_drawn(plan.setup, round)
                distances = self._reference.measure(server.params, before)
                rows.append((*distances, bits_up, bits_down, samples))
        finally:
            if rows:
                history.extend(rows)
