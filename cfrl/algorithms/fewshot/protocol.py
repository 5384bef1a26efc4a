"""What both sides of the few-shot algorithm agree on: the stages, the owners, the steps and the broadcasts.

Vectors run over the feasible pairs. Every number is sent as a whole multiple of a step, which follows its
standard error. So the bits do not depend on the rewards' unit, and nothing overflows.
"""

import enum
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Numbers
from cfrl.compressors.payload import Payload
from cfrl.errors import NotFiniteError
from cfrl.federation.setup import Setup
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.streams import COMPRESSION
from cfrl.weak import made_once
from cython_ext import integers

Grades = NDArray[np.int16]

# A step is sent as its grade, the index into this table of half-octaves. It spans float32, and more below.
UNIT_GRADE = 340
STEPS: Numbers = np.ldexp(np.resize([1, math.sqrt(2)], 602), (np.arange(602) - UNIT_GRADE) // 2)
_BORDERS = np.sqrt(STEPS[:-1] * STEPS[1:])
_RESOLUTION = 2.0**-24  # of a float32: no step is a smaller part of the number that it measures
_LARGEST = float(np.finfo(np.float32).max)


class Stage(enum.IntEnum):
    """What the agents send in an exchange."""

    VALUES = -1
    CENTRES = 0
    OFFSETS = 1
    CORRECTIONS = 2

    @classmethod
    def of(cls, round: int) -> "Stage":
        """Return the stage of an exchange, counted from 0."""
        return cls((round - 1) % 3) if round else cls.VALUES


def in_first_correction(round: int) -> bool:
    """Return whether an exchange is one of the first four."""
    return round < 4


class Pairs:
    """The feasible pairs, in order: state s has first[s]:first[s + 1]."""

    def __init__(self, feasible: NDArray[np.bool_]) -> None:
        self.first = np.concatenate([[0], feasible.sum(axis=1).cumsum()]).astype(np.int64)
        self.state = np.nonzero(feasible)[0].astype(np.int32)
        self.states, self.count = len(feasible), len(self.state)

    def best(self, q: Numbers, states: slice) -> tuple[Numbers, NDArray[np.intp]]:
        """Given q for the pairs of these states, return each one's maximum, and where in q it first is."""
        start = self.first[states.start]
        firsts = self.first[states] - start
        values = np.maximum.reduceat(q, firsts)
        places = np.flatnonzero(q == values[self.state[start : start + len(q)] - states.start])
        return values, places[places.searchsorted(firsts)]


@made_once
def pairs_of(setup: Setup) -> Pairs:
    """Return the federation's pairs: one object for all the sides in a process."""
    return Pairs(setup.feasible)


def share(count: int, agent: int, agents: int) -> slice:
    """Return which of `count` states or pairs an agent owns: a run of them, and perhaps none."""
    return slice(count * agent // agents, count * (agent + 1) // agents)


@dataclass(frozen=True)
class Solvers:
    """Who solves a model, in the exchanges of values and of corrections.

    A lone correction is shared out, so that all agents send about as much. But two agents' solutions differ
    by an offset that grows with the horizon, and each further correction would amplify the seams between
    their shares. So where there are several, the agents take turns at solving for the whole table.
    """

    agents: int
    take_turns: bool

    def part(self, count: int, agent: int, round: int) -> slice:
        """Return which of `count` states or pairs an agent answers for."""
        if self.take_turns:
            return slice(0, count if agent == round // 3 % self.agents else 0)
        return share(count, agent, self.agents)

    def asked(self, pairs: int, round: int) -> Sequence[int]:
        """Return the agents that take part in a round."""
        return self.of(pairs, round) if Stage.of(round) == Stage.CORRECTIONS else range(self.agents)

    def of(self, count: int, round: int) -> Sequence[int]:
        """Return the agents who answer for any."""
        if self.take_turns:
            return [round // 3 % self.agents]
        if self.agents <= count:
            return range(self.agents)
        return [((place + 1) * self.agents - 1) // count for place in range(count)]


def grade(errors: Numbers, sizes: Numbers) -> Grades:
    """Return the grades of the steps nearest to these standard errors, for numbers of these sizes."""
    return _BORDERS.searchsorted(np.maximum(errors, _RESOLUTION * sizes)).astype(np.int16)


def check_finite(numbers: Numbers) -> Numbers:
    """Return numbers that fit a float32."""
    if not np.abs(numbers).max(initial=0) <= _LARGEST:
        raise NotFiniteError("a value does not fit a float32")
    return numbers


def in_range(amounts: Numbers) -> Numbers:
    """Return amounts that were received, unless one is too large for a difference of float32 tables."""
    if np.abs(amounts).max(initial=0) > 16 * _LARGEST:
        raise ValueError("it has a number far beyond the range of float32")
    return amounts


def write(levels: Numbers) -> Payload:
    """Return the payload of whole numbers."""
    return Payload(*integers.encode(levels))


def read(payload: Payload, count: int) -> Numbers:
    """Undo `write`."""
    return integers.decode(*payload, count)[0]


def write_graded(grades: Grades, before: Grades | int, levels: Numbers) -> Payload:
    """Return the payload of steps and multiples of them. Neighbours' grades tend to change alike."""
    changes = np.subtract(grades, before, dtype=np.float64)
    changes[1:] -= changes[:-1].copy()
    return Payload(*integers.encode(changes, levels))


def read_graded(payload: Payload, count: int, before: Grades | int) -> tuple[Grades, Numbers]:
    """Undo `write_graded`."""
    changes, levels = integers.decode(*payload, count, count)
    exact = changes.cumsum() + before
    _check_grades(exact)
    grades = exact.astype(np.int16)
    in_range(levels * STEPS[grades])
    return grades, levels


def _check_grades(grades: Grades | Numbers) -> None:
    if len(grades) and not 0 <= grades.min() <= grades.max() < len(STEPS):
        raise ValueError("it has a step out of range")


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """Say whose payload it was, if reading it fails."""
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{what} is refused: {error}") from error


class PastBroadcasts:
    """What the broadcasts so far have told. The server reads its own too, so all sides hold the same bits.

    Attributes
    ----------
    values : V̄, followed by the 0 that terminated outcomes lead to.
    grades : each pair's step.
    regraded : whether the last centres changed it.
    centres : the sum of what the owners have said about y.
    """

    def __init__(self, setup: Setup) -> None:
        self._setup, self.pairs = setup, pairs_of(setup)
        self.values = np.zeros(self.pairs.states + 1)
        self.grades = np.full(self.pairs.count, UNIT_GRADE, np.int16)
        self.regraded = np.ones(self.pairs.count, np.bool_)
        self.centres = np.zeros(self.pairs.count)

    def mean_steps(self) -> Numbers:
        """Return the steps of ȳ, whose standard error is √agents times smaller than an agent's."""
        return STEPS[self.grades] * (0.7 / math.sqrt(self._setup.agents))

    def correction_steps(self, pairs: slice) -> Numbers:
        """Return the steps of Q − ȳ. Few agents pay for these, so they are finer still."""
        return STEPS[self.grades[pairs]] * (0.35 / math.sqrt(self._setup.agents))

    def dither(self, agent: int, round: int) -> Numbers:
        """Return what an agent adds before it rounds its offsets, and the server takes off again.

        This makes the rounding errors uniform and independent, so that they average out over the agents.
        Where the step is the same as last time, the error left from then is dither enough.
        """
        key = self._setup.streams.key(COMPRESSION, agent, round)
        return integers.dither(key, self.pairs.count) * self.regraded

    def read_values(self, round: int, payload: Payload) -> None:
        """Take the change in V̄."""
        grades, levels = read_graded(payload, self.pairs.states, UNIT_GRADE)
        self.values = self.values + np.append(levels * STEPS[grades], 0)
        if in_first_correction(round):
            self.centres = self.values[self.pairs.state]

    def read_centres(self, round: int, payload: Payload) -> Numbers:
        """Take the steps, and the change that each owner sees in its y. Return that change."""
        grades, levels = read_graded(payload, self.pairs.count, self.grades)
        change = levels * STEPS[grades]
        self.regraded = (grades != self.grades) | in_first_correction(round)
        self.grades, self.centres = grades, self.centres + change
        return change

    def write_gains(self, gains: Numbers) -> Payload:
        """Return the payload of ȳ − V̄. Only the solvers get it, so nothing of it is kept."""
        return write(integers.nearest((gains - self._expected_gains()) / self.mean_steps()))

    def read_gains(self, payload: Payload) -> Numbers:
        """Undo `write_gains`."""
        return self._expected_gains() + in_range(read(payload, self.pairs.count) * self.mean_steps())

    def _expected_gains(self) -> Numbers:
        return self.centres - self.values[self.pairs.state]

    def state(self) -> Arrays:
        """Return the arrays that `restore` needs."""
        return {name: getattr(self, name) for name in ("values", "grades", "regraded", "centres")}

    def restore(self, state: Arrays) -> None:
        """Go on from a state."""
        values, grades, regraded, centres = (saved_array(state, *item) for item in self.state().items())
        _check_grades(grades)
        self.values, self.grades, self.regraded, self.centres = values, grades, regraded, centres
