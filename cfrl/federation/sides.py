"""The two sides of a run, which exchange only payloads. Rounds are counted from 0."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from cfrl.compressors.base import Vector
from cfrl.federation.batches import Payloads
from cfrl.io.archive import Arrays


class ExchangeName(enum.StrEnum):
    """A broadcast of the server and the agents' answers, by what the agents send."""

    VISITS = "visits"  # how often each agent has visited each pair
    UPDATE = "update"
    # The steps of a secure sum.
    HELLO = "hello"
    SHARE = "share"
    MASK = "mask"
    CONFIRM = "confirm"
    REVEAL = "reveal"

    @property
    def carries_update(self) -> bool:
        """Whether the agents learn in this exchange. After it they have a state again."""
        return self in (ExchangeName.UPDATE, ExchangeName.MASK)


class ServerSide(ABC):
    """The server. It has a state only between rounds.

    Attributes
    ----------
    params : flat, with 0 where infeasible. A round replaces the array, and never writes into it.
    forgets : whether it can go on after an agent has lost its state.
    finished : whether the run ends before its last round.
    counted : with a quorum, whose answers the last round took. The others must `discard` theirs.
    samples : those of all agents in the last round, if only the agents could count them.
    """

    params: Vector
    forgets = True
    finished = False
    counted: Sequence[int] = ()
    samples: float | None = None

    @abstractmethod
    def participants(self, round: int) -> Sequence[int]:
        """Return the agents that are asked in a round, in rising order, given those who have left."""

    @abstractmethod
    def contributors(self) -> list[int]:
        """Return the agents whose data `params` hold, in rising order."""

    def fewest_answers(self) -> int | None:
        """Return the quorum that is in force; None if a round needs every answer."""
        return None

    @abstractmethod
    def broadcast(self, round: int, exchange: ExchangeName) -> Payloads:
        """Return the message to each agent that is asked, in rising order. Asking twice changes nothing."""

    @abstractmethod
    def collect(self, round: int, exchange: ExchangeName, payloads: Payloads) -> None:
        """Take their answers. A bad one is a ValueError with a `culprit`, and changes nothing.

        So do parameters that would not be finite, which are a NotFiniteError.
        """

    def forget(self, agent: int) -> None:  # noqa: B027
        """Hear, between rounds, that an agent has lost its state and begins afresh."""

    def leave(self, agent: int) -> None:
        """Go on, from between two rounds, without an agent and its estimate. It may be told twice.

        A departure after which too few would remain is a ValueError, and changes nothing.
        """
        raise ValueError("this algorithm cannot go on without one of its agents")

    def abandon(self, round: int) -> None:
        """End a round with no answer. The agents that gave one must `discard` it."""
        raise ValueError("this algorithm needs every answer")

    @abstractmethod
    def state(self) -> Arrays:
        """Return the arrays that `restore` needs, not copied."""

    @abstractmethod
    def restore(self, state: Arrays) -> None:
        """Go on from a state."""


class AgentSide(ABC):
    """The agents in one process: all of a run, a Dask worker's, or a single one."""

    @abstractmethod
    def respond(self, round: int, exchange: ExchangeName, messages: Payloads) -> Payloads:
        """Answer for the agents that `messages` names, in rising order, or raise NotFiniteError."""

    def discard(self, round: int, agent: int) -> None:
        """Hear that the server has closed a round without this agent's answer. It may be told twice."""
        raise ValueError("this algorithm needs every answer")

    def leave(self, agent: int) -> None:
        """Hear that the server goes on without another agent, and refuse that as the server would."""
        raise ValueError("this algorithm cannot go on without one of its agents")

    @abstractmethod
    def state(self, agent: int) -> Arrays:
        """Return the arrays that `restore` needs, not copied; or raise a ValueError that says why not."""

    @abstractmethod
    def restore(self, agent: int, state: Arrays) -> None:
        """Let one agent go on from its state, whichever process gave it."""


def check_senders(
    round: int, asked: Sequence[int], senders: Collection[int], quorum: int | None = None
) -> None:
    """Refuse answers from agents that were not asked, and fewer than the quorum, or without one than all."""
    if senders == list(asked):
        return
    participants = f"the participants of round {round}"
    if strangers := set(senders) - set(asked):
        raise ValueError(
            f"payloads must come from {participants}: agent {min(strangers)} takes no part in it"
        )
    if len(senders) < (len(asked) if quorum is None else quorum):
        needed = participants if quorum is None else f"at least quorum={quorum} of {participants}"
        raise ValueError(
            f"payloads must come from {needed}: agent {min(set(asked) - set(senders))} is missing"
        )
