"""The server's end of an uplink that tracks estimates: it aggregates every agent's G, old ones included."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cfrl.compressors.base import Vector
from cfrl.federation.aggregator import Aggregator, AggregatorWrapper
from cfrl.federation.batches import Rows
from cfrl.federation.query import Statistics
from cfrl.federation.robust.attacks import Attack
from cfrl.federation.robust.rules import OfEstimates, call_with_estimates, cut_of, trimmed_mean
from cfrl.federation.robust.suspects import TALLY, new_tally, tally_round
from cfrl.federation.tracking import Tracking
from cfrl.federation.updates import DenseUpdates, Updates
from cfrl.io.archive import Arrays
from cython_ext.messages import in_order

# The names in the server's state: each agent's G, the round of its last answer, and the sum of all changes.
_ESTIMATES, _LAST_HEARD, _MOVED = "claims", "claimed_in", "claims_moved"
_NEVER = -1


class _OfEstimates(AggregatorWrapper):
    """Hands the aggregate of the estimates to the method's own aggregator, as its only update."""

    arrays: Arrays

    def __init__(self, inner: Aggregator, tracking: Tracking, agents: int, arrays: Arrays) -> None:
        super().__init__(inner)
        self._tracking = tracking
        self.arrays = {_LAST_HEARD: np.full(agents, _NEVER, np.int64)} | arrays

    def _finish(
        self, round: int, params: Vector, aggregate: Vector, statistics: Statistics, changes: Arrays
    ) -> Vector:
        moved = self.inner.combine(round, params, DenseUpdates([0], aggregate[None]), statistics)
        if np.isfinite(moved).all():  # else the round is refused
            self.arrays |= changes
        return moved

    def _last_heard(self, round: int, updates: Updates) -> NDArray[np.int64]:
        rounds = self.arrays[_LAST_HEARD].copy()
        rounds[updates.agents] = round
        return rounds


@dataclass(frozen=True)
class RobustAggregation:
    """What the server does with the estimates."""

    rule: str | OfEstimates
    trim: float
    attack: Attack | None
    patience: int  # an agent that has been silent for more rounds has left, and its estimate no longer counts


class Estimates(_OfEstimates):
    """Keeps each agent's G, for any rule."""

    def __init__(self, inner: Aggregator, tracking: Tracking, agents: int, robust: RobustAggregation) -> None:
        self._robust = robust
        self._cut = 0 if callable(robust.rule) else cut_of(robust.rule, robust.trim, agents)
        # The median cuts nearly everybody, so there the tally is of the outer fifths.
        self._tallied = min(self._cut, max(1, agents // 5)) if robust.rule == "median" else self._cut
        tally = {TALLY: new_tally(agents)} if self._tallied else {}
        super().__init__(inner, tracking, agents, {_ESTIMATES: np.tile(tracking.start, (agents, 1))} | tally)

    def combine(self, round: int, params: Vector, updates: Updates, statistics: Statistics) -> Vector:
        robust, tracked, last_heard = self._robust, self.arrays[_ESTIMATES], self._last_heard(round, updates)
        if len(updates.agents) == len(tracked):
            tracked = np.array(self._tracking.moved(tracked, updates.rows()))
        else:
            tracked = tracked.copy()
            tracked[updates.agents] = self._tracking.moved(tracked[updates.agents], updates.rows())
        # Against liars the first G of those not yet heard counts too, or the first few might be the most.
        earliest = max(round - robust.patience, 0 if robust.rule == "mean" else _NEVER)
        agents = np.flatnonzero(last_heard >= earliest)
        estimates = tracked if len(agents) == len(tracked) else tracked[agents]
        if robust.attack:
            estimates = robust.attack.corrupt(estimates, agents)
        aggregate, changes = self._aggregate(estimates, agents)
        changes |= {_ESTIMATES: tracked, _LAST_HEARD: last_heard}
        return self._finish(round, params, aggregate, statistics, changes)

    def _aggregate(self, estimates: Rows, agents: NDArray[np.intp]) -> tuple[Vector, Arrays]:
        if callable(rule := self._robust.rule):
            return call_with_estimates("aggregator", rule, estimates, estimates.shape[1:]), {}
        cut = min(self._cut, (len(estimates) - 1) // 2)
        if cut == 0:
            return trimmed_mean(estimates, 0), {}
        ordered, tally = in_order(np.ascontiguousarray(estimates)), self.arrays[TALLY].copy()
        tally[agents] += tally_round(estimates, ordered, min(cut, self._tallied))
        return trimmed_mean(ordered, cut), {TALLY: tally}

    def forget(self, agent: int) -> None:
        super().forget(agent)
        self.arrays[_ESTIMATES][agent] = self._tracking.start
        self.arrays[_LAST_HEARD][agent] = _NEVER


class SummedEstimates(_OfEstimates):
    """The mean of the G, for a server that learns only the sum of each round's messages."""

    def __init__(self, inner: Aggregator, tracking: Tracking, agents: int) -> None:
        super().__init__(inner, tracking, agents, {_MOVED: np.zeros(tracking.start.size)})

    def combine(self, round: int, params: Vector, updates: Updates, statistics: Statistics) -> Vector:
        last_heard = self._last_heard(round, updates)
        moved = self.arrays[_MOVED] + self._tracking.factor * updates.total()
        with np.errstate(over="ignore"):
            mean = (self._tracking.start + moved / np.count_nonzero(last_heard != _NEVER)).astype(np.float32)
        return self._finish(round, params, mean, statistics, {_MOVED: moved, _LAST_HEARD: last_heard})

    def forget(self, agent: int) -> None:
        if self.arrays[_LAST_HEARD][agent] != _NEVER:
            raise ValueError(
                f"agent {agent} cannot begin afresh: the server knows only the sum of the agents' estimates, "
                "and cannot take this one's out; restore the agent's state, or start a new run"
            )
        super().forget(agent)


def standard_error(state: Arrays) -> float:
    """Return that of the mean estimate, as an RMS over its entries; infinite without two to compare."""
    if _ESTIMATES not in state:
        return math.inf
    heard = state[_ESTIMATES][state[_LAST_HEARD] != _NEVER]
    if len(heard) < 2:
        return math.inf
    return math.sqrt(heard.var(axis=0, ddof=1, dtype=np.float64).mean() / len(heard))
