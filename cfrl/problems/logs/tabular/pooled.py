"""The sites' logs taken together, as sums show them: each pair's count and rewards, and where it leads.

Where a pair leads is learnt in one of two ways. The sites can sum the next states' values, once for each set
of values. Or they can count every (s, a, s′) once, after which the server needs them no more. That table of
moves has S times as many numbers, so it is asked for only where it is small, or once the rounds without it
have cost as much.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.arrays import Numbers
from cfrl.problems.logs.gain import FEW
from cfrl.problems.logs.inquiry import Fields, Inquiry, Notes, Question, Totals
from cfrl.problems.logs.tabular.site import SiteLog

SMALL_MOVES, MOST_MOVES = 2**16, 2**22  # numbers in a table of moves
ROUND_COST = 2**13  # the numbers that a round is as dear as, however few it carries
PART: Fields = [("part", "u1", ())]


@dataclass(frozen=True, eq=False)
class AskCounts(Question):
    """Each pair's rows and endings, and the sums of its rewards in the survey's unit."""

    name = "counts"
    part: int
    unit: float

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return [*PART, ("unit", "<f8", ())]

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return [
            *((name, "<u4", shape) for name in ("counts", "endings")),
            *((name, "<f8", shape) for name in ("rewards", "last_rewards", "squares")),
            ("starts", "<u4", shape[:1]),
            *((name, "<f8", ()) for name in ("repeats", "branches")),
        ]

    def answer(self, site: SiteLog) -> Mapping[str, ArrayLike]:
        part = site.part(self.part)
        tally, everywhere = part.tally, np.ones(part.shape[0] + 1)
        the_end = np.append(np.zeros(part.shape[0]), 1)
        squares = tally.scatter + np.add.reduceat(tally.visits * tally.reward**2, tally.offsets[:-1])
        return {
            "counts": part.as_table(part.counts),
            "endings": part.as_table(part.counts - part.continuing),
            "rewards": part.as_table(part.rewards @ everywhere / self.unit),
            "last_rewards": part.as_table(part.rewards @ the_end / self.unit),
            "squares": part.as_table(squares / self.unit**2),
            "starts": part.starts,
            "repeats": part.counts.sum() - len(part.pairs),
            "branches": len(tally.visits) - len(part.pairs),
        }


@dataclass(frozen=True, eq=False)
class AskMoves(Question):
    """How often each pair led to each state."""

    name = "moves"
    part: int

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return PART

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return [("moves", "<u4", (*shape, shape[0]))]

    def answer(self, site: SiteLog) -> Mapping[str, ArrayLike]:
        part = site.part(self.part)
        states, actions = part.shape
        moves = np.zeros((states * actions, states))
        moves[part.pairs] = part.moves[:, :states].toarray()
        return {"moves": moves.reshape(states, actions, states)}


@dataclass(frozen=True, eq=False)
class AskNext(Question):
    """For each pair, Σ (V(s′) − V(s)) over its rows that go on. Without V(s), float32 would swallow it."""

    name = "next"
    part: int
    values: Numbers

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return [*PART, ("values", "<f8", shape[:1])]

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return [("changes", "<f4", shape)]

    def answer(self, site: SiteLog) -> Mapping[str, ArrayLike]:
        part = site.part(self.part)
        return {
            "changes": part.as_table(part.sum_next(self.values) - part.continuing * self.values[part.state])
        }


@dataclass(frozen=True, eq=False)
class AskNextSquares(AskNext):
    """The same, and Σ (V(s′) − V(s))²."""

    name = "next squares"

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return [*super().statistics(*shape), ("squares", "<f4", shape)]

    def answer(self, site: SiteLog) -> Mapping[str, ArrayLike]:
        part = site.part(self.part)
        here, sums = self.values[part.state], part.sum_next(self.values)
        changes = sums - part.continuing * here
        squares = part.sum_next(self.values**2) - here * (sums + changes)
        return {"changes": part.as_table(changes), "squares": part.as_table(squares)}


class Targets(NamedTuple):
    """Each pair's mean of y = r + γV(s′), and the sum of y's squared deviations from it."""

    mean: Numbers
    scatter: Numbers


class PooledLog:
    """One part of all the sites' logs. Rewards and values are in the survey's `unit`.

    Attributes
    ----------
    counts, habit : (S, A) arrays
        Each pair's rows, and their share of the state's: practice's chance of that action.
    logged : (S,) bool array
        The states in which somebody acted.
    reward, reward_scatter : (S, A) arrays
        The mean reward; and the squared deviations within the rows that go on, plus those within the others.
    """

    def __init__(
        self, notes: Notes, part: int, gamma: float, unit: float, sites: int, totals: Totals
    ) -> None:
        self.notes, self.part, self.gamma, self.unit, self.sites = notes, part, gamma, unit, sites
        self.counts: Numbers = totals["counts"].round().clip(0)
        self.endings: Numbers = totals["endings"].round().clip(0, self.counts)
        self.continuing: Numbers = self.counts - self.endings
        self.state_counts: Numbers = self.counts.sum(axis=1)
        self.logged: NDArray[np.bool_] = self.state_counts > 0
        self.habit: Numbers = self.counts / self.state_counts.clip(1)[:, None]
        self.starts: Numbers = totals["starts"].round().clip(0)
        self.reward = self.mean(totals["rewards"])
        self._last_reward = totals["last_rewards"] / self.endings.clip(1)
        self._going_reward = (totals["rewards"] - totals["last_rewards"]) / self.continuing.clip(1)
        explained = self.endings * self._last_reward**2 + self.continuing * self._going_reward**2
        self.reward_scatter = _beyond_rounding(totals["squares"] - explained, explained)
        # Whether some pair led to two different states, or too few pairs were repeated to tell.
        self.has_luck = bool(totals["branches"] > 0.5 or totals["repeats"] < FEW)

    def mean(self, sums: Numbers) -> Numbers:
        """Return each pair's sum over its count, and 0 for a pair without rows."""
        means: Numbers = sums / self.counts.clip(1)
        return means

    def under_practice(self, table: Numbers) -> Numbers:
        """Return each state's mean of a table, with the weights of practice."""
        means: Numbers = (self.habit * table).sum(axis=-1)
        return means

    @cached_property
    def rounds_without_moves(self) -> float:
        """For how many rounds an iteration goes on before the table of moves becomes the cheaper way."""
        size = self.counts.size * len(self.counts)
        if size > MOST_MOVES or not self.continuing.any():
            return np.inf
        return max(size - SMALL_MOVES, 0) / max(self.counts.size, ROUND_COST)

    @property
    def moves(self) -> Numbers | None:
        """The table of moves, (S, A, S), if it has been asked for."""
        return self.notes.read("moves").get("moves")

    def ask_moves(self) -> Inquiry[Numbers]:
        """Return the table of moves."""
        totals = yield from self.notes.ask("moves", AskMoves(self.part))
        self.notes.write("moves", {"moves": totals["moves"].round().clip(0)})
        return self.notes.read("moves")["moves"]

    def targets(self, values: Numbers, scatter: bool = False) -> Inquiry[Targets]:
        """Return what each pair's rows give for y. Without `scatter`, that of V(s′) may be left out."""
        middle, half = (values.max() + values.min()) / 2, np.ptp(values) / 2
        if half == 0 or not self.continuing.any():
            changes = squares = np.zeros_like(self.counts)
        elif (moves := self.moves) is not None:
            change = values[None, :] - values[:, None]
            changes, squares = (np.einsum("sat,st->sa", moves, change**power) for power in (1, 2))
        else:
            question = AskNextSquares if scatter else AskNext
            totals = yield question(self.part, (values - middle) / half)
            changes, squares = half * totals["changes"], half**2 * totals.get("squares", np.zeros(1))
        change = changes / self.continuing.clip(1)
        going = self._going_reward + self.gamma * (values[:, None] + change)
        mean = self.mean(self.continuing * going + self.endings * self._last_reward)
        # How a reward varies with the value of the state that it leads to is not asked for, and left out.
        of_next = self.gamma**2 * _beyond_rounding(squares - changes * change, squares, 1e-6)
        of_ending = self.mean(self.continuing * self.endings) * (going - self._last_reward) ** 2
        return Targets(mean, self.reward_scatter + of_next + of_ending)


def pool(notes: Notes, part: int, gamma: float, unit: float, sites: int) -> Inquiry[PooledLog]:
    """Return one part of the logs of so many sites."""
    notes = notes.within(f"part{part}")
    totals = yield from notes.ask("counts", AskCounts(part, unit))
    return PooledLog(notes, part, gamma, unit, sites, totals)


def _beyond_rounding(difference: Numbers, size: Numbers, precision: float = 1e-12) -> Numbers:
    """Return a difference of two sums of squares, or 0 where it may be their rounding."""
    return np.where(difference > precision * size, difference, 0)
