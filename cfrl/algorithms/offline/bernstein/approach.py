"""Pessimistic value iteration on the round.

The server sends the state values V. Each site answers with sums, for each pair, of r + γV(s') over its rows.
Sums add up, so the federation learns what the pooled logs would teach.
"""

import math

import numpy as np

from cfrl.algorithms.offline.approach import Approach, Logs
from cfrl.algorithms.offline.bernstein.learners import LogSums, PrivateSums
from cfrl.algorithms.offline.bernstein.messages import Seen, SumsSender
from cfrl.algorithms.offline.bernstein.pessimism import LARGEST_SUM, Pessimism, SparsePessimism
from cfrl.algorithms.offline.bernstein.private_pessimism import PrivatePessimism
from cfrl.algorithms.offline.coverage import Coverage, Guarantee
from cfrl.algorithms.offline.evidence import Evidence
from cfrl.compressors.base import Vector
from cfrl.errors import Notice
from cfrl.federation.aggregator import Aggregator
from cfrl.federation.downlink import Downlink, ValuesDownlink
from cfrl.federation.findings import BaselineBits, Findings
from cfrl.federation.learner import BatchLearner
from cfrl.federation.query import LEARN, Query
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.federation.uplink import Sender
from cfrl.io.archive import Arrays
from cfrl.policies.base import Policy
from cfrl.privacy.accounting import Privacy
from cfrl.privacy.noise import Noise, grid_step
from cfrl.privacy.ring import Grid
from cfrl.problems.logs.agreement import Range
from cfrl.problems.logs.gain import Verdict
from cfrl.problems.logs.policy import LabelledPolicy

_NOT_JUDGED = "only a run with the default penalty estimates its gain; evaluate the policy on held-out logs"
_NOT_JUDGED_PRIVATELY = "with epsilon no gain is estimated, since that would spend more privacy"
_CHANGING_SITES = Notice(
    "under masks, with sites that are absent, the table rests on the last round's sites alone; the default "
    "penalty takes every site's rows",
    "changing sites",
)


class Bernstein(Approach):
    """Without privacy. A site sends three numbers for each pair: n, Σe and Σe²."""

    def __init__(self, setup: Setup, pessimism: float, value_range: Range) -> None:
        super().__init__(setup)
        self._pessimism, self._range = pessimism, value_range

    def queries(self) -> tuple[Query, ...]:
        return (Pessimism.query,)

    def start(self) -> Vector:
        return np.where(self.setup.feasible.ravel(), self._range[0], 0).astype(np.float32)

    def downlink(self) -> Downlink:
        return ValuesDownlink(self.setup.link_down(), self.start(), self.setup.feasible)

    def update_size(self) -> int:
        return 3 * self.setup.size

    def sender(self, logs: Logs) -> Sender | None:
        seen = {site: Seen(log._tally.pairs, log._tally.counts) for site, log in logs.items()}
        return SumsSender(self.setup.link_up(self.update_size()), self.setup.size, seen)

    def learner(self, logs: Logs, threads: Threads) -> BatchLearner:
        return LogSums(logs, self.setup.gamma, self._range, self.setup.links.secure, threads)

    def aggregator(self) -> Aggregator:
        kind = Pessimism if self.setup.links.secure else SparsePessimism
        return kind(self.setup, self._pessimism, self._range)

    def policy(self, params: Vector, state: Arrays) -> Policy:
        labels, counts = self.labels, np.array(state["counts"])
        return LabelledPolicy(
            self.setup.for_user(params), labels.states, labels.actions, counts, counts.sum(axis=1) > 0
        )

    def findings(self, rounds: int, state: Arrays) -> Findings:
        sections = (Evidence(Verdict(reason=_NOT_JUDGED), rounds), self._coverage(state, noisy=False))
        warnings = (_CHANGING_SITES,) if self.setup.links.secure and sites_may_miss(self.setup) else ()
        return Findings(sections, warnings, self._baseline(rounds, vectors=2 * rounds + 1))

    def memory(self) -> int:
        dense_sums = 16 * self.update_size() * self.setup.agents if self.setup.links.secure else 0
        return 160 * self.setup.size + dense_sums

    def _coverage(self, state: Arrays, noisy: bool) -> Coverage:
        labels, (low, high) = self.labels, self._range
        floor = float(np.float32(low)) if self._pessimism and low < high else None
        counts, converged = np.array(state["counts"]), bool(state["converged"])
        return Coverage(labels.states, labels.actions, counts, converged, floor, noisy)

    def _baseline(self, rounds: int, vectors: int) -> BaselineBits:
        setup = self.setup
        bits = 32 * setup.links.asked / setup.agents
        return BaselineBits(
            bits * setup.size * vectors, bits * len(setup.feasible) * rounds, "with dense sums"
        )


class PrivateBernstein(Bernstein):
    """With `epsilon`. A site sends one noisy number for each pair, or two if it must count again."""

    def __init__(
        self, setup: Setup, pessimism: float, value_range: Range, rounds: int, privacy: Privacy
    ) -> None:
        super().__init__(setup, pessimism, value_range)
        self._rounds, self._privacy, self._recounts = rounds, privacy, sites_may_miss(setup)
        # Alone, a site adds all the noise. Under masks the fewest sites in a sum add it between them.
        sharers = setup.fewest_in_a_sum if setup.links.secure else 1
        self._deviation = privacy.noise_multiplier / math.sqrt(sharers)

    def queries(self) -> tuple[Query, ...]:
        """Under masks a release has only a share of the noise, so not even float32 may round it."""
        if not self.setup.links.secure:
            return (LEARN,)
        layout = np.dtype([("noisy", "<f8", (self.update_size(),))])
        grid = Grid(grid_step(self._deviation), LARGEST_SUM)
        return (Query("release", layout, update=False, grids={"noisy": grid}),)

    def start(self) -> Vector:
        return np.where(self.setup.feasible.ravel(), sum(self._range) / 2, 0).astype(np.float32)

    def update_size(self) -> int:
        return (2 if self._recounts else 1) * self.setup.size

    def sender(self, logs: Logs) -> Sender | None:
        return None

    def learner(self, logs: Logs, threads: Threads) -> BatchLearner:
        noises = {site: Noise(self._deviation, self._privacy.releases) for site in logs}
        return PrivateSums(logs, self.setup.gamma, self._range, noises, self._recounts)

    def aggregator(self) -> Aggregator:
        (query,) = self.queries()
        return PrivatePessimism(
            self.setup, query, self._pessimism, self._range, self._rounds, self._deviation, self._recounts
        )

    def findings(self, rounds: int, state: Arrays) -> Findings:
        evidence = Evidence(Verdict(reason=_NOT_JUDGED_PRIVATELY), rounds)
        sections = (evidence, self._coverage(state, noisy=True), Guarantee(self._privacy))
        vectors = rounds * self.update_size() // self.setup.size
        return Findings(sections, baseline=self._baseline(rounds, vectors))

    def memory(self) -> int:
        return 160 * self.setup.size + 16 * self.update_size() * self.setup.agents


def sites_may_miss(setup: Setup) -> bool:
    """Return whether a round may lack a site. Counts must cover the sites of the sums, and are resent."""
    return setup.links.lossy or setup.links.participation < 1
