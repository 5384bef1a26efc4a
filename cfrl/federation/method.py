"""What a method is: an algorithm apart from its links and its rule.

A method is a flat frozen dataclass, whose fields are its own settings. Nearly all are a `RoundMethod`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from gymnasium.spaces import Discrete

from cfrl.compressors.base import Vector
from cfrl.federation.findings import Findings
from cfrl.federation.learner import Worlds
from cfrl.federation.personal import PersonalPolicy, SharedRun
from cfrl.federation.setup import Setup
from cfrl.federation.sides import AgentSide, ExchangeName, ServerSide
from cfrl.federation.threads import Threads
from cfrl.io.archive import Arrays
from cfrl.policies.base import Policy
from cfrl.policies.table import TablePolicy
from cfrl.privacy.accounting import Privacy
from cfrl.problems import Problem, World
from cfrl.problems.spec import Access, Spec
from cfrl.settings import Declaration, declared, values_of


@dataclass(frozen=True)
class Needs:
    """What a method asks of a problem and of the links. `combinations.py` holds a run to it.

    Attributes
    ----------
    access, observations, actions : the kinds of world, and the classes of spaces, that it can learn from.
    exact_updates : whether its messages must arrive as they are, so that it takes no compressors.
    undiscounted : whether it can take a discount of 1.
    estimates : whether an agent sends its estimate of the parameters, and not a step from them.
    mean_only : why an honest agent's update cannot be told from an attack, or None if it can.
    """

    access: tuple[Access, ...]
    observations: tuple[type, ...] = (Discrete,)
    actions: tuple[type, ...] = (Discrete,)
    exact_updates: bool = False
    undiscounted: bool = False
    estimates: bool = False
    mean_only: str | None = None


GENERATIVE = (Access.MODEL, Access.SAMPLE)
_BYTES_AN_ENTRY = 128  # three masked float32, with room to spare


class Method(ABC):
    """The planner calls `parameters`, `defaults` and `checked`, in this order, before any work."""

    name: ClassVar[str]
    needs: ClassVar[Needs]
    link_defaults: ClassVar[Mapping[str, Any]] = {}  # where they are not those of `Links`
    extensible: ClassVar[bool] = True  # whether saved state can go on with another number of rounds
    round_name: ClassVar[str] = "round"
    plays_episodes: ClassVar[bool] = False  # whether its table learns only of the states that those come to

    @classmethod
    def settings(cls) -> dict[str, Declaration]:
        """Return the keywords of `cfrl.run` that go with this method: its own, and any shared ones."""
        return declared(cls)

    @classmethod
    def needs_everybody(cls, given: Mapping[str, Any]) -> bool:
        """Return whether, with the settings given, all its sums must cover the same agents.

        Then each is asked in every round, whatever `participation`, `dropout` and `quorum` say.
        """
        return False

    @classmethod
    def parameters(cls, problem: Problem, seed: int, given: Mapping[str, Any]) -> int | None:
        """Return the length of the vector that is learnt, from the settings given; None for a table."""
        return None

    @classmethod
    def surveyed(cls, problem: Problem, values: Mapping[str, Any]) -> Spec:
        """Return the problem's spec, with whatever the defaults must find out from the worlds themselves."""
        return problem.spec

    @classmethod
    def defaults(cls, setup: Setup, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the defaults that follow from the setup and the other settings, for those that are None."""
        return {}

    def checked(self, setup: Setup) -> Self:
        """Return the method after the checks that need the setup, with its settings in their final form."""
        return self

    def check_world(self, world: World) -> None:  # noqa: B027
        """Refuse a world that meets `needs`, and yet cannot be learnt from."""

    def why_sums_fall_short(self) -> str | None:
        """Return what the server needs beyond sums, and what to do about it; None if sums suffice."""
        return None

    def privacy(self, setup: Setup) -> Privacy | None:
        """Return the differential privacy of the whole run, if it has any."""
        return None

    def config(self) -> dict[str, Any]:
        """Return the keywords that give its own settings, as plain values and arrays."""
        return values_of(self)

    def users_settings(self) -> tuple[str, ...]:
        """Return those of `config` that a user has defined, and whose names may mean anything."""
        return ()

    @abstractmethod
    def length(self) -> int:
        """Return the number of rounds in a whole run, with any closing ones."""

    def closing_rounds(self) -> int:
        """Return how many of the last rounds only judge what was learnt.

        Users do not count them: a result adds their bits to the round before, and no checkpoint holds them.
        """
        return 0

    def exchanges(self, setup: Setup) -> tuple[ExchangeName, ...]:
        """Return the exchanges of a round, in their order."""
        return (ExchangeName.UPDATE,)

    def participants(self, setup: Setup, round: int) -> Sequence[int]:
        """Return the agents that take part in a round, in rising order."""
        return setup.participants(round)

    @abstractmethod
    def server(self, setup: Setup) -> ServerSide:
        """Return a server before round 0."""

    @abstractmethod
    def agents(self, setup: Setup, worlds: Worlds, threads: Threads) -> AgentSide:
        """Return the agents that have these worlds, before round 0."""

    def policy(self, setup: Setup, params: Vector, state: Arrays) -> Policy:
        """Return what has been learnt so far. `state` is the server's."""
        return TablePolicy(setup.for_user(params), own_spaces=setup.spec.own_spaces)

    def at_hand(self, policy: Policy, world: World | None) -> Policy:
        """Return a policy ready to act: with the user's code, which no file holds, and any world at hand."""
        return policy

    def learns_q(self) -> bool:
        """Return whether a table aims at Q*, so that it can be measured and judged as one."""
        return True

    def findings(self, setup: Setup, rounds: int, state: Arrays) -> Findings:
        """Return what else a result is told after so many rounds."""
        return Findings()

    def personalise(
        self, setup: Setup, worlds: Worlds, threads: Threads, shared: SharedRun
    ) -> list[PersonalPolicy]:
        """Return these agents' own policies, each from its world and the finished run, with no message."""
        raise NotImplementedError

    @classmethod
    def can_personalise(cls) -> bool:
        """Return whether it has a `personalise`, which some settings may still rule out."""
        return cls.personalise is not Method.personalise

    def why_no_personal_policies(self) -> str | None:
        """Return why `personalise` cannot work, or None if it can."""
        return None if self.can_personalise() else "it has no way to make them"

    @abstractmethod
    def samples_drawn(self, setup: Setup, round: int) -> int:
        """Return an agent's samples in a round; roughly, if the agents count them themselves."""

    def longest_answer(self, setup: Setup) -> int:
        """Return a bound on the bytes of an agent's update and statistics."""
        return _BYTES_AN_ENTRY * setup.size

    def memory_needs(self, setup: Setup, worlds: Sequence[World]) -> dict[str, int]:
        """Return the agents' bytes, in the form that `check_memory` takes. `worlds` is one, or one each."""
        return {}

    @abstractmethod
    def divergence_hint(self) -> str:
        """Return what to change after a run has blown up."""

    def last_step(self) -> float:
        """Return the share of a Bellman error that the smallest addition of the last round corrects."""
        return 1.0
