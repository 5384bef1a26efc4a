"""The server's end of an uplink that tracks estimates: it aggregates every agent's G, old ones included."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cfrl.compressors.base import Vector
from cfrl.federation.aggregator import Aggregator, AggregatorWrapper
from cfrl.federation.batches import Rows
from cfrl.federation.query import Statistics
from cfrl.federation.robust.attacks import Attack
from cfrl.federation.robust.rules import OfEstimates, call_with_estimates, cut_of
from cfrl.federation.robust.suspects import TALLY, new_tally
from cfrl.federation.tracking import Tracking
from cfrl.federation.updates import DenseUpdates, SummedUpdates, Updates
from cfrl.io.archive import Arrays
from cython_ext.estimates import trimmed_mean

# The names in the server's state: each agent's G, the round of its last answer, and the sum of all changes.
ESTIMATES, LAST_HEARD, _MOVED = "claims", "claimed_in", "claims_moved"
_EPOCH = "epoch"
_NEVER, _LEFT = -1, -2  # in place of a round


class TooFewEstimatesError(ValueError):
    """A robust rule cannot go on until one of the `silent` agents answers again."""

    def __init__(self, message: str, silent: list[int]) -> None:
        super().__init__(message)
        self.silent = silent


class _OfEstimates(AggregatorWrapper):
    """Hands the aggregate of the estimates to the method's own aggregator, as its only update."""

    arrays: Arrays

    def __init__(self, inner: Aggregator, agents: int, arrays: Arrays) -> None:
        super().__init__(inner)
        self.arrays = {LAST_HEARD: np.full(agents, _NEVER, np.int64)} | arrays

    def _finish(
        self, round: int, params: Vector, aggregate: Vector, statistics: Statistics, changes: Arrays
    ) -> Vector:
        moved = self.inner.combine(round, params, DenseUpdates([0], aggregate[None]), statistics)
        if np.isfinite(moved).all():  # else the round is refused
            self.arrays |= changes
        return moved

    def _last_heard(self, round: int, updates: Updates) -> NDArray[np.int64]:
        rounds = self.arrays[LAST_HEARD].copy()
        rounds[updates.agents] = round
        return rounds


