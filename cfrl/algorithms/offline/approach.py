"""One way of learning from logs. `Offline` picks it from its settings and from the kind of the states."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from cfrl.compressors.base import Vector
from cfrl.federation.aggregator import Aggregator
from cfrl.federation.downlink import Downlink
from cfrl.federation.findings import Findings
from cfrl.federation.learner import BatchLearner
from cfrl.federation.query import Query
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.federation.uplink import Sender
from cfrl.io.archive import Arrays
from cfrl.policies.base import Policy
from cfrl.problems.logs.agreement import Agreement
from cfrl.problems.logs.log import Log

Logs = Mapping[int, Log]  # of the sites in one process, by their numbers


class Approach(ABC):
    """The methods are those of `RoundMethod`, for one setup."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @property
    def labels(self) -> Agreement:
        """The names of the states and the actions. A server that was told only a shape numbers them."""
        return self.setup.spec.labels or Agreement.by_number(*self.setup.spec.shape)

    @abstractmethod
    def queries(self) -> tuple[Query, ...]:
        """Return all that the aggregator may ask."""

    @abstractmethod
    def start(self) -> Vector:
        """Return the parameters before round 0."""

    @abstractmethod
    def downlink(self) -> Downlink:
        """Return what both ends of the downlink begin with."""

    def update_size(self) -> int:
        """Return the entries of an update."""
        return self.setup.size

    def sender(self, logs: Logs) -> Sender | None:
        """Return these sites' end of the uplink, unless it is the usual one."""
        return None

    @abstractmethod
    def learner(self, logs: Logs, threads: Threads) -> BatchLearner:
        """Return what these sites compute."""

    @abstractmethod
    def aggregator(self) -> Aggregator:
        """Return what the server makes of their answers."""

    @abstractmethod
    def policy(self, params: Vector, state: Arrays) -> Policy:
        """Return what has been learnt so far."""

    @abstractmethod
    def findings(self, rounds: int, state: Arrays) -> Findings:
        """Return what else a result is told."""

    @abstractmethod
    def memory(self) -> int:
        """Return about how many bytes the server and the sites need."""
