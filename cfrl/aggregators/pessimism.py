"""Pessimistic value iteration, with a Bernstein penalty.

With n, the mean and the variance of y = r + γV(s') over all the sites' rows of a pair, and w the width of the
range of values,

    Q = mean − max(√(c·Var/n), 2c·w/n),    kept within the range.

The second term makes this monotone in V, so it contracts by γ. V starts at the bottom of the range, and
rises.
"""

from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from cfrl.aggregators.anderson import Anderson
from cfrl.aggregators.base import Aggregator
from cfrl.compressors.base import Vector
from cfrl.compressors.downlink import state_values
from cfrl.compressors.sums import Seen, read_sums
from cfrl.compressors.uplink import Updates
from cfrl.errors import blame
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.problems.logs.agreement import Range, unit_of
from cfrl.problems.setup import Setup

ULP = 2.0**-23  # of a float32, relative
NEGLIGIBLE = 1e-12  # of the range of values
PATIENCE = 100  # rounds without a change, after which a site that stays away is not waited for

Numbers = NDArray[np.float64]


def best_actions(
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

    def __init__(self, setup: Setup, pessimism: float, value_range: Range) -> None:
        self._feasible, self._pessimism, self._range = setup.feasible, pessimism, value_range
        self._counts = np.zeros(setup.feasible.shape)
        self._heard = np.zeros(setup.agents, np.bool_)  # since V last changed
        self._answered = np.ones(setup.agents, np.bool_)  # in the last round
        self._still, self._anderson = 0, Anderson(len(setup.feasible))

    @property
    def finished(self) -> bool:
        return bool(self._heard.all()) or self._still >= PATIENCE

    def combine(self, round: int, q: Vector, updates: Updates) -> Vector:
        (low, high), unit, c = self._range, unit_of(self._range), self._pessimism
        values = state_values(q, self._feasible).astype(np.float64)
        counts, total, squares = self._sums(values / unit, updates).reshape(3, *self._feasible.shape)
        n = np.maximum(counts, 1)
        mean, square = total / n, np.maximum(squares / n, 0)
        penalty = np.maximum(
            np.sqrt(c / n * np.maximum(square - mean**2, 0)), 2 * c * (high - low) / unit / n
        )
        bounds = np.where((counts > 0) & self._feasible, values[:, None] + unit * (mean - penalty), -np.inf)
        chosen, best = best_actions(bounds, self._feasible, counts.sum(axis=0))
        image = best.clip(low, high)

        # A value that would move by less than the rounding stays, or it might flicker for ever.
        spread = unit * np.sqrt(square[np.arange(len(values)), chosen])
        moves = np.abs(image - values) > ULP * (np.abs(values) + spread) + NEGLIGIBLE * unit
        answered = np.isin(np.arange(len(self._heard)), updates.agents)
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


class SparsePessimism(Pessimism):
    """The same from sparse messages. Each site's last sums are kept, and stand in while it is away."""

    def __init__(self, setup: Setup, pessimism: float, value_range: Range) -> None:
        super().__init__(setup, pessimism, value_range)
        self._screen = setup.screen
        self._lay_out({})

    def _lay_out(self, seen: dict[int, Seen]) -> None:
        """Put the sites' pairs end to end, in the sites' order, with room for their last sums."""
        agents, none = sorted(seen), np.zeros(0, np.int64)
        self._seen = seen
        self._joined = Seen(*(np.concatenate([none, *(seen[a][part] for a in agents)]) for part in range(2)))
        edges = pairwise(accumulate((len(seen[agent].pairs) for agent in agents), initial=0))
        self._parts = {agent: slice(*edge) for agent, edge in zip(agents, edges, strict=True)}
        self._pooled = np.bincount(*self._joined, self._feasible.size)
        self._last = np.zeros((3, len(self._joined.pairs)))  # Σe, Σe², and the V(s) that e was measured from

    def _sums(self, values: Numbers, updates: Updates) -> Numbers:
        size, seen, sums = self._feasible.size, dict(self._seen), {}
        for agent in updates.agents:
            with blame(agent, f"the sums of agent {agent} are refused"):
                seen[agent], sums[agent] = read_sums(updates.payload(agent).data, size, seen.get(agent))
                if seen[agent] is not self._seen.get(agent):
                    self._screen(agent, seen[agent].counts)
                self._screen(agent, sums[agent])
        if any(seen[agent] is not self._seen.get(agent) for agent in sums):
            kept = {agent: self._last[:, part] for agent, part in self._parts.items() if agent not in sums}
            self._lay_out(seen)
            for agent, last in kept.items():
                self._last[:, self._parts[agent]] = last
        pairs, n = self._joined
        here = values.repeat(self._feasible.shape[1]).take(pairs)
        for agent, sent in sums.items():
            part = self._parts[agent]
            self._last[:2, part], self._last[2, part] = sent, here[part]
        total, squares, before = self._last
        if len(sums) < len(seen):
            shift = before - here
            total, squares = total + n * shift, squares + shift * (2 * total + n * shift)
        return np.array([self._pooled, np.bincount(pairs, total, size), np.bincount(pairs, squares, size)])

    def state(self) -> Arrays:
        lengths = np.full(len(self._heard), -1, np.int64)
        lengths[list(self._seen)] = [len(seen.pairs) for seen in self._seen.values()]
        return super().state() | {
            "site_lengths": lengths,
            "site_pairs": self._joined.pairs,
            "site_counts": self._joined.counts,
            "site_sums": self._last.copy(),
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
        parts = {int(a): slice(ends[a] - lengths[a], ends[a]) for a in np.flatnonzero(lengths >= 0)}
        self._lay_out({agent: Seen(pairs[part], counts[part]) for agent, part in parts.items()})
        self._last[:] = sums
