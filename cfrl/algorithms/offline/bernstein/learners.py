"""What a site computes from its log: for each pair, sums of the targets y = r + γV(s') over its rows.

These learners are given the state values V, and not the table.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from cfrl.compressors.base import Vector
from cfrl.federation.learner import BatchLearner, Learnt
from cfrl.federation.query import Request
from cfrl.federation.threads import Threads
from cfrl.io.archive import Arrays
from cfrl.privacy.noise import Noise
from cfrl.problems.logs.agreement import Range, unit_of
from cfrl.problems.logs.log import Log

_WORTH_A_THREAD = 2**16  # distinct transitions at a site


class LogSums(BatchLearner):
    """Σe and Σe², with e = (y − V(s)) / unit. Taking V(s) off keeps float32 from swallowing the variance.

    A row has the sums for the site's own pairs, and then zeros. If `dense`, it has the counts and the two
    sums for all pairs, so that rows can be added up.
    """

    def __init__(
        self, logs: Mapping[int, Log], gamma: float, value_range: Range, dense: bool, threads: Threads
    ) -> None:
        super().__init__(logs)
        self._tallies = {agent: log._tally for agent, log in logs.items()}
        self._gamma, self._dense, self._threads = gamma, dense, threads
        self._scale = unit_of(value_range) ** np.array([[-1.0], [-2.0]])
        self._large = sum(len(tally.visits) for tally in self._tallies.values()) > _WORTH_A_THREAD * len(logs)

    def learn(self, round: int, params: Vector, agents: Sequence[int], request: Request) -> Learnt:
        values, tallies = params.astype(np.float64), [self._tallies[agent] for agent in agents]
        size = tallies[0].states * tallies[0].actions
        rows = np.zeros(
            (len(agents), 3 * size if self._dense else 2 * max(len(t.pairs) for t in tallies)), np.float32
        )
        sums = self._threads.map(
            lambda site: self._tallies[site].sums(values, self._gamma), agents, self._large
        )
        with np.errstate(over="ignore"):
            for row, tally, own in zip(rows, tallies, sums.values(), strict=True):
                own *= self._scale
                if self._dense:
                    row.reshape(3, size)[:, tally.pairs] = tally.counts, *own
                else:
                    row[: own.size] = own.ravel()
        return Learnt(rows)


class PrivateSums(BatchLearner):
    """Noisy counts in round 0, and then noisy sums of y; with `recount`, both in every round.

    Each episode's visit counts are scaled to an ℓ₂ norm of 1, and y is clipped to the range of values and
    mapped to [−1, 1]. So an episode moves each vector by at most 1, whatever it holds and whatever V is.
    """

    def __init__(
        self,
        logs: Mapping[int, Log],
        gamma: float,
        value_range: Range,
        noises: Mapping[int, Noise],
        recount: bool,
    ) -> None:
        super().__init__(logs)
        self._logs, self._gamma, self._range = logs, gamma, value_range
        self._noises, self._recount = noises, recount
        self._rows = {agent: _pairs_and_weights(log) for agent, log in logs.items()}

    def learn(self, round: int, params: Vector, agents: Sequence[int], request: Request) -> Learnt:
        releases = (2 * round, 2 * round + 1) if self._recount else (round,)
        question = params.astype("<f4").tobytes()
        rows = [
            [
                self._noises[agent].add(release, question, self._exact(agent, release, params))
                for release in releases
            ]
            for agent in agents
        ]
        noisy = np.array(rows).reshape(len(agents), -1)
        return Learnt(noisy.astype(np.float32)) if request.query.update else Learnt(None, {"noisy": noisy})

    def _exact(self, agent: int, release: int, values: Vector) -> NDArray[np.float64]:
        log, (pairs, weights), (low, high) = self._logs[agent], self._rows[agent], self._range
        is_count = release % 2 == 0 if self._recount else release == 0
        if not is_count:
            later = np.where(log.terminated, 0, values.astype(np.float64)[log.next_state])
            targets = (log.reward + self._gamma * later).clip(low, high)
            weights = weights * (2 * (targets - low) / (high - low) - 1)
        return np.bincount(pairs, weights, log.states * log.actions).astype(np.float64, copy=False)

    def state(self, agent: int) -> Arrays:
        return self._noises[agent].state()

    def restore(self, agent: int, state: Arrays) -> None:
        self._noises[agent].restore(state)


def _pairs_and_weights(log: Log) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    assert log._episode is not None
    size = log.states * log.actions
    pairs = log.state.astype(np.int64) * log.actions + log.action
    visited, visits = np.unique(log._episode.astype(np.int64) * size + pairs, return_counts=True)
    norms = np.sqrt(np.bincount(visited // size, np.square(visits, dtype=np.float64)), dtype=np.float64)
    return pairs.astype(np.int64, copy=False), 1 / norms[log._episode]
