"""A site's log, arranged so that the sums which it is asked for are quick."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Numbers
from cfrl.io.state import Stateful
from cfrl.problems.logs.gain import episode_starts, in_first_half
from cfrl.problems.logs.log import Log
from cython_ext.logs import Tally

ALL_EPISODES, FIRST_HALF, SECOND_HALF = range(3)
HALVES = (FIRST_HALF, SECOND_HALF)


class Steps(NamedTuple):
    """Some episodes' rows, in order."""

    state: NDArray[np.int32]
    action: NDArray[np.int32]
    reward: Numbers
    next_state: NDArray[np.int32]
    terminated: NDArray[np.bool_]
    begins_trajectory: NDArray[np.bool_]
    begins_episode: NDArray[np.bool_]


class Part:
    """All of a log's episodes, or one half of them.

    Sums are first taken for the site's own `pairs`, which are often few, and then spread over the table.
    """

    def __init__(self, log: Log, rows: NDArray[np.bool_] | None) -> None:
        self._log, self._rows = log, rows
        self.shape = (log.states, log.actions)
        if rows is None:
            self.tally = log._tally
        else:
            state, action, reward, next_state, terminated, _, _ = self.steps()
            self.tally = Tally(*self.shape, state, action, reward, next_state, terminated.view(np.uint8))
        self.pairs: NDArray[np.int64] = self.tally.pairs
        self.state: NDArray[np.int64] = self.pairs // log.actions
        self.counts: Numbers = self.tally.counts.astype(np.float64)
        self.state_counts = self.by_state(self.counts)

    def steps(self) -> Steps:
        """Return the rows."""
        log = self._log
        columns = (log.state, log.action, log.reward, log.next_state, log.terminated, log._first)
        rows: Any = slice(None) if self._rows is None else self._rows
        return Steps(*(column[rows] for column in (*columns, episode_starts(log))))

    @cached_property
    def starts(self) -> Numbers:
        """How many trajectories begin in each state."""
        begins = self._log._first if self._rows is None else self._log._first & self._rows
        return np.bincount(self._log.state[begins], minlength=self.shape[0]).astype(np.float64)

    @cached_property
    def moves(self) -> Any:
        """How often each of the site's pairs led to each state, or last to the end: (pairs, S + 1)."""
        return self._sparse(self.tally.visits)

    @cached_property
    def rewards(self) -> Any:
        """The sums of the rewards on those moves."""
        return self._sparse(self.tally.visits * self.tally.reward)

    @cached_property
    def continuing(self) -> Numbers:
        """How many rows of each of the site's pairs have a next state."""
        return self.sum_next(np.ones(self.shape[0]))

    def sum_next(self, values: Numbers) -> Numbers:
        """Return Σ values(s′) over the rows of each of the site's pairs. An ending adds nothing."""
        sums: Numbers = self.moves @ np.append(values, 0)
        return sums

    def by_state(self, own: Numbers) -> Numbers:
        """Return the sum in each state of a number for each of the site's pairs."""
        return np.bincount(self.state, own, self.shape[0]).astype(np.float64, copy=False)

    def as_table(self, own: Numbers) -> Numbers:
        """Return a number for each of the site's pairs as an (S, A) table, with 0 for the others."""
        table = np.zeros(self.shape)
        table.ravel()[self.pairs] = own
        return table

    def own(self, table: NDArray[Any]) -> NDArray[Any]:
        """Return the entries of an (S, A) table for the site's pairs."""
        entries: NDArray[Any] = table.ravel()[self.pairs]
        return entries

    def _sparse(self, entries: Numbers) -> Any:
        from scipy import sparse

        tally = self.tally
        shape = (len(self.pairs), self.shape[0] + 1)
        return sparse.csr_array((entries, tally.next_state, tally.offsets), shape=shape)


class SiteLog(Stateful):
    """What a site answers from."""

    def __init__(self, log: Log, gamma: float) -> None:
        self.log, self.gamma = log, gamma
        self._parts: dict[int, Part] = {}

    def part(self, number: int) -> Part:
        """Return `ALL_EPISODES`, `FIRST_HALF` or `SECOND_HALF`."""
        if number not in (ALL_EPISODES, *HALVES):
            raise ValueError(f"it asks for the part {number} of a log, which has the parts 0, 1 and 2")
        if number not in self._parts:
            rows = None if number == ALL_EPISODES else in_first_half(self.log) == (number == FIRST_HALF)
            self._parts[number] = Part(self.log, rows)
        return self._parts[number]
