"""What a learner is: it turns the table that some agents hold into their updates."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from cfrl.compressors.base import Vector
from cfrl.compressors.payload import Payload
from cfrl.federation.uplink import Payloads, Rows
from cfrl.io.archive import Arrays
from cfrl.problems import World

Worlds = Mapping[int, World]  # of the agents in one process, by their numbers in rising order


class Learner(ABC):
    """The learning of all the agents in one process. An agent's update must not depend on the others."""

    together = False  # whether `learn` needs all of a round's agents at once, however much memory that takes

    @abstractmethod
    def learn(self, round: int, q: Vector, agents: Sequence[int]) -> Rows:
        """Return these agents' updates, (n, d) float32, as a new array. `q` is flat, and must not change."""

    def learn_onto(self, round: int, q: Vector, agents: Sequence[int], tables: list[Vector]) -> bool:
        """Add the updates to these padded tables in the same pass; or do nothing, and return False."""
        return False

    def report(self, round: int, q: Vector, agents: Sequence[int]) -> Payloads:
        """Return the answers to the first exchange, in an algorithm whose rounds have two."""
        raise NotImplementedError

    def hear(self, reply: Payload) -> None:
        """Take the server's reply to those reports, before `learn`."""
        raise NotImplementedError

    def measured(self) -> dict[str, float]:
        """Return the agents' sums since the last call, for an algorithm that is `measured`."""
        return {}

    def state(self, agent: int) -> Arrays:
        """Return what lasts between an agent's rounds, not copied; or say why not, in a ValueError."""
        return {}

    def restore(self, agent: int, state: Arrays) -> None:  # noqa: B027
        """Undo `state`."""
