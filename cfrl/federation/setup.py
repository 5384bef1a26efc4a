"""What the server and every agent know before the first round."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cfrl.problems.logs.agreement import Agreement
from cfrl.problems.tables import Table, for_user
from cfrl.screening import Screen, accept
from cfrl.streams import Streams


@dataclass(frozen=True, eq=False)
class Setup:
    """The shape of what is learnt, the number of agents, the discount and the seed.

    `parameters` is the length of the vector that is learnt in place of a table. `feasible` then only has the
    problem's shape: the numbers in an observation, and the actions.
    """

    feasible: NDArray[np.bool_]
    agents: int
    gamma: float
    seed: int
    agreement: Agreement | None = field(default=None, kw_only=True)  # among sites that have logs
    parameters: int | None = None
    # An agent steps the very environment that it was given, and its state leaves out the episode.
    live: bool = field(default=False, kw_only=True)
    # A server shows it the numbers that each agent has sent. It may refuse them with a ValueError.
    screen: Screen = field(default=accept, kw_only=True)

    @property
    def size(self) -> int:
        """d, which for a table is S·A."""
        return self.parameters or self.feasible.size

    @cached_property
    def pairs(self) -> int:
        """The number of feasible pairs."""
        return self.parameters or int(np.count_nonzero(self.feasible))

    @cached_property
    def infeasible(self) -> NDArray[np.intp]:
        """The entries of a flat table that stay 0."""
        return np.flatnonzero(~self.feasible)

    @cached_property
    def streams(self) -> Streams:
        """The run's random streams."""
        return Streams(self.seed)

    def for_user(self, q: Table) -> Table:
        """Return a copy of what is learnt: a table as (S, A) with -inf where infeasible, or the vector."""
        return q.copy() if self.parameters else for_user(q, self.feasible)
