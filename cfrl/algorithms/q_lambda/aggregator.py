"""The round for Box observations: the usual one, with a few more bytes in front of each message.

The server's message begins with a byte. After 0 the agent already has the agreed scale. After 1 the scale
follows. After 2 there is none yet, and the agent is to play at random and tell its own.

An agent's answer begins with the number of episodes that it ended, and their total return. Then comes its own
scale if it was asked for that, or else the greedy policy's mean return if the round evaluates. Of a scale,
only the entries travel that the settings leave open. Every number is a little-endian float32.
"""

from collections.abc import Callable, Mapping
from typing import cast

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.q_lambda.learner import PlayReport, RolloutLearner
from cfrl.algorithms.q_lambda.scale import agreed_scale
from cfrl.compressors.payload import Payload
from cfrl.errors import NotFiniteError, blame
from cfrl.federation.learner import Worlds
from cfrl.federation.round import RoundAgents, RoundAlgorithm, RoundServer
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.federation.uplink import Payloads, Summed, Unpacked
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.policies.base import Floats
from cfrl.policies.q_function import QFunction, check_bounds

_KNOWN, _FOLLOWS, _WANTED = b"\0", b"\1", b"\2"


def best_round(evaluations: NDArray[np.float64]) -> int | None:
    """Return the round of the best evaluation, and of equal ones the last; None if there was none."""
    if np.isnan(evaluations).all():
        return None
    return len(evaluations) - 1 - int(np.nanargmax(evaluations[::-1]))


class _Reported(Unpacked):
    """Reports in front of updates that a server in the same process can read without their being packed."""

    def __init__(self, heads: Mapping[int, bytes], updates: Unpacked) -> None:
        agents, bits = updates.agents, updates.bits + 8 * sum(map(len, heads.values()))
        super().__init__(
            agents, updates.dense, bits, lambda row: _joined(heads[agents[row]], updates[agents[row]])
        )
        self.heads, self.updates = heads, updates


class ReportingServer(RoundServer):
    """Also settles the scale, records the returns, and keeps the parameters that did best.

    Under a robust aggregator the median report decides, or a liar could spoil the range or choose the result.
    """

    def __init__(
        self, algorithm: RoundAlgorithm, setup: Setup, scale: Floats, evaluates: Callable[[int], bool]
    ) -> None:
        super().__init__(algorithm, setup)
        self._given, self._open, self._scale, self._evaluates = scale, np.isnan(scale), scale, evaluates
        self._told = np.full(setup.agents, not self._open.any())
        self._returns, self._evaluations, self._best = [np.nan], [np.nan], self.q

    def broadcast(self, round: int, exchange: int) -> Payloads:
        messages = super().broadcast(round, exchange)
        news = _WANTED if np.isnan(self._scale).any() else _FOLLOWS + _packed(self._scale[self._open])
        heads = {agent: _KNOWN if self._told[agent] else news for agent in messages}
        joined = {pair: _joined(*pair) for pair in {(heads[agent], one) for agent, one in messages.items()}}
        return {agent: joined[heads[agent], one] for agent, one in messages.items()}

    def collect(self, round: int, exchange: int, payloads: Payloads) -> None:
        surveyed = bool(np.isnan(self._scale).any())
        count = 2 + int(self._open.sum() if surveyed else self._evaluates(round))
        arrived = sorted(payloads.keys() - self._algorithm.dropped(self._setup, round))
        table, updates = _read(round, payloads, arrived, count, self._setup)
        held = self._downlink.held(round, self.q)
        super().collect(round, exchange, updates)

        (episodes, earned), others = table[:, :2].sum(axis=0), table[:, 2:]
        self._returns.append(float(earned / episodes) if episodes > 0 else np.nan)
        self._evaluations.append(np.nan)
        self._told[arrived] = not surveyed
        if others.size and self._algorithm.aggregator != "mean":
            others = np.median(others, axis=0, keepdims=True)
        if others.size and surveyed:
            scales = np.tile(self._given, (len(others), 1))
            scales[:, self._open] = others
            self._scale = np.where(self._open, agreed_scale(list(scales)), self._given)
        elif others.size:
            self._evaluations[round] = float(others.mean())
            if best_round(np.array(self._evaluations)) == round:
                self._best = held

    def forget(self, agent: int) -> None:
        super().forget(agent)
        self._told[agent] = not self._open.any()

    def state(self) -> Arrays:
        series = {"returns": np.array(self._returns), "evaluations": np.array(self._evaluations)}
        return super().state() | series | {"scale": self._scale, "told": self._told, "best": self._best}

    def restore(self, state: Arrays) -> None:
        returns, evaluations = (state[name].astype(np.float64) for name in ("returns", "evaluations"))
        if returns.ndim != 1 or returns.shape != evaluations.shape or np.isinf([returns, evaluations]).any():
            raise ValueError("returns and evaluations must be series of one length")
        super().restore(state)
        self._scale = _saved_scale(state, self._given)
        self._told, self._best = saved_array(state, "told", self._told), saved_array(state, "best", self.q)
        self._returns, self._evaluations = returns.tolist(), evaluations.tolist()


