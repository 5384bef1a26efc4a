"""Importance averaging (Woo, Joshi and Chi, 2023): at each pair, agent i weighs in by (1 − η)^(−N_i).

N_i counts its visits in this round. The power overflows within a few thousand visits, so everything is
measured from the largest count M, in log space:

    α_i = exp((M − N_i) log(1 − η)) / Z,    Z = Σ_j exp((M − N_j) log(1 − η)),    between 1 and the agents.

The normaliser travels as the pair (M, Z): one float32 for its logarithm would blur the weights as M grows.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Numbers
from cfrl.compressors.payload import Payload
from cfrl.errors import blame
from cfrl.federation.aggregator import Mean
from cfrl.federation.batches import Payloads, bits_of
from cfrl.federation.updates import Updates
from cfrl.io import upgrade
from cfrl.io.archive import Arrays
from cython_ext import integers

_UNIT = 2.0**-24  # in which Z − 1 is sent: finer than float32 can tell


class Visits(NamedTuple):
    """The pairs that an agent visited in a round, and how often."""

    pairs: NDArray[np.intp]
    counts: Numbers


class Normalisers(NamedTuple):
    """M and Z, for every pair."""

    most: Numbers
    total: Numbers


def report(counts: NDArray[np.uint32]) -> tuple[Visits, Payload]:
    """Return an agent's visits as the server will know them, and the message that tells it."""
    sent = integers.nearest(counts.astype(np.float64))
    return _sparse(sent), Payload(*integers.encode(sent))


def read_normalisers(payload: Payload, size: int) -> Normalisers:
    """Return what the server's second message says."""
    try:
        most, excess = integers.decode(*payload, size, size)
        if excess.min() < 0:
            raise ValueError("one is below 1")
    except ValueError as error:
        raise ValueError(f"the normalisers are refused: {error}") from error
    return Normalisers(most, 1 + _UNIT * excess)


def weights(visits: Visits, normalisers: Normalisers, rate: float) -> Numbers:
    """Return an agent's α at the pairs that it visited."""
    fewer = normalisers.most[visits.pairs] - visits.counts
    if fewer.min() < 0:
        raise ValueError("the normalisers are refused: they do not count this agent's visits")
    return _relative(fewer, rate) / normalisers.total[visits.pairs]


class ImportanceMean(Mean):
    """Replies to the agents' visit counts with the normalisers, and then takes the mean of their updates."""

    def __init__(
        self, server_rate: float, size: int, local_steps: int, rate: Callable[[int], float], active: int
    ) -> None:
        super().__init__(server_rate)
        self._size, self._local_steps, self._rate, self._active = size, local_steps, rate, active
        # Of the counts and of the normalisers, for all agents so far.
        self.arrays = {"weighing_bits": np.zeros(2)}

    def restore(self, state: Arrays) -> None:
        super().restore(upgrade.importance_averaging(state))

    def _total_weight(self, updates: Updates) -> int:
        return self._active  # the agents' weights add up to this, however many of them have reported

    def weigh_visits(self, round: int, reports: Payloads) -> Payload:
        agents = sorted(reports)
        visits = [self._visits(round, agent, reports[agent]) for agent in agents]
        pairs, counts = (np.concatenate(column) for column in zip(*visits, strict=True))
        size, rate = self._size, self._rate(round)
        most = np.zeros(size)
        np.maximum.at(most, pairs, counts)
        absent = len(agents) - np.bincount(pairs, minlength=size)
        total = absent * _relative(most, rate) + np.bincount(
            pairs, _relative(most[pairs] - counts, rate), size
        )
        # Where nobody went every update is 0, and needs no normaliser.
        excess = np.where(most > 0, (total - 1) / _UNIT, 0)
        normalisers = Payload(*integers.encode(most, integers.nearest(excess)))
        bits = np.array([bits_of(reports), normalisers.bits * len(agents)])
        self.arrays = {"weighing_bits": self.arrays["weighing_bits"] + bits}
        return normalisers

    def _visits(self, round: int, agent: int, payload: Payload) -> Visits:
        with blame(agent, f"the counts of agent {agent} in round {round} are refused"):
            visits = _sparse(*integers.decode(*payload, self._size))
            # The code rounds a count to 26 binary digits.
            miscounted = abs(visits.counts.sum() - self._local_steps) > self._local_steps / 2**26
            if miscounted or visits.counts.min() < 0:
                raise ValueError(f"they do not count the {self._local_steps} steps of a round")
        return visits


def _sparse(counts: Numbers) -> Visits:
    pairs = (counts != 0).nonzero()[0]
    return Visits(pairs, counts[pairs])


def _relative(fewer: Numbers, rate: float) -> Numbers:
    """Return (1 − η)^fewer. At η = 1 that is its limit: all the weight is with those who visited most."""
    return np.exp(fewer * (math.log1p(-rate) if rate < 1 else -1000))
