"""The server of the few-shot algorithm."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from cfrl.algorithms.base import Federation, Server, check_senders, saved_array
from cfrl.algorithms.fewshot.protocol import (
    STEPS,
    UNIT_GRADE,
    Grades,
    Ledger,
    Stage,
    Vector,
    check_finite,
    in_first_correction,
    in_range,
    read,
    read_graded,
    refusing,
    share,
    write,
    write_graded,
)
from cfrl.archive import Arrays
from cfrl.payload import Payload
from cython_ext.integers import nearest

Content = TypeVar("Content")
Payloads = Mapping[int, Payload]


class FewShotServer(Server):
    """Keeps no model, and nothing about any one agent. Each `collect` prepares the next broadcast."""

    def __init__(self, federation: Federation) -> None:
        self._federation, self._ledger = federation, Ledger(federation)
        self._pairs = self._ledger.pairs
        self.q = np.zeros(federation.size, np.float32)
        self._mean = np.zeros(federation.pairs)  # ȳ, of which the ledger has a rounded copy
        self._next = Payload(b"", 0)
        self._trust, self._residual = 1.0, sys.float_info.max

    def participants(self, round: int) -> Sequence[int]:
        agents, count = self._federation.agents, self._pairs.count
        if Stage.of(round) != Stage.CORRECTIONS or agents <= count:
            return range(agents)
        return [((pair + 1) * agents - 1) // count for pair in range(count)]  # those who own one

    def broadcast(self, round: int) -> Payload:
        return self._next

    def collect(self, round: int, payloads: Payloads) -> None:
        check_senders(round, self.participants(round), payloads)
        {
            Stage.VALUES: self._collect_values,
            Stage.CENTRES: self._collect_centres,
            Stage.OFFSETS: self._collect_offsets,
            Stage.CORRECTIONS: self._collect_corrections,
        }[Stage.of(round)](round, payloads)

    def _collect_values(self, round: int, payloads: Payloads) -> None:
        grades, levels = self._join_graded(round, payloads, np.full(self._pairs.states, UNIT_GRADE, np.int16))
        self._mean = self._show((levels * STEPS[grades])[self._pairs.state])
        self._next = write_graded(grades, UNIT_GRADE, levels)
        self._ledger.read_values(round + 1, self._next)

    def _collect_centres(self, round: int, payloads: Payloads) -> None:
        grades, levels = self._join_graded(round, payloads, self._ledger.grades)
        mean = check_finite(self._mean + levels * STEPS[grades])
        # Later on, the corrected table is better than single agents' word.
        self._mean = self._show(mean) if in_first_correction(round) else mean
        self._next = write_graded(grades, self._ledger.grades, levels)
        self._ledger.read_centres(round + 1, self._next)

    def _collect_offsets(self, round: int, payloads: Payloads) -> None:
        ledger, count = self._ledger, self._pairs.count
        steps, total = STEPS[ledger.grades], np.zeros(count)

        def offsets(agent: int, payload: Payload) -> Vector:
            return in_range((read(payload, count) - ledger.dither(agent, round)) * steps)

        for amounts in self._read_each(round, payloads, offsets):
            total += amounts
        self._mean = self._show(self._mean + total / len(payloads))
        self._next = write(nearest((self._mean - ledger.mean) / ledger.mean_steps()))
        ledger.read_mean(self._next)

    def _collect_corrections(self, round: int, payloads: Payloads) -> None:
        ledger, everywhere = self._ledger, slice(0, self._pairs.states)

        def corrections(agent: int, payload: Payload) -> Vector:
            steps = ledger.correction_steps(share(self._pairs.count, agent, self._federation.agents))
            return in_range(read(payload, len(steps)) * steps)

        correction = np.concatenate(list(self._read_each(round, payloads, corrections)))
        # Owners whose worlds are far from the average can overshoot. Taken with no trust at all, a
        # correction is a step of value iteration, which shrinks the residual by γ. So halving the trust
        # whenever the residual fails to shrink makes the corrections converge.
        residual = float(np.abs(self._pairs.best(self._mean, everywhere)[0] - ledger.values[:-1]).max())
        shrank = residual <= (1 + self._federation.gamma) / 2 * self._residual
        trust = self._trust if shrank else self._trust / 2
        q = self._show(self._mean + trust * correction)
        self._trust, self._residual = trust, residual

        values, greedy = self._pairs.best(q, everywhere)
        # Each factor of 2 in the agents makes ȳ finer by one grade.
        grades = np.maximum(ledger.grades[greedy] - self._federation.agents.bit_length(), 0)
        self._next = write_graded(grades, UNIT_GRADE, nearest((values - ledger.values[:-1]) / STEPS[grades]))
        ledger.read_values(round + 1, self._next)

    def _read_each(
        self, round: int, payloads: Payloads, reader: Callable[[int, Payload], Content]
    ) -> Iterator[Content]:
        """Yield what each payload holds, in the order of the agents."""
        for agent in sorted(payloads):
            with refusing(f"the update of agent {agent} in round {round}"):
                content = reader(agent, payloads[agent])
            yield content

    def _join_graded(self, round: int, payloads: Payloads, before: Grades) -> tuple[Grades, Vector]:
        """Put the owners' grades and levels together."""

        def graded(agent: int, payload: Payload) -> tuple[Grades, Vector]:
            own = before[share(len(before), agent, self._federation.agents)]
            return read_graded(payload, len(own), own)

        grades, levels = zip(*self._read_each(round, payloads, graded), strict=True)
        return np.concatenate(grades), np.concatenate(levels)

    def _show(self, estimate: Vector) -> Vector:
        """Make an estimate the server's table, and return it."""
        table = np.zeros_like(self.q)
        table[self._federation.feasible.ravel()] = check_finite(estimate)
        self.q = table + np.float32(0)  # no -0, where an exact 0 was dithered
        return estimate

    def state(self) -> Arrays:
        return {
            **self._ledger.state(),
            "q": self.q,
            "exact_mean": self._mean,
            "broadcast": np.frombuffer(self._next.data, np.uint8),
            "broadcast_bits": np.array(self._next.bits, np.int64),
            "safeguard": np.array([self._trust, self._residual]),
        }

    def restore(self, state: Arrays) -> None:
        self._ledger.restore(state)
        self.q, self._mean = saved_array(state, "q", self.q), saved_array(state, "exact_mean", self._mean)
        self._next = Payload(state["broadcast"].tobytes(), int(state["broadcast_bits"].item()))
        self._trust, self._residual = saved_array(state, "safeguard", np.empty(2)).tolist()
