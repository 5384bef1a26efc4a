"""Importance averaging (Woo, Joshi and Chi, 2023): at each pair, agent i weighs in by (1 − η)^(−N_i).

N_i counts its visits in this round. The power overflows within a few thousand visits, so everything is
measured from the largest count M, in log space:

    α_i = exp((M − N_i) log(1 − η)) / Z,    Z = Σ_j exp((M − N_j) log(1 − η)),    between 1 and the agents.

The normaliser travels as the pair (M, Z): one float32 for its logarithm would blur the weights as M grows.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.averaging import Averaging, AveragingServer
from cfrl.algorithms.base import Setup
from cfrl.compressors.payload import Payload
from cython_ext import integers

Numbers = NDArray[np.float64]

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


class ImportanceServer(AveragingServer):
    """Each round has two exchanges: the table for the counts, then the normalisers for the updates."""

    def __init__(self, settings: Averaging, setup: Setup, local_steps: int) -> None:
        super().__init__(settings, setup)
        self._local_steps = local_steps
        self._normalisers = Payload(b"", 0)

    def broadcast(self, round: int) -> Payload:
        return self._normalisers if round % 2 else super().broadcast(round)

    def collect(self, round: int, payloads: Mapping[int, Payload]) -> None:
        if round % 2:
            return super().collect(round, payloads)
        agents = self._senders(round, payloads)
        round //= 2
        reports = [self._visits(round, agent, payloads[agent]) for agent in agents]
        pairs, counts = (np.concatenate(column) for column in zip(*reports, strict=True))
        size, rate = self.q.size, self._settings.rate(round)
        most = np.zeros(size)
        np.maximum.at(most, pairs, counts)
        absent = len(agents) - np.bincount(pairs, minlength=size)
        total = absent * _relative(most, rate) + np.bincount(
            pairs, _relative(most[pairs] - counts, rate), size
        )
        # Where nobody went every update is 0, and needs no normaliser.
        excess = np.where(most > 0, (total - 1) / _UNIT, 0)
        self._normalisers = Payload(*integers.encode(most, integers.nearest(excess)))

    def _visits(self, round: int, agent: int, payload: Payload) -> Visits:
        try:
            visits = _sparse(*integers.decode(*payload, self.q.size))
            # The code rounds a count to 26 binary digits.
            if (
                abs(visits.counts.sum() - self._local_steps) > self._local_steps / 2**26
                or visits.counts.min() < 0
            ):
                raise ValueError(f"they do not count the {self._local_steps} steps of a round")
        except (TypeError, ValueError) as error:
            raise ValueError(f"the counts of agent {agent} in round {round} are refused: {error}") from error
        return visits


def _sparse(counts: Numbers) -> Visits:
    pairs = (counts != 0).nonzero()[0]
    return Visits(pairs, counts[pairs])


def _relative(fewer: Numbers, rate: float) -> Numbers:
    """Return (1 − η)^fewer. At η = 1 that is its limit: all the weight is with those who visited most."""
    return np.exp(fewer * (math.log1p(-rate) if rate < 1 else -1000))
