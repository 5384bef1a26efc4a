"""What an algorithm is: settings, a server's side and an agents' side that exchange only payloads.

Rounds are counted from 0, and so are the exchanges within a round.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from cfrl.federation.learner import Worlds
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.federation.uplink import Payloads
from cfrl.io.archive import Arrays
from cfrl.problems import Episodic, Log, Problem, World
from cfrl.problems.tables import Table
from cfrl.settings import Declaration, check_settings, declared


class ServerSide(ABC):
    """The server. It has a state only between rounds."""

    q: Table  # flat, with 0 where infeasible; a round replaces the array and never writes into it
    forgets = True  # whether it can go on after an agent has lost its state
    finished = False  # set to end the run before its last round
    counted: Sequence[
        int
    ] = ()  # with a quorum, whose answers the last round took; others must `discard` theirs

    @abstractmethod
    def broadcast(self, round: int, exchange: int) -> Payloads:
        """Return the message to each agent that is asked, in rising order. Asking twice changes nothing."""

    @abstractmethod
    def collect(self, round: int, exchange: int, payloads: Payloads) -> None:
        """Take their answers. A bad one is a ValueError with a `culprit`, and changes nothing.

        So does a table that would not be finite, which is a NotFiniteError.
        """

    def forget(self, agent: int) -> None:  # noqa: B027
        """Hear, between rounds, that an agent has lost its state and begins afresh."""

    @abstractmethod
    def state(self) -> Arrays:
        """Return the arrays that `restore` needs, not copied."""

    @abstractmethod
    def restore(self, state: Arrays) -> None:
        """Go on from a state."""


class AgentSide(ABC):
    """The agents in one process: all of a run, a Dask worker's, or a single one."""

    @abstractmethod
    def respond(self, round: int, exchange: int, messages: Payloads) -> Payloads:
        """Answer for the agents that `messages` names, in rising order, or raise NotFiniteError."""

    def discard(self, round: int, agent: int) -> None:
        """Hear that the server has closed a round without this agent's answer. It may be told twice."""
        raise ValueError("this algorithm needs every answer")

    def measured(self) -> dict[str, float]:
        """Return the agents' sums since the last call, for an algorithm that is `measured`."""
        return {}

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


@dataclass(frozen=True, eq=False, kw_only=True)
class BaseAlgorithm(ABC):
    """An algorithm's settings, checked. Each field is declared with `cfrl.settings.setting`."""

    name: ClassVar[str]
    # Whether agents report, beside their payloads, sums that only they know, such as "samples".
    measured: ClassVar[bool] = False
    # Whether saved state can go on with another number of rounds.
    extensible: ClassVar[bool] = True

    @classmethod
    def settings(cls) -> dict[str, Declaration]:
        """Return the keywords of `cfrl.run` that this algorithm takes."""
        return declared(cls)

    @classmethod
    def parameters(cls, problem: Problem, setup: Setup, keywords: dict[str, Any]) -> int | None:
        """Return `Setup.parameters` for a user's keywords; None if a table is learnt."""
        return None

    @classmethod
    def from_keywords(cls, setup: Setup, **keywords: Any) -> Self:
        """Check a user's keywords, and fill in the defaults."""
        return cls(**cls.complete(setup, keywords | check_settings(cls.settings(), keywords)))

    @classmethod
    def complete(cls, setup: Setup, values: dict[str, Any]) -> dict[str, Any]:
        """Return the fields, after the checks and defaults that depend on the problem or on one another."""
        return values

    def config(self) -> dict[str, Any]:
        """Return the keywords that give these settings, as plain values and arrays."""
        values = {name: (one, getattr(self, name)) for name, one in declared(type(self)).items()}
        return {name: value for name, (one, value) in values.items() if not one.is_implied(value)}

    @property
    def exchanges(self) -> int:
        """How often the server and the agents talk in a round."""
        return 1

    @property
    def update_exchange(self) -> int:
        """The one in which the agents send their updates. After it they have a state again."""
        return self.exchanges - 1

    @abstractmethod
    def length(self) -> int:
        """Return the number of rounds in a whole run."""

    @abstractmethod
    def participants(self, setup: Setup, round: int) -> Sequence[int]:
        """Return the agents that take part in a round, in rising order."""

    def fewest_answers(self) -> int | None:
        """Return the answers with which a round may close; None if it needs them all."""
        return None

    def sums_blocks(self, setup: Setup) -> bool:
        """Return whether agents in one process may answer with `BlockSums`."""
        return False

    def check_world(self, world: World) -> None:
        """Refuse a kind of world that this algorithm cannot learn from: by default, one that only steps."""
        if isinstance(world, Episodic | Log):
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

    @abstractmethod
    def remedy(self) -> str:
        """Return what to change after a run has blown up."""

    def last_step(self) -> float:
        """Return the share of a Bellman error that the smallest addition of the last round corrects."""
        return 1.0

    def facts(self, setup: Setup, rounds: int, server: Mapping[str, Any]) -> dict[str, Any]:
        """Return what a result must be told, as fields of its record. `server` is the server's last state."""
        return {}

    @abstractmethod
    def server(self, setup: Setup) -> ServerSide:
        """Return a server before round 0."""

    @abstractmethod
    def agents(self, setup: Setup, worlds: Worlds, threads: Threads) -> AgentSide:
        """Return the agents that have these worlds, before round 0."""
