"""Pessimistic value iteration, with a Bernstein penalty.

With n, the mean and the variance of y = r + γV(s') over all the sites' rows of a pair, and w the width of the
range of values,

    Q = mean − max(√(c·Var/n), 2c·w/n),    kept within the range.

The second term makes this monotone in V, so it contracts by γ. V starts at the bottom of the range, and
rises.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.offline.bernstein.messages import Seen, read_sums
from cfrl.arrays import Numbers
from cfrl.compressors.base import Vector
from cfrl.errors import blame
from cfrl.federation.aggregator import Aggregator
from cfrl.federation.downlink import state_values
from cfrl.federation.query import Query, Statistics
from cfrl.federation.setup import Setup
from cfrl.federation.updates import Updates
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.privacy.ring import Grid
from cfrl.problems.logs.agreement import Range, unit_of
from cfrl.problems.logs.tabular.anderson import Anderson
from cython_ext.logs import add_sums

_PLAIN_STEPS = 24  # before any acceleration: a problem without cycles is often solved exactly by then
ULP = 2.0**-23  # of a float32, relative
NEGLIGIBLE = 1e-12  # of the range of values
PATIENCE = 100  # rounds without a change, after which a site that stays away is not waited for
LARGEST_SUM = 2.0**36  # of a site, under masks. A row adds about 1 at most, and no log has so many


def highest_bounds(
    bounds: Numbers, feasible: NDArray[np.bool_], guess: Numbers
) -> tuple[NDArray[np.intp], Numbers]:
    """Return each state's action with the highest bound, the first of those equal to rounding, and the bound.

    `bounds` is -inf where nothing is known. A state that has no other takes the action with the best `guess`.
    """
    best = bounds.max(axis=1)
    chosen: NDArray[np.intp] = (bounds >= (best - 2 * ULP * np.abs(best))[:, None]).argmax(axis=1)
    if (empty := best == -np.inf).any():
        chosen[empty] = np.where(
            feasible[empty], np.broadcast_to(guess, bounds.shape)[empty], -np.inf
        ).argmax(axis=1)
    return chosen, best


def table_of(bounds: Numbers, chosen: NDArray[np.intp], values: Numbers, value_range: Range) -> Vector:
    """Return the flat float32 table with these values, in which no other action is as good as the chosen."""
    below = values - 2 * ULP * np.maximum(np.abs(values), max(NEGLIGIBLE * unit_of(value_range), 1e-30))
    table = np.minimum(np.maximum(bounds, value_range[0]), below[:, None])
    table[np.arange(len(table)), chosen] = values
    flat: Vector = table.astype(np.float32).ravel()
    return flat


class Pessimism(Aggregator):
    """One step from the sum of the sites' dense rows of n, Σe and Σe². The run ends when V stands still."""

    query = Query("learn", update_grid=Grid(2.0**-48, LARGEST_SUM))

    def __init__(self, setup: Setup, pessimism: float, value_range: Range) -> None:
        self._feasible, self._pessimism, self._range = setup.feasible, pessimism, value_range
        self._counts = np.zeros(setup.feasible.shape)
        self._heard = np.zeros(setup.agents, np.bool_)  # since V last changed
        self._answered = np.ones(setup.agents, np.bool_)  # in the last round
        self._still, self._anderson = 0, Anderson(len(setup.feasible), _PLAIN_STEPS, precision=1e-7)

    @property
    def finished(self) -> bool:
        return bool(self._heard.all()) or self._still >= PATIENCE

    def combine(self, round: int, params: Vector, updates: Updates, statistics: Statistics) -> Vector:
        (low, high), unit, c = self._range, unit_of(self._range), self._pessimism
        values = state_values(params, self._feasible).astype(np.float64)
        counts, total, squares = self._sums(values / unit, updates).reshape(3, *self._feasible.shape)
        n = np.maximum(counts, 1)
        mean, square = total / n, np.maximum(squares / n, 0)
        penalty = np.maximum(
            np.sqrt(c / n * np.maximum(square - mean**2, 0)), 2 * c * (high - low) / unit / n
        )
        bounds = np.where((counts > 0) & self._feasible, values[:, None] + unit * (mean - penalty), -np.inf)
        chosen, best = highest_bounds(bounds, self._feasible, counts.sum(axis=0))
        image = best.clip(low, high)

        # A value that would move by less than the rounding stays, or it might flicker for ever.
        spread = unit * np.sqrt(square[np.arange(len(values)), chosen])
        moves = np.abs(image - values) > ULP * (np.abs(values) + spread) + NEGLIGIBLE * unit
        answered = np.zeros_like(self._heard)
        answered[list(updates.agents)] = True
        if (answered != self._answered).any():
            self._anderson.forget()
        self._counts, self._answered = counts, answered
        if moves.any():
            self._heard, self._still = np.zeros_like(answered), 0
            values = self._anderson.advance(values, image, np.where(moves, image, values)).clip(low, high)
        else:
            self._heard, self._still = self._heard | answered, self._still + 1
        return table_of(bounds, chosen, values, self._range)

    def _sums(self, values: Numbers, updates: Updates) -> Numbers:
        sums = updates.total().astype(np.float64).reshape(3, -1)
        sums[0] = sums[0].round()
        return sums

    def state(self) -> Arrays:
        still, finished = np.array(self._still, np.int64), np.array(self.finished)
        sites = {"settled": self._heard, "last_answered": self._answered}
        return (
            {"counts": self._counts, "still": still, "converged": finished} | sites | self._anderson.state()
        )

    def restore(self, state: Arrays) -> None:
        self._counts = saved_array(state, "counts", self._counts)
        self._heard = saved_array(state, "settled", self._heard)
        self._answered = saved_array(state, "last_answered", self._answered)
        self._anderson.restore(state)
        self._still = int(saved_array(state, "still", np.array(0, np.int64)))


