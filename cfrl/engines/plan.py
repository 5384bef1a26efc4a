"""What an engine is given: a run's problem and settings, all checked."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from cfrl.errors import Notice
from cfrl.federation.learner import Worlds
from cfrl.federation.links import Links
from cfrl.federation.members import check_remaining
from cfrl.federation.method import Method
from cfrl.federation.setup import Setup
from cfrl.federation.sides import AgentSide, ExchangeName, ServerSide
from cfrl.federation.threads import Threads
from cfrl.policies.base import Policy
from cfrl.privacy.accounting import Privacy
from cfrl.problems import Problem, World
from cfrl.problems.mdp.reachable import reachable_states
from cfrl.results.config import Config
from cfrl.results.reach import Reach


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything that determines a run's tables: a problem, a method, and the setup's links and rule."""

    problem: Problem
    method: Method
    setup: Setup
    warnings: tuple[Notice, ...] = ()  # about its settings; they were given when it was made

    @property
    def links(self) -> Links:
        """What is compressed how, and whose answers arrive."""
        return self.setup.links

    @property
    def rounds(self) -> int:
        """The number of rounds in a whole run."""
        return self.method.length()

    @property
    def learning_rounds(self) -> int:
        """The same without the closing rounds, as users count them."""
        return self.rounds - self.method.closing_rounds()

    @cached_property
    def exchanges(self) -> tuple[ExchangeName, ...]:
        """The exchanges of a round, in their order."""
        return self.method.exchanges(self.setup)

    @cached_property
    def privacy(self) -> Privacy | None:
        """The differential privacy of the whole run, if it has any."""
        return self.method.privacy(self.setup)

    @cached_property
    def reach(self) -> Reach | None:
        """The states that errors count, if the agents play episodes and those cannot come to every state."""
        if not self.method.plays_episodes or not self.problem.models:
            return None
        states = np.logical_or.reduce([reachable_states(model) for model in set(self.problem.models)])
        return None if states.all() else Reach(states)

    @property
    def config(self) -> Config:
        """The keywords that give this plan, with every default filled in."""
        setup, taken = self.setup, self.method.settings()
        config: dict[str, Any] = {"algorithm": self.method.name}
        config |= {
            "agents": setup.agents,
            "gamma": setup.gamma,
            "seed": setup.seed,
            "personal": setup.personal,
        }
        shared = setup.links.config() | setup.rule.config()
        config |= {name: value for name, value in shared.items() if name in taken}
        return Config(config | self.method.config())

    def participants(self, round: int) -> Sequence[int]:
        """Return the agents that take part in a round, in rising order."""
        return self.method.participants(self.setup, round)

    def without(self, absent: Collection[int]) -> Self:
        """Return the plan of a run that begins without these agents. Under masks a majority must remain."""
        if absent and self.links.secure:
            check_remaining(self.setup.agents, absent)
        return replace(self, setup=replace(self.setup, absent=frozenset(absent)))

    def server(self) -> ServerSide:
        """Return the server before round 0."""
        return self.method.server(self.setup)

    def agents(self, numbers: Sequence[int], threads: Threads) -> AgentSide:
        """Return these agents before round 0."""
        worlds: Worlds = {agent: self.world_of(agent) for agent in numbers}
        return self.method.agents(self.setup, worlds, threads)

    def at_hand(self, policy: Policy, agent: int = 0) -> Policy:
        """Return a policy of this run ready to act, as this agent would."""
        return self.method.at_hand(policy, self.world_of(agent) if self.problem.worlds else None)

    def check_sites(self) -> None:
        """Refuse to let several agents of one run learn from the same log."""
        if 0 < len(self.problem.logs) < self.setup.agents:
            raise ValueError(
                f"one log is one site, but agents={self.setup.agents}; give a list with a log for each"
            )

    def world_of(self, agent: int) -> World:
        """Return the world that an agent samples."""
        return self.problem.worlds[agent if len(self.problem.worlds) > 1 else 0]
