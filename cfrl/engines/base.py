"""What an engine is: it carries a run's payloads, and records each round."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from cfrl.history import History
from cfrl.payload import Payload
from cfrl.plan import Plan
from cfrl.tables import Table
from cython_ext.distances import Yardstick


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


class PayloadEngine(Engine):
    """The agent-and-server loop, for any algorithm. A subclass says how payloads reach the agents."""

    def __init__(self, plan: Plan, yardstick: Yardstick) -> None:
        self.plan, self.server = plan, plan.algorithm.server(plan.federation)
        self._yardstick = yardstick

    @property
    def q(self) -> Table:
        return self.server.q

    @abstractmethod
    def deliver(self, round: int, payload: Payload, agents: Sequence[int]) -> Mapping[int, Payload]:
        """Hand the broadcast to these agents, and return their answers."""

    def advance(self, history: History, stop: int) -> None:
        for round in range(history.rounds, stop):
            before, agents = self.q, self.server.participants(round)
            broadcast = self.server.broadcast(round)
            answers = self.deliver(round, broadcast, agents)
            self.server.collect(round, answers)

            uplink = sum(answer.bits for answer in answers.values())
            samples = self.plan.algorithm.samples_drawn(self.plan.federation, round)
            distances = self._yardstick.measure(self.q, before)
            history.extend([[*distances, uplink, broadcast.bits * len(agents), samples * len(agents)]])
