"""What the server and every agent know before the first round."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cfrl.compressors.link import Link
from cfrl.federation.links import Links
from cfrl.federation.rule import Rule
from cfrl.problems.spec import Spec
from cfrl.problems.tables import Table, for_user
from cfrl.screening import Screen, accept
from cfrl.streams import COMPRESSION, DOWNLINK, DROPOUT, Streams


@dataclass(frozen=True, eq=False, kw_only=True)
class Setup:
    """A run apart from its method's own settings.

    Attributes
    ----------
    parameters : the length of the vector that is learnt; None if a table is.
    personal : whether each agent makes a policy of its own when the run has ended.
    absent : the agents without whom the run begins. They keep their numbers, and are never asked.
    live : whether an agent steps the very environment that it was given. Its state then has no episode.
    screen : sees the numbers that each agent has sent to a server, and may refuse them with a ValueError.
    """

    spec: Spec
    agents: int
    gamma: float
    seed: int
    links: Links
    rule: Rule
    parameters: int | None = None
    personal: bool = False
    absent: frozenset[int] = frozenset()
    live: bool = False
    screen: Screen = accept

    @cached_property
    def feasible(self) -> NDArray[np.bool_]:
        """Which actions each state allows, (S, A), for a method that needs finite spaces."""
        assert self.spec.feasible is not None
        return self.spec.feasible

    @property
    def size(self) -> int:
        """d, which for a table is S·A."""
        return self.parameters or self.feasible.size

    @cached_property
    def pairs(self) -> int:
        """The entries that are learnt: of a table, the feasible pairs."""
        return self.size - len(self.infeasible)

    @cached_property
    def infeasible(self) -> NDArray[np.intp]:
        """The entries that stay 0."""
        return np.zeros(0, np.intp) if self.parameters else np.flatnonzero(~self.feasible)

    @property
    def fewest_in_a_sum(self) -> int:
        """The fewest agents whose answers a round adds up, unless one leaves during the run."""
        return min(self.links.quorum or self.links.asked, self.agents - len(self.absent))

    @cached_property
    def streams(self) -> Streams:
        """The run's random streams."""
        return Streams(self.seed)

    def for_user(self, params: Table) -> Table:
        """Return a copy of what is learnt: a table as (S, A) with -inf where infeasible, or the vector."""
        return params.copy() if self.parameters else for_user(params, self.feasible)

    def link_up(self, size: int | None = None) -> Link:
        """Return the agents' link to the server, for updates of d entries unless `size` says otherwise."""
        return Link(self.links.compressor, size or self.size, self.streams, COMPRESSION, self.screen)

    def link_down(self) -> Link:
        """Return the server's link to the agents."""
        return Link(self.links.downlink, self.size, self.streams, DOWNLINK)

    def participants(self, round: int) -> Sequence[int]:
        """Return the agents that are asked in a round, in rising order."""
        if self.links.asked == self.agents:
            return range(self.agents)
        chosen: list[int] = self.streams.participants(round, self.agents, self.links.asked).tolist()
        return chosen

    def dropped(self, round: int, asked: Sequence[int], quorum: int | None) -> set[int]:
        """Return those of the `asked` whose answers `dropout` takes: all, if less than a quorum is left.

        The losses follow from the seed, so both sides know them without a message.
        """
        chances = self.streams.of_agents(DROPOUT, asked, round).uniform().tolist()
        lost = {agent for agent, chance in zip(asked, chances, strict=True) if chance < self.links.dropout}
        return lost if len(asked) - len(lost) >= (quorum or 1) else set(asked)
