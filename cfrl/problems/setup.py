"""What the server and every agent know before the first round."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cfrl.problems.logs.agreement import Agreement
from cfrl.streams import Streams


@dataclass(frozen=True, eq=False)
class Setup:
    """The shape of what is learnt, the number of agents, the discount and the seed."""

    feasible: NDArray[np.bool_]
    agents: int
    gamma: float
    seed: int
    agreement: Agreement | None = field(default=None, kw_only=True)  # among sites that have logs

    @property
    def size(self) -> int:
        """d = S·A."""
        return self.feasible.size

    @cached_property
    def pairs(self) -> int:
        """The number of feasible pairs."""
        return int(np.count_nonzero(self.feasible))

    @cached_property
    def infeasible(self) -> NDArray[np.intp]:
        """The entries of a flat table that stay 0."""
        return np.flatnonzero(~self.feasible)

    @cached_property
    def streams(self) -> Streams:
        """The run's random streams."""
        return Streams(self.seed)
