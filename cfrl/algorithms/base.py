"""What an algorithm is: settings, a server side and an agent side that exchange only payloads."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.compressors.payload import Payload
from cfrl.io.archive import Arrays
from cfrl.problems import Episodic, World
from cfrl.problems.tables import Table
from cfrl.streams import Streams


@dataclass(frozen=True, eq=False)
class Setup:
    """What the server and every agent know before the first round."""

    feasible: NDArray[np.bool_]
    agents: int
    gamma: float
    seed: int

    @property
    def size(self) -> int:
        """d = S·A."""
        return self.feasible.size

    @cached_property
    def pairs(self) -> int:
        """The number of feasible pairs."""
        return int(np.count_nonzero(self.feasible))

    @cached_property
    def streams(self) -> Streams:
        """The run's random streams."""
        return Streams(self.seed)


class Side(ABC):
    """What lasts from one round to the next, as arrays."""

    @abstractmethod
    def state(self) -> Arrays:
        """Return the arrays that `restore` needs, not copied; or raise a ValueError that says why not."""

    @abstractmethod
    def restore(self, state: Arrays) -> None:
        """Go on from a state."""


def saved_array(state: Arrays, name: str, like: NDArray[Any]) -> NDArray[Any]:
    """Return a copy of one of a state's arrays, which must have the shape and the type of `like`."""
    array = np.asarray(state[name])
    if array.shape != like.shape or array.dtype.newbyteorder("=") != like.dtype:
        raise ValueError(
            f"{name} must be {like.dtype} of shape {like.shape}, but is {array.dtype} of shape {array.shape}"
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{name} is not finite")
    return array.astype(like.dtype)


class ServerSide(Side):
    """The server's side. Rounds are counted from 0."""

    q: Table  # flat, with 0 where infeasible; a round replaces the array and never writes into it

    @abstractmethod
    def participants(self, round: int) -> Sequence[int]:
        """Return the agents that take part in a round, in rising order."""

    @abstractmethod
    def broadcast(self, round: int) -> Payload:
        """Return what each of them receives."""

    @abstractmethod
    def collect(self, round: int, payloads: Mapping[int, Payload]) -> None:
        """Take their answers. If the table would not be finite, raise NotFiniteError and change nothing."""


def check_senders(round: int, participants: Sequence[int], payloads: Mapping[int, Payload]) -> None:
    """Refuse payloads that are not exactly the participants'."""
    if strangers := set(payloads) ^ set(participants):
        odd = min(strangers)
        fault = "takes no part in it" if odd in payloads else "is missing"
        raise ValueError(f"payloads must come from the participants of round {round}: agent {odd} {fault}")


class AgentSide(Side):
    """One agent's side."""

    cancelled = False  # set from another thread, when nobody waits for the answer any more

    def check_cancelled(self) -> None:
        """Raise if cancelled. Long work calls this now and then, as Ctrl-C reaches only the main thread."""
        if self.cancelled:
            raise CancelledError

    @abstractmethod
    def respond(self, round: int, payload: Payload) -> Payload:
        """Return the answer to the server's broadcast, or raise NotFiniteError."""


@dataclass(frozen=True, eq=False)
class BaseAlgorithm(ABC):
    """An algorithm's settings, checked."""

    name: ClassVar[str]

    @property
    def exchanges(self) -> int:
        """How often the server and the agents talk in a round. The two sides count each as a round."""
        return 1

    @classmethod
    def keywords(cls) -> list[str]:
        """Return the keywords of `cfrl.run` that this algorithm takes."""
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    @abstractmethod
    def from_keywords(cls, setup: Setup, **keywords: Any) -> Self:
        """Check a user's keywords, and fill in the defaults."""

    def config(self) -> dict[str, Any]:
        """Return the keywords that give these settings, as plain values and arrays."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @abstractmethod
    def length(self) -> int:
        """Return the number of rounds in a whole run."""

    def check_world(self, world: World) -> None:
        """Refuse a kind of world that this algorithm cannot learn from: by default, one that only steps."""
        if isinstance(world, Episodic):
            raise ValueError(world.reason)

    @abstractmethod
    def samples_drawn(self, setup: Setup, round: int) -> int:
        """Return the number of samples that an agent draws in a round that it takes part in."""

    @abstractmethod
    def memory_needs(self, setup: Setup) -> dict[str, int]:
        """Return the bytes that grow with the settings, in the form that `check_memory` takes."""

    def model_needs(self, setup: Setup, worlds: Sequence[World]) -> dict[str, int]:
        """Return, likewise, the bytes of what agents learn about their worlds: one for all, or one each."""
        return {}

    def threads_pay(self, setup: Setup, round: int) -> bool:
        """Return whether agents with known models spend most of this round in kernels, without the GIL."""
        return False

    @abstractmethod
    def remedy(self) -> str:
        """Return what to change after a run has blown up."""

    @abstractmethod
    def server(self, setup: Setup) -> ServerSide:
        """Return a server before round 0."""

    @abstractmethod
    def agent(self, setup: Setup, index: int, world: World) -> AgentSide:
        """Return an agent before round 0."""
