"""Who is still in a run, who of those is asked in a round, and whose data the parameters hold."""

from collections.abc import Collection, Sequence

import numpy as np

from cfrl.federation.setup import Setup
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array

NO_DATA_FROM = "no_data_from"  # in a server's state: a mask of the agents who have not contributed


def check_remaining(agents: int, gone: Collection[int]) -> None:
    """Refuse to go on without these of a run's agents, unless a majority remains, and at least two."""
    if strangers := set(gone) - set(range(agents)):
        raise ValueError(f"agent must be between 0 and {agents - 1}, got {min(strangers)}")
    if (remaining := agents - len(gone)) < max(2, agents // 2 + 1):
        raise ValueError(
            f"a run needs more than half of its {agents} agents, and at least 2, but {remaining} would remain"
        )


class Members:
    """Each side keeps its own, so that an agent need not take the server's word for who may be left out.

    If they are `fixed`, every sum of the run must cover the same agents, and nobody can leave.
    """

    def __init__(self, setup: Setup, fixed: bool) -> None:
        self._setup, self._fixed = setup, fixed
        self.left = setup.absent

    @property
    def quorum(self) -> int | None:
        """The fewest answers with which a round counts; None if it needs them all."""
        quorum = self._setup.links.quorum
        return None if quorum is None else min(quorum, self._setup.agents - len(self.left))

    def participants(self, round: int) -> Sequence[int]:
        """Return the agents that are asked in a round, in rising order.

        Where only some are asked, one who has left is replaced, so that no sum is smaller than it has to be.
        """
        drawn = self._setup.participants(round)
        if not self.left:
            return drawn
        agents, gone = self._setup.agents, len(self.left.intersection(drawn))
        spare = sorted({*range(agents)} - {*drawn} - self.left, key=lambda agent: (agent - round) % agents)
        return sorted({*drawn, *spare[:gone]} - self.left)

    def dropped(self, round: int) -> set[int]:
        """Return the agents whose answers `dropout` takes in a round."""
        if not self._setup.links.dropout:
            return set()
        return self._setup.dropped(round, self.participants(round), self.quorum)

    def check_leaving(self, agent: int) -> None:
        """Refuse a departure after which the run could not go on."""
        if self._fixed and agent not in self.left:
            raise ValueError(
                f"agent {agent} cannot leave: all the sums of this algorithm must cover the same agents; "
                "start a new run with those who remain"
            )
        check_remaining(self._setup.agents, self.left | {agent})

    def leave(self, agent: int) -> None:
        """Go on without an agent, for good."""
        self.check_leaving(agent)
        self.left |= {agent}

    def state(self) -> Arrays:
        """Return who has left, if anybody has."""
        return _as_state("left", self.left, self._setup.agents)

    def restore(self, state: Arrays) -> None:
        """Undo `state`."""
        self.left = self._setup.absent | _from_state(state, "left", self._setup.agents)


class ContributorRecord:
    """The agents whose data a server's parameters hold.

    A step stays in the parameters for good. An estimate is in them only while the server aggregates it.
    """

    def __init__(self, agents: int, of_estimates: bool) -> None:
        self._agents, self._of_estimates = agents, of_estimates
        self._others = frozenset(range(agents))

    def numbers(self) -> list[int]:
        """Return their numbers, in rising order."""
        return [agent for agent in range(self._agents) if agent not in self._others]

    def record(self, arrived: Sequence[int], aggregated: Sequence[int]) -> None:
        """Hear whose updates a round has taken, and whose estimates it has aggregated."""
        if self._of_estimates:
            self._others = frozenset(range(self._agents)).difference(aggregated)
        elif self._others:
            self._others = self._others.difference(arrived)

    def state(self) -> Arrays:
        """Return who has not contributed, if anybody has not."""
        return _as_state(NO_DATA_FROM, self._others, self._agents)

    def restore(self, state: Arrays) -> None:
        """Undo `state`."""
        self._others = _from_state(state, NO_DATA_FROM, self._agents)


def _as_state(name: str, some: Collection[int], agents: int) -> Arrays:
    return {name: np.isin(range(agents), list(some))} if some else {}


def _from_state(state: Arrays, name: str, agents: int) -> frozenset[int]:
    if name not in state:
        return frozenset()
    return frozenset(np.flatnonzero(saved_array(state, name, np.zeros(agents, np.bool_))).tolist())