class _Answer(NamedTuple):
    seen: Seen
    sums: NDArray[np.float32]  # Σe and Σe²
    values: Numbers  # the V that e was measured from


class SparsePessimism(Pessimism):
    """The same from sparse messages. Each site's last sums are kept, and stand in while it is away."""

    def __init__(self, setup: Setup, pessimism: float, value_range: Range) -> None:
        super().__init__(setup, pessimism, value_range)
        self._screen = setup.screen
        self._sites: dict[int, _Answer] = {}
        self._pooled: Numbers | None = None  # their counts

    def _sums(self, values: Numbers, updates: Updates) -> Numbers:
        size, sites, pooled = self._feasible.size, dict(self._sites), self._pooled
        for agent in updates.agents:
            known = sites[agent].seen if agent in sites else None
            with blame(agent, f"the sums of agent {agent} are refused"):
                seen, sums = read_sums(updates.payload(agent).data, size, known)
                if seen is not known:
                    self._screen(agent, seen.counts)
                    pooled = None
                self._screen(agent, sums)
            sites[agent] = _Answer(seen, sums, values)
        self._sites = dict(sorted(sites.items()))
        if pooled is None:
            pooled = np.zeros(size)
            for site in sites.values():
                pooled[site.seen.pairs] += site.seen.counts
        self._pooled, total = pooled, np.zeros((3, size))
        total[0] = pooled
        for (pairs, n), sums, before in self._sites.values():
            add_sums(total[1:], pairs, sums)
            if before is not values:
                shift = (before - values)[pairs // self._feasible.shape[1]]
                total[1:, pairs] += n * shift, shift * (2 * sums[0] + n * shift)
        return total

    def state(self) -> Arrays:
        sites, none = self._sites.values(), np.zeros(0, np.int64)
        lengths = np.full(len(self._heard), -1, np.int64)
        lengths[list(self._sites)] = [len(site.seen.pairs) for site in sites]
        sums = [
            np.vstack([site.sums, site.values[site.seen.pairs // self._feasible.shape[1]]]) for site in sites
        ]
        return super().state() | {
            "site_lengths": lengths,
            "site_pairs": np.concatenate([none, *(site.seen.pairs for site in sites)]),
            "site_counts": np.concatenate([none, *(site.seen.counts for site in sites)]),
            "site_sums": np.hstack([np.zeros((3, 0)), *sums]),
        }

    def restore(self, state: Arrays) -> None:
        lengths = saved_array(state, "site_lengths", np.zeros(len(self._heard), np.int64))
        ends = lengths.clip(0).cumsum()
        if ends[-1] != np.size(state["site_pairs"]):
            raise ValueError("site_lengths does not add up to the sites' pairs")
        pairs, counts = (
            saved_array(state, f"site_{name}", np.zeros(ends[-1], np.int64)) for name in Seen._fields
        )
        sums = saved_array(state, "site_sums", np.zeros((3, ends[-1])))
        if not ((pairs >= 0) & (pairs < self._feasible.size)).all():
            raise ValueError("site_pairs is out of range")
        super().restore(state)
        self._sites, self._pooled = {}, None
        for agent in np.flatnonzero(lengths >= 0).tolist():
            part, values = slice(ends[agent] - lengths[agent], ends[agent]), np.zeros(len(self._feasible))
            values[pairs[part] // self._feasible.shape[1]] = sums[2, part]
            seen = Seen(pairs[part], counts[part])
            self._sites[agent] = _Answer(seen, sums[:2, part].astype(np.float32), values)
