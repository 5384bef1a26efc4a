"""The two ends of a compressed downlink: EF21-P (Gruntkowska, Tyurin and Richtárik, 2023).

Everybody holds W. The server keeps its own Q and broadcasts C(Q − W), which all add to W, and learn from.

An agent that answered the last round gets the compressor's payload as it is. Any other gets a message that
brings it up to date, in the shorter of two forms: the byte 0 and W as float32; or the byte 1 and the payloads
since its last answer, each behind its number of bytes in LEB128.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfrl.compressors.base import Compressor, Vector, check_vector
from cfrl.compressors.dense import Identity, as_floats
from cfrl.compressors.link import Link
from cfrl.compressors.names import built_in
from cfrl.compressors.payload import Payload
from cfrl.compressors.quantised import QSGD, Lq, TernGrad
from cfrl.compressors.randk import RandK
from cfrl.compressors.rounding import blend_in
from cfrl.compressors.sparsified import Sparsified
from cfrl.federation.batches import DenseBatch, Payloads
from cfrl.io.archive import Arrays
from cfrl.io.leb128 import pack_leb128, read_leb128
from cfrl.io.state import saved_array, saved_arrays

_WHOLE, _MISSED = b"\0", b"\1"


def shrinkage(compressor: Compressor, size: int, link: str = "downlink") -> float:
    """Return the factor that makes a compressor contract: 1/(1 + ω) for one that is unbiased, else 1.

    Here E‖C(v)‖² ≤ (1 + ω)‖v‖² for every v. Without the factor, W would not follow Q but fly off.
    """
    match built_in(compressor):
        case Identity():
            return 1.0
        case RandK(k=k) | Sparsified(k=k):
            return k / size
        case QSGD(levels=levels):
            return 1 / (1 + min(size / levels**2, math.sqrt(size) / levels))
        case TernGrad():
            return 2 / (1 + math.sqrt(size))
        case Lq(norm=norm):
            return float(size ** -max(0.5, 1 / norm))
    if compressor.unbiased:
        raise ValueError(
            f"{link} must bring a vector nearer to 0, which an unbiased compressor need not do; divide its "
            "result by 1 + its relative variance, and set unbiased = False"
        )
    return 1.0


class Downlink:
    """The arithmetic that both ends share. Without a `common_start`, an agent's first message is W whole.

    Without `feedback` the server steps on from W, and the next broadcast is that step, compressed. Behind an
    unbiased compressor W is then noisy and not late, which a network bears far better.
    """

    def __init__(
        self,
        link: Link,
        start: Vector,
        infeasible: NDArray[np.intp],
        common_start: bool = True,
        feedback: bool = True,
    ) -> None:
        self.first_heard = 0 if common_start else -1  # one that lacks the start is a broadcast behind
        self.link, self.start, self._infeasible = link, start, infeasible
        self.is_whole = isinstance(link.built_in, Identity)
        factor = shrinkage(link.compressor, link.size)  # which refuses a user's unbiased compressor
        self.feedback, self.factor = feedback, np.float32(factor if feedback else 1)
        self.whole_size = start.size

    def whole(self, params: Vector) -> Vector:
        """Return what is broadcast where nothing is compressed: `whole_size` numbers of their own."""
        return params.copy()

    def change(self, held: Vector, params: Vector) -> Vector:
        """Return what the server compresses."""
        return params - held

    def moved(self, held: Vector, payload: Payload, round: int) -> Vector:
        """Return W after a round's broadcast."""
        return self.moved_by(held, self.link.decode(payload, 0, round))

    def moved_by(self, held: Vector, sent: Vector) -> Vector:
        """The same, for a broadcast that is decoded."""
        with np.errstate(over="ignore"):
            moved: Vector = held + self.factor * sent
        moved[self._infeasible] = 0
        return moved


class DampedDownlink(Downlink):
    """Sends only a `share` of each entry's distance from the median of Q − W, and that median in full.

    Rounding to the nearest level overshoots. Under whole steps of value iteration the overshoots run round
    the policy's cycles, and with γ near 1 they grow. The slowest part of the error is common to all entries,
    and is not held back.
    """

    def __init__(self, link: Link, start: Vector, infeasible: NDArray[np.intp], share: float) -> None:
        super().__init__(link, start, infeasible)
        self._share = np.float32(share)

    def change(self, held: Vector, params: Vector) -> Vector:
        change, middle = params - held, len(params) // 2
        blend_in(change, self._infeasible)
        median = np.partition(change, middle)[middle]
        damped: Vector = self._share * change + (1 - self._share) * median
        return damped