@dataclass(frozen=True)
class RobustAggregation:
    """What the server does with the estimates."""

    rule: str | OfEstimates
    trim: float
    attack: Attack | None
    patience: int  # an agent that has been silent for more rounds has left, and its estimate no longer counts

    def cuts(self, agents: int) -> tuple[int, int]:
        """Return how many values are cut from each end, and how many of those the suspects' tally takes."""
        cut = 0 if callable(self.rule) else cut_of(self.rule, self.trim, agents)
        # The median cuts nearly everybody, so there the tally is of the outer fifths.
        return cut, min(cut, max(1, agents // 5)) if self.rule == "median" else cut

    def fewest(self, agents: int) -> int:
        """Return how many estimates the rule needs.

        The trimmed mean must keep an estimate beyond its cuts. The median of two is their mean.
        """
        return 3 if self.rule == "median" else 2 * self.cuts(agents)[0] + 1

    def counted(self, round: int, last_heard: NDArray[np.int64]) -> NDArray[np.intp]:
        """Return the agents whose estimates count in a round, or raise TooFewEstimatesError."""
        # Against attackers the first G of those not yet heard counts too, or the first few might be the most.
        earliest = max(round - self.patience, 0 if self.rule == "mean" else _NEVER)
        agents, fewest = np.flatnonzero(last_heard >= earliest), self.fewest(len(last_heard))
        if len(agents) < fewest:
            silent = np.flatnonzero((last_heard < earliest) & (last_heard != _LEFT)).tolist()
            raise TooFewEstimatesError(
                f"aggregator={self.rule!r} needs the estimates of {fewest} agents, or it could withstand "
                f"no attacker, and agent {silent[0]} has been silent for over {self.patience} rounds",
                silent,
            )
        return agents


class Estimates(_OfEstimates):
    """Keeps each agent's G, for any rule."""

    def __init__(self, inner: Aggregator, tracking: Tracking, agents: int, robust: RobustAggregation) -> None:
        self._robust, self._tracking = robust, tracking
        self._cut, self._tallied = robust.cuts(agents)
        tally = {TALLY: new_tally(agents)} if self._tallied else {}
        self._fewest = robust.fewest(agents)
        super().__init__(inner, agents, {ESTIMATES: np.tile(tracking.start, (agents, 1))} | tally)

    def combine(self, round: int, params: Vector, updates: Updates, statistics: Statistics) -> Vector:
        robust, tracked, last_heard = self._robust, self.arrays[ESTIMATES], self._last_heard(round, updates)
        if len(updates.agents) == len(tracked):
            tracked = np.array(self._tracking.moved(tracked, updates.rows()))
        else:
            tracked = tracked.copy()
            tracked[updates.agents] = self._tracking.moved(tracked[updates.agents], updates.rows())
        agents = robust.counted(round, last_heard)
        estimates = tracked if len(agents) == len(tracked) else tracked[agents]
        if robust.attack:
            estimates = robust.attack.corrupt(estimates, agents)
        aggregate, changes = self._aggregate(estimates, agents)
        changes |= {ESTIMATES: tracked, LAST_HEARD: last_heard}
        self.aggregated = agents[last_heard[agents] >= 0].tolist()
        return self._finish(round, params, aggregate, statistics, changes)

    def _aggregate(self, estimates: Rows, agents: NDArray[np.intp]) -> tuple[Vector, Arrays]:
        if callable(rule := self._robust.rule):
            return call_with_estimates("aggregator", rule, estimates, estimates.shape[1:]), {}
        cut = min(self._cut, (len(estimates) - 1) // 2)
        mean, of_round = trimmed_mean(np.ascontiguousarray(estimates), cut, min(cut, self._tallied))
        if cut == 0:
            return mean, {}
        tally = self.arrays[TALLY].copy()
        tally[agents] += of_round
        return mean, {TALLY: tally}

    def forget(self, agent: int) -> None:
        super().forget(agent)
        self.arrays[ESTIMATES][agent] = self._tracking.start
        self.arrays[LAST_HEARD][agent] = _NEVER

    def leave(self, agent: int) -> None:
        remaining = np.count_nonzero(self.arrays[LAST_HEARD] != _LEFT) - 1
        if remaining < self._fewest:
            raise ValueError(
                f"agent {agent} cannot leave: aggregator={self._robust.rule!r} needs the estimates of "
                f"{self._fewest} agents, and {remaining} would remain"
            )
        self.inner.leave(agent)
        self.arrays[LAST_HEARD][agent] = _LEFT


class SummedEstimates(_OfEstimates):
    """The mean of the G, for a server that learns only the sum of each round's messages.

    It cannot take one G out of that sum. So when an agent leaves, loses its state or stays silent for more
    than `patience` rounds, a new epoch begins, in which every G starts again. `first_estimate` says where,
    given the parameters of the round in which an agent first answers.
    """

    def __init__(
        self,
        inner: Aggregator,
        start: Vector,
        first_estimate: Callable[[Vector], NDArray[np.float64]],
        agents: int,
        patience: int,
    ) -> None:
        super().__init__(inner, agents, {_MOVED: np.zeros(start.size), _EPOCH: np.zeros((), np.int64)})
        self._start, self._first_estimate, self._patience = start, first_estimate, patience

    @property
    def epoch(self) -> int:
        """How often the estimates have started again."""
        return int(self.arrays[_EPOCH])

    def combine(self, round: int, params: Vector, updates: Updates, statistics: Statistics) -> Vector:
        assert isinstance(updates, SummedUpdates)
        newcomers = np.count_nonzero(self.arrays[LAST_HEARD][updates.agents] == _NEVER)
        moved = self.arrays[_MOVED] + updates.exact_total
        moved += newcomers * (self._first_estimate(statistics.params) - self._start)
        last_heard = self._last_heard(round, updates)
        self.aggregated = np.flatnonzero(last_heard != _NEVER).tolist()
        heard = last_heard[self.aggregated]
        with np.errstate(over="ignore"):
            mean = (self._start + moved / len(heard)).astype(np.float32)
        is_stale = heard.min() < round + 1 - self._patience
        changes = self._next_epoch() if is_stale else {_MOVED: moved, LAST_HEARD: last_heard}
        return self._finish(round, params, mean, statistics, changes)

    def forget(self, agent: int) -> None:
        super().forget(agent)
        if self.arrays[LAST_HEARD][agent] != _NEVER:
            self.arrays |= self._next_epoch()

    def _next_epoch(self) -> Arrays:
        return {
            _MOVED: np.zeros_like(self.arrays[_MOVED]),
            LAST_HEARD: np.full_like(self.arrays[LAST_HEARD], _NEVER),
            _EPOCH: np.array(self.epoch + 1, np.int64),
        }


def standard_error(state: Arrays) -> float:
    """Return that of the mean estimate, as an RMS over its entries; infinite without two to compare."""
    if ESTIMATES not in state:
        return math.inf
    heard = state[ESTIMATES][state[LAST_HEARD] >= 0]
    if len(heard) < 2:
        return math.inf
    return math.sqrt(heard.var(axis=0, ddof=1, dtype=np.float64).mean() / len(heard))
