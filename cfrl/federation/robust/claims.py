"""The server's end of an uplink that tracks claims: it aggregates every agent's G, old ones included."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.compressors.base import Vector
from cfrl.federation.aggregator import Aggregator
from cfrl.federation.robust.attacks import Attack
from cfrl.federation.robust.rules import OfClaims, call_with_claims, cut_of, trimmed_mean
from cfrl.federation.robust.suspects import TALLY, new_tally, tally_round
from cfrl.federation.tracking import Tracking
from cfrl.federation.uplink import Rows, Updates
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cython_ext.messages import in_order

_NEVER = -1


class _OfClaims(Aggregator):
    """Hands the aggregate of the claims to the algorithm's own `step`, as its only update."""

    def __init__(self, step: Aggregator, tracking: Tracking, agents: int, sums: Arrays) -> None:
        self._step, self._tracking = step, tracking
        self._arrays: Arrays = {"claimed_in": np.full(agents, _NEVER, np.int64)} | sums

    def _finish(self, round: int, q: Vector, updates: Updates, aggregate: Vector, arrays: Arrays) -> Vector:
        table = self._step.combine(round, q, updates.replaced([0], aggregate[None]))
        if np.isfinite(table).all():  # else the round is refused
            self._arrays |= arrays
        return table

    def _claimed_in(self, round: int, updates: Updates) -> NDArray[np.int64]:
        rounds = self._arrays["claimed_in"].copy()
        rounds[updates.agents] = round
        return rounds

    def state(self) -> Arrays:
        return self._step.state() | self._arrays

    def restore(self, state: Arrays) -> None:
        self._arrays = {name: saved_array(state, name, like) for name, like in self._arrays.items()}
        self._step.restore(state)


@dataclass(frozen=True)
class Defence:
    """What the server does with the claims."""

    rule: str | OfClaims
    trim: float
    attack: Attack | None
    patience: int  # an agent that has been silent for more rounds has left, and its claim no longer counts


class Claims(_OfClaims):
    """Keeps each agent's G, for any rule."""

    def __init__(self, step: Aggregator, tracking: Tracking, agents: int, defence: Defence) -> None:
        self._defence = defence
        self._cut = 0 if callable(defence.rule) else cut_of(defence.rule, defence.trim, agents)
        # The median cuts nearly everybody, so there the tally is of the outer fifths.
        self._tallied = min(self._cut, max(1, agents // 5)) if defence.rule == "median" else self._cut
        tally = {TALLY: new_tally(agents)} if self._tallied else {}
        super().__init__(step, tracking, agents, {"claims": np.tile(tracking.start, (agents, 1))} | tally)

    def combine(self, round: int, q: Vector, updates: Updates) -> Vector:
        defence, tracked, claimed_in = self._defence, self._arrays["claims"], self._claimed_in(round, updates)
        if len(updates.agents) == len(tracked):
            tracked = np.array(self._tracking.moved(tracked, updates.rows()))
        else:
            tracked = tracked.copy()
            tracked[updates.agents] = self._tracking.moved(tracked[updates.agents], updates.rows())
        # Against liars the first G of those not yet heard counts too, or the first few might be the most.
        earliest = max(round - defence.patience, 0 if defence.rule == "mean" else _NEVER)
        agents = np.flatnonzero(claimed_in >= earliest)
        claims = tracked if len(agents) == len(tracked) else tracked[agents]
        if defence.attack:
            claims = defence.attack.corrupt(claims, agents)
        aggregate, arrays = self._aggregate(claims, agents)
        return self._finish(
            round, q, updates, aggregate, arrays | {"claims": tracked, "claimed_in": claimed_in}
        )

    def _aggregate(self, claims: Rows, agents: NDArray[np.intp]) -> tuple[Vector, Arrays]:
        if callable(rule := self._defence.rule):
            return call_with_claims("aggregator", rule, claims, claims.shape[1:]), {}
        if not (cut := min(self._cut, (len(claims) - 1) // 2)):
            return trimmed_mean(claims, 0), {}
        ordered, tally = in_order(np.ascontiguousarray(claims)), self._arrays[TALLY].copy()
        tally[agents] += tally_round(claims, ordered, min(cut, self._tallied))
        return trimmed_mean(ordered, cut), {TALLY: tally}

    def forget(self, agent: int) -> None:
        self._arrays["claims"][agent], self._arrays["claimed_in"][agent] = self._tracking.start, _NEVER


class SummedClaims(_OfClaims):
    """The mean of the G, for a server that learns only the sum of each round's messages."""

    def __init__(self, step: Aggregator, tracking: Tracking, agents: int) -> None:
        super().__init__(step, tracking, agents, {"claims_moved": np.zeros(tracking.start.size)})

    def combine(self, round: int, q: Vector, updates: Updates) -> Vector:
        claimed_in = self._claimed_in(round, updates)
        moved = self._arrays["claims_moved"] + self._tracking.factor * updates.total()
        with np.errstate(over="ignore"):
            mean = (self._tracking.start + moved / np.count_nonzero(claimed_in != _NEVER)).astype(np.float32)
        return self._finish(round, q, updates, mean, {"claims_moved": moved, "claimed_in": claimed_in})

    def forget(self, agent: int) -> None:
        if self._arrays["claimed_in"][agent] != _NEVER:
            raise ValueError(
                f"agent {agent} cannot begin afresh: the server knows only the sum of the agents' claims, "
                "and cannot take this one's out; restore the agent's state, or start a new run"
            )


class Adopt(Aggregator):
    """The step of an algorithm whose claims are tables: their aggregate is the next table."""

    def __init__(self, start: Vector) -> None:
        # The table before the last, and the largest RMS of any: they tell at the end if it has settled.
        self._arrays: Arrays = {"replaced": start, "largest": np.zeros(())}

    def combine(self, round: int, q: Vector, updates: Updates) -> Vector:
        table: Vector = updates.rows()[0].copy()
        if np.isfinite(largest := np.maximum(self._arrays["largest"], rms(table))):
            self._arrays = {"replaced": q, "largest": np.array(largest)}
        return table

    def state(self) -> Arrays:
        return dict(self._arrays)

    def restore(self, state: Arrays) -> None:
        self._arrays = {name: saved_array(state, name, like) for name, like in self._arrays.items()}


def standard_error(state: Mapping[str, Any]) -> float:
    """Return that of the mean claim, as an RMS over its entries; infinite without two claims to compare."""
    if "claims" not in state or len(heard := state["claims"][state["claimed_in"] != _NEVER]) < 2:
        return math.inf
    return math.sqrt(heard.var(axis=0, ddof=1, dtype=np.float64).mean() / len(heard))


def rms(vector: NDArray[np.floating[Any]]) -> float:
    """Return the root mean square."""
    return math.sqrt(np.square(vector, dtype=np.float64).mean())