class ValuesDownlink(Downlink):
    """For learners that need only each state's value: S numbers in place of the table, and those whole."""

    def __init__(self, link: Link, start: Vector, feasible: NDArray[np.bool_]) -> None:
        super().__init__(link, start, np.flatnonzero(~feasible))
        self._feasible, self.whole_size = feasible, len(feasible)

    def whole(self, params: Vector) -> Vector:
        return check_vector(state_values(params, self._feasible))


class SilentDownlink(Downlink):
    """For learners that are told all they need by their queries. No parameters are broadcast."""

    def __init__(self, link: Link) -> None:
        super().__init__(link, np.zeros(0, np.float32), np.zeros(0, np.intp))

    def whole(self, params: Vector) -> Vector:
        return self.start


def state_values(q: Vector, feasible: NDArray[np.bool_]) -> Vector:
    """Return the best feasible entry of each state in a flat table."""
    values: Vector = np.where(feasible, q.reshape(feasible.shape), -np.inf).max(axis=1)
    return values


class _Broadcast(NamedTuple):
    round: int
    payload: Payload
    held: Vector  # W, once it has arrived


class _PackedOnce:
    """Gives all agents one and the same payload, which is packed when the first asks for it."""

    def __init__(self, params: Vector) -> None:
        self._params = params
        self._payload: Payload | None = None

    def __call__(self, place: int) -> Payload:
        if self._payload is None:
            self._payload = as_floats(self._params)
        return self._payload


class Broadcaster:
    """The server's end."""

    def __init__(self, downlink: Downlink, agents: int) -> None:
        self._downlink, self._held = downlink, downlink.start
        # How many of the broadcasts each agent surely has.
        self._heard = np.full(0 if downlink.is_whole else agents, downlink.first_heard, np.int64)
        self._backlog: list[Payload] = []  # the latest of them, each behind its length
        self._current: _Broadcast | None = None

    def send(self, round: int, params: Vector, agents: Sequence[int]) -> Payloads:
        """Return each agent's message."""
        if self._downlink.is_whole:
            whole = self._downlink.whole(params)
            return DenseBatch(agents, whole[None], 32 * whole.size * len(agents), _PackedOnce(whole))
        current, behind = self._broadcast(round, params), round - self._heard
        missed = (behind if len(agents) == len(behind) else behind[agents]).tolist()
        messages = {
            count: self._catch_up(current, count) if count else current.payload for count in {*missed}
        }
        bits = sum(messages[count].bits * among for count, among in Counter(missed).items())
        return DenseBatch(agents, current.held[None], bits, lambda place: messages[missed[place]])

    def held(self, round: int, params: Vector) -> Vector:
        """Return W: the table that agents learn from in this round."""
        return params if self._downlink.is_whole else self._broadcast(round, params).held

    def origin(self, round: int, params: Vector) -> Vector:
        """Return what the server steps on from, at the end of this round."""
        return params if self._downlink.feedback else self.held(round, params)

    def close_round(self, round: int, params: Vector, answered: Sequence[int]) -> None:
        """Move on. Only an answer shows that an agent has heard the broadcast."""
        if self._downlink.is_whole:
            return
        current, self._current = self._broadcast(round, params), None
        self._held, self._heard[answered] = current.held, round + 1
        self._backlog.append(framed(current.payload))
        del self._backlog[: max(0, len(self._backlog) - (round + 1 - int(self._heard.min())))]
        excess = sum(bits for _, bits in self._backlog) - 32 * params.size
        while excess > 0:
            excess -= self._backlog.pop(0).bits

    def forget(self, agent: int) -> None:
        """Assume that an agent has heard nothing so far."""
        self._heard[agent : agent + 1] = self._downlink.first_heard

    def _broadcast(self, round: int, params: Vector) -> _Broadcast:
        if self._current is None or self._current.round != round:
            with np.errstate(over="ignore"):
                change = self._downlink.change(self._held, params)
                payload, sent = self._downlink.link.encode_and_decode(change, 0, round)
            self._current = _Broadcast(round, payload, self._downlink.moved_by(self._held, sent))
        return self._current

    def _catch_up(self, current: _Broadcast, missed: int) -> Payload:
        parts = [*self._backlog[-missed:], framed(current.payload)]
        if (
            missed > len(self._backlog)
            or (bits := sum(part.bits for part in parts)) >= 32 * current.held.size
        ):
            return Payload(_WHOLE + Identity().encode(current.held).data, 8 + 32 * current.held.size)
        return Payload(b"".join([_MISSED, *(part.data for part in parts)]), 8 + bits)

    def state(self) -> Arrays:
        """Return what lasts between rounds."""
        if self._downlink.is_whole:
            return {}
        return {
            "held": self._held,
            "heard": self._heard,
            "backlog": np.frombuffer(b"".join(part.data for part in self._backlog), np.uint8),
            "backlog_bits": np.array([part.bits for part in self._backlog], np.int64),
        }

    def restore(self, state: Arrays) -> None:
        """Undo `state`."""
        if self._downlink.is_whole:
            return
        self._held = saved_array(state, "held", self._held)
        self._heard = saved_array(state, "heard", self._heard)
        parts = zip(_unframed(state["backlog"].tobytes()), state["backlog_bits"].tolist(), strict=True)
        self._backlog = [Payload(framed(part).data, int(bits)) for part, bits in parts]
        self._current = None