class ReportingAgents(RoundAgents):
    """Also take the scale, and tell of their play."""

    def __init__(
        self,
        algorithm: RoundAlgorithm,
        setup: Setup,
        worlds: Worlds,
        threads: Threads,
        scale: Floats,
        evaluates: Callable[[int], bool],
    ) -> None:
        super().__init__(algorithm, setup, worlds, threads)
        self._playing = cast(RolloutLearner[QFunction], self._learner)
        self._given, self._open, self._scale, self._evaluates = scale, np.isnan(scale), scale, evaluates
        self._adopt(scale)

    def respond(self, round: int, exchange: int, messages: Payloads) -> Payloads:
        rests = {message: self._hear(message) for message in set(messages.values())}
        answers = super().respond(round, exchange, {agent: rests[one] for agent, one in messages.items()})
        heads = {agent: self._head(round, self._playing.reports[agent]) for agent in answers}
        if isinstance(answers, Unpacked):
            # Kept until the next are made: if all of a round's arrays are freed at once, the allocator hands
            # them back to the system, and their page faults take 6% of a linear run.
            self._last_answers = answers
            return _Reported(heads, answers)
        return {agent: _joined(heads[agent], one) for agent, one in answers.items()}

    def _hear(self, message: Payload) -> Payload:
        kind = message.data[:1]
        head, rest = _split(message, 1 + 4 * int(self._open.sum()) * (kind == _FOLLOWS))
        if kind == _FOLLOWS:
            scale = self._given.copy()
            scale[self._open] = _unpacked(head[1:])
            self._adopt(_checked(scale))
        elif kind != (_WANTED if self._playing.surveying else _KNOWN):
            raise ValueError("it does not fit what this agent knows of the observations' range")
        return rest

    def _head(self, round: int, report: PlayReport) -> bytes:
        numbers = [report.episodes, report.earned]
        if report.scale is not None:
            numbers += report.scale[self._open].tolist()
        elif self._evaluates(round):
            numbers.append(report.score)
        if not np.abs(numbers).max() <= np.finfo(np.float32).max:
            raise NotFiniteError("an episode's return is not finite in float32")
        return _packed(np.array(numbers, np.float32))

    def _adopt(self, scale: Floats) -> None:
        self._playing.surveying = bool(np.isnan(scale).any())
        if not self._playing.surveying:
            self._playing.function.bounds = scale[:-1].reshape(2, -1)
            self._playing.reward_size = float(scale[-1])
        self._scale = scale

    def state(self, agent: int) -> Arrays:
        return super().state(agent) | {"scale": self._scale}

    def restore(self, agent: int, state: Arrays) -> None:
        scale = _saved_scale(state, self._given)
        super().restore(agent, state)
        if not np.isnan(scale).any():  # else another agent of this process may have heard it
            self._adopt(scale)


def as_summand(answer: Payload, size: int, length: int) -> Floats:
    """Return an uncompressed answer for a secure sum: the update, then the report, then zeros."""
    numbers = _unpacked(answer.data)
    return np.pad(np.roll(numbers, size), (0, length - len(numbers)))


def _read(
    round: int, payloads: Payloads, arrived: list[int], count: int, setup: Setup
) -> tuple[NDArray[np.float64], Payloads]:
    """Return a row of `count` numbers for each report that has arrived, and the updates."""
    size = setup.size
    if isinstance(payloads, Summed):  # of which only the mean is known
        mean = payloads.total[size : size + count] / max(1, len(arrived))
        return np.tile(mean, (len(arrived), 1)), Summed(list(payloads), payloads.total[:size])
    if isinstance(payloads, _Reported):
        reports = [_unpacked(payloads.heads[agent]) for agent in arrived]
        return np.array(reports, np.float64).reshape(-1, count), payloads.updates
    rows, updates = {}, {}
    for agent, payload in payloads.items():
        with blame(agent, f"the report of agent {agent} in round {round} is refused"):
            head, updates[agent] = _split(payload, 4 * count)
            rows[agent] = _unpacked(head)
            setup.screen(agent, rows[agent])
    return np.array([rows[agent] for agent in arrived], np.float64).reshape(-1, count), updates


def _checked(scale: Floats) -> Floats:
    check_bounds(scale[:-1].reshape(2, -1), len(scale) // 2)
    if not scale[-1] > 0:
        raise ValueError("the size of the rewards must be positive")
    return scale


def _saved_scale(state: Arrays, given: Floats) -> Floats:
    if np.array_equal(state["scale"], given, equal_nan=True):
        return given
    return _checked(saved_array(state, "scale", given))


def _packed(numbers: Floats) -> bytes:
    return numbers.astype("<f4").tobytes()


def _unpacked(data: bytes) -> Floats:
    numbers = np.frombuffer(data, "<f4")
    if not np.isfinite(numbers).all():
        raise ValueError("one of its numbers is not finite")
    return numbers.astype(np.float32)


def _joined(head: bytes, payload: Payload) -> Payload:
    return Payload(head + payload.data, 8 * len(head) + payload.bits)


def _split(payload: Payload, length: int) -> tuple[bytes, Payload]:
    if len(payload.data) < length or payload.bits < 8 * length:
        raise ValueError(f"it must begin with {length} bytes, and is too short")
    return payload.data[:length], Payload(payload.data[length:], payload.bits - 8 * length)
