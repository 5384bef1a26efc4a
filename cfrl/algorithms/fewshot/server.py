"""The server of the few-shot algorithm."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from cfrl.algorithms.fewshot.protocol import (
    STEPS,
    UNIT_GRADE,
    Grades,
    PastBroadcasts,
    Solvers,
    Stage,
    check_finite,
    in_first_correction,
    in_range,
    read,
    read_graded,
    refusing,
    share,
    write_graded,
)
from cfrl.algorithms.fewshot.safeguard import Safeguard
from cfrl.arrays import Numbers
from cfrl.compressors.payload import Payload
from cfrl.errors import blame
from cfrl.federation.batches import Payloads
from cfrl.federation.setup import Setup
from cfrl.federation.sides import ExchangeName, ServerSide, check_senders
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cython_ext.integers import nearest

Content = TypeVar("Content")


class FewShotServer(ServerSide):
    """Keeps no model, and nothing about any one agent. Each `collect` prepares the next broadcast."""

    forgets = False

    def __init__(self, setup: Setup, solvers: Solvers, samples: int) -> None:
        self._setup, self._past, self._solvers = setup, PastBroadcasts(setup), solvers
        self._pairs, self._samples = self._past.pairs, samples
        self.params = np.zeros(setup.size, np.float32)
        self._mean = np.zeros(setup.pairs)  # ȳ
        self._next = Payload(b"", 0)
        # The best ȳ so far, and the V̄ that it came from.
        self._best_mean, self._best_values, self._safeguard = self._mean, self._past.values, Safeguard()

    def participants(self, round: int) -> Sequence[int]:
        return self._solvers.asked(self._setup.pairs, round)

    def contributors(self) -> list[int]:
        return list(range(self._setup.agents))

    def broadcast(self, round: int, exchange: ExchangeName) -> Payloads:
        return dict.fromkeys(self._solvers.asked(self._pairs.count, round), self._next)

    def collect(self, round: int, exchange: ExchangeName, payloads: Payloads) -> None:
        check_senders(round, self._solvers.asked(self._pairs.count, round), payloads)
        match Stage.of(round):
            case Stage.VALUES:
                self._collect_values(round, payloads)
            case Stage.CENTRES:
                self._collect_centres(round, payloads)
            case Stage.OFFSETS:
                self._collect_offsets(round, payloads)
            case Stage.CORRECTIONS:
                self._collect_corrections(round, payloads)

    def _collect_values(self, round: int, payloads: Payloads) -> None:
        before = np.full(self._pairs.states, UNIT_GRADE, np.int16)
        grades, levels = self._join_graded(
            round, payloads, lambda agent: before[self._solvers.part(len(before), agent, round)]
        )
        self._mean = self._show((levels * STEPS[grades])[self._pairs.state])
        self._next = write_graded(grades, UNIT_GRADE, levels)
        self._past.read_values(round + 1, self._next)

    def _collect_centres(self, round: int, payloads: Payloads) -> None:
        before = self._past.grades
        grades, levels = self._join_graded(
            round, payloads, lambda agent: before[share(len(before), agent, self._setup.agents)]
        )
        mean = check_finite(self._mean + levels * STEPS[grades])
        # Later on, the corrected table is better than single agents' word.
        self._mean = self._show(mean) if in_first_correction(round) else mean
        self._next = write_graded(grades, before, levels)
        self._past.read_centres(round + 1, self._next)

    def _collect_offsets(self, round: int, payloads: Payloads) -> None:
        past, count = self._past, self._pairs.count
        steps, total, squares = STEPS[past.grades], np.zeros(count), np.zeros(count)

        def offsets(agent: int, payload: Payload) -> Numbers:
            return self._screened(agent, (read(payload, count) - past.dither(agent, round)) * steps)

        for amounts in self._read_each(round, payloads, offsets):
            total += amounts
            squares += amounts * amounts
        change = total / len(payloads)
        self._mean = check_finite(self._mean + change)
        if in_first_correction(round):
            self._safeguard.compare_agents(
                (squares / len(payloads) - change**2).clip(0), steps, self._samples
            )

        residuals, errors = self._residuals(self._mean, past.values)
        if self._safeguard.improved(float((np.abs(residuals) - 2 * errors).max(initial=0))):
            self._best_mean, self._best_values = self._mean, past.values
        mean, values = self._start()
        self._safeguard.foresee(*self._residuals(mean, values), values[:-1], self._setup.gamma)
        self._next = past.write_gains(self._show(mean) - values[self._pairs.state])

    def _residuals(self, mean: Numbers, values: Numbers) -> tuple[Numbers, Numbers]:
        """Return max ȳ − V̄, and its standard errors."""
        best, greedy = self._pairs.best(mean, slice(0, self._pairs.states))
        return best - values[:-1], STEPS[self._past.grades[greedy]] / math.sqrt(self._setup.agents)

    def _start(self) -> tuple[Numbers, Numbers]:
        """Return the ȳ and the V̄ that the next correction starts from."""
        if self._safeguard.on_trial:
            return self._mean, self._past.values
        return self._best_mean, self._best_values

    def _collect_corrections(self, round: int, payloads: Payloads) -> None:
        past = self._past

        def corrections(agent: int, payload: Payload) -> Numbers:
            steps = past.correction_steps(self._solvers.part(self._pairs.count, agent, round))
            return self._screened(agent, read(payload, len(steps)) * steps)

        correction = np.concatenate(list(self._read_each(round, payloads, corrections)))
        q = self._show(self._start()[0] + self._safeguard.trust * correction)
        values, greedy = self._pairs.best(q, slice(0, self._pairs.states))
        # Each factor of 2 in the agents makes ȳ finer by one grade.
        grades = np.maximum(past.grades[greedy] - self._setup.agents.bit_length(), 0)
        self._next = write_graded(grades, UNIT_GRADE, nearest((values - past.values[:-1]) / STEPS[grades]))
        past.read_values(round + 1, self._next)

    def _screened(self, agent: int, amounts: Numbers) -> Numbers:
        self._setup.screen(agent, in_range(amounts))
        return amounts

    def _read_each(
        self, round: int, payloads: Payloads, reader: Callable[[int, Payload], Content]
    ) -> Iterator[Content]:
        """Yield what each payload holds, in the order of the agents."""
        for agent in sorted(payloads):
            with blame(agent), refusing(f"the update of agent {agent} in round {round}"):
                content = reader(agent, payloads[agent])
            yield content

    def _join_graded(
        self, round: int, payloads: Payloads, before: Callable[[int], Grades]
    ) -> tuple[Grades, Numbers]:
        """Put the agents' grades and levels together. `before` gives the last grades of an agent's part."""

        def graded(agent: int, payload: Payload) -> tuple[Grades, Numbers]:
            own = before(agent)
            grades, levels = read_graded(payload, len(own), own)
            self._setup.screen(agent, np.maximum(np.abs(levels), 1) * STEPS[grades])
            return grades, levels

        grades, levels = zip(*self._read_each(round, payloads, graded), strict=True)
        return np.concatenate(grades), np.concatenate(levels)

    def _show(self, estimate: Numbers) -> Numbers:
        """Make an estimate the server's table, and return it."""
        table = np.zeros_like(self.params)
        table[self._setup.feasible.ravel()] = check_finite(estimate)
        self.params = table + np.float32(0)  # no -0, where an exact 0 was dithered
        return estimate

    def state(self) -> Arrays:
        return {
            **self._past.state(),
            "q": self.params,
            "mean": self._mean,
            "best_mean": self._best_mean,
            "best_values": self._best_values,
            "broadcast": np.frombuffer(self._next.data, np.uint8),
            "broadcast_bits": np.array(self._next.bits, np.int64),
            "judge": self._safeguard.state(),
        }

    def restore(self, state: Arrays) -> None:
        self._past.restore(state)
        self.params, self._mean = saved_array(state, "q", self.params), saved_array(state, "mean", self._mean)
        self._best_mean = saved_array(state, "best_mean", self._best_mean)
        self._best_values = saved_array(state, "best_values", self._best_values)
        self._next = Payload(state["broadcast"].tobytes(), int(state["broadcast_bits"].item()))
        self._safeguard = Safeguard.restored(saved_array(state, "judge", self._safeguard.state()))