class Listener:
    """The end of the agents in one process. They share W, so one agent's message serves them all."""

    def __init__(self, downlink: Downlink, alone: bool) -> None:
        self._downlink, self._alone = downlink, alone
        self._held, self._heard = downlink.start, 0

    def receive(self, round: int, messages: Payloads, agent: int, answered_last: bool) -> Vector:
        """Return W, from the message to an agent that answered the round before, or that did not."""
        if self._downlink.is_whole and isinstance(messages, DenseBatch):
            whole: Vector = messages.rows[0]
            return whole
        if not self._downlink.whole_size:
            return self._held
        if self._downlink.is_whole:
            return Identity().decode(messages[agent].data, self._downlink.whole_size)
        if isinstance(messages, DenseBatch):
            held: Vector = messages.rows[0].copy()
        elif answered_last:
            held = self._moved(round, [messages[agent]])
        else:
            held = self._caught_up(round, messages[agent].data)
        self._held, self._heard = held, round + 1
        return self._held

    def _caught_up(self, round: int, data: bytes) -> Vector:
        if data[:1] == _WHOLE:
            return Identity().decode(data[1:], self._held.size)
        if data[:1] == _MISSED:
            return self._moved(round, _unframed(data[1:]))
        raise ValueError("its data is not the message for an agent that has missed a round")

    def _moved(self, round: int, latest: Sequence[Payload]) -> Vector:
        """Return W after those of the latest broadcasts that these agents have not heard."""
        held, due = self._held, round + 1 - self._heard
        if len(latest) < due:
            raise ValueError(f"it holds {len(latest)} of the {due} broadcasts that are due")
        for number, payload in enumerate(latest[len(latest) - due :], self._heard):
            held = self._downlink.moved(held, payload, number)
        return held

    def state(self) -> Arrays:
        """Return what lasts between rounds."""
        return (
            {} if self._downlink.is_whole else {"held": self._held, "heard": np.array(self._heard, np.int64)}
        )

    def restore(self, state: Arrays) -> None:
        """Take one agent's state, unless another of these agents had heard more."""
        if self._downlink.is_whole:
            return
        held, heard = saved_arrays(state, self.state()).values()
        if self._alone or heard > self._heard:
            self._held, self._heard = held, int(heard)


def framed(payload: Payload) -> Payload:
    """Return a payload behind its length, in whole bytes."""
    header = pack_leb128(len(payload.data))
    return Payload(header + payload.data, 8 * (len(header) + -(-payload.bits // 8)))


def _unframed(data: bytes) -> list[Payload]:
    parts, at = [], 0
    while at < len(data):
        length, start = read_leb128(data, at)
        at = start + length
        parts.append(Payload(data[start:at], 8 * length))
    if at != len(data):
        raise ValueError("its data ends in the middle of a broadcast")
    return parts
