"""`secure=True`: the round's uplink becomes a secure sum, so that the server learns no single answer.

Both classes stand around the plain side. Its broadcast goes down with the sum's first step, and its update
and statistics go up under masks. `summands.py` turns updates into integers, and `cfrl.privacy` hides them.
"""

import math
import struct
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from cfrl.arrays import Numbers
from cfrl.compressors.payload import Payload
from cfrl.errors import blame
from cfrl.federation.batches import Payloads
from cfrl.federation.query import Request, as_total
from cfrl.federation.robust.estimates import SummedEstimates
from cfrl.federation.round import Answers, RoundAgents, RoundServer
from cfrl.federation.setup import Setup
from cfrl.federation.sides import AgentSide, ExchangeName, ServerSide, check_senders
from cfrl.federation.summands import Code, Summands, as_scale
from cfrl.federation.updates import SummedUpdates
from cfrl.io import upgrade
from cfrl.io.archive import Arrays
from cfrl.io.leb128 import pack_leb128, read_leb128
from cfrl.io.state import saved_array, saved_arrays
from cfrl.privacy.collector import Collector
from cfrl.privacy.errors import ProtocolError
from cfrl.privacy.member import HandedOver, KeyCheck, Member
from cfrl.privacy.messages import digest
from cfrl.privacy.ring import Digits, Layout, Ring

_SCALE = struct.Struct("<f")
_MOST_EPOCHS = 2**63


def secure_exchanges(setup: Setup) -> tuple[ExchangeName, ...]:
    """Return the exchanges of a round."""
    if setup.links.quorum is None:
        return ExchangeName.HELLO, ExchangeName.MASK
    return (
        ExchangeName.HELLO,
        ExchangeName.SHARE,
        ExchangeName.MASK,
        ExchangeName.CONFIRM,
        ExchangeName.REVEAL,
    )


class Note(NamedTuple):
    """What the server announces to the members of a sum: the updates' scale, and the estimates' epoch."""

    scale: float
    epoch: int

    def pack(self) -> bytes:
        """Return a float32, and a number in LEB128."""
        return _SCALE.pack(self.scale) + pack_leb128(self.epoch)

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        """Undo `pack`, with checks."""
        epoch, _ = read_leb128(data, _SCALE.size)
        (scale,) = _SCALE.unpack_from(data)
        if not 0 <= scale < math.inf or scale != as_scale(scale):
            raise ProtocolError(f"the scale of a secure sum cannot be {scale}")
        if epoch >= _MOST_EPOCHS:
            raise ProtocolError(f"the epoch of a secure sum cannot be {epoch}")
        return cls(scale, epoch)


class _Promise(NamedTuple):
    """The last round that an agent has answered on a scale, and under which note.

    A server that played a round again and again, each time on another step, would get a different sum of the
    same updates each time, and from those the values that were added. Without a scale a sum is exact.
    """

    round: int = -1
    note: Note = Note(0.0, 0)

    def renewed(self, round: int, note: Note) -> "_Promise":
        """Return the promise after an answer, or refuse that."""
        if note.scale == 0:
            return self
        if round == self.round and note != self.note:
            raise ProtocolError("it has answered this round on another scale")
        return _Promise(round, note)

    def state(self) -> Arrays:
        """Return it as arrays."""
        numbers = np.array([self.round, self.note.epoch], np.int64)
        return {"scaled_in": numbers, "mask_scale": np.array(self.note.scale, np.float32)}

    def restored(self, state: Arrays) -> "_Promise":
        """Return the later of this one and the state's: an agent goes back to play a round again."""
        numbers, scale = saved_arrays(state, self.state()).values()
        round, epoch = numbers.tolist()
        return _Promise(round, Note(float(scale), epoch)) if round > self.round else self


def _rings(setup: Setup, code: Code, request: Request, scale: float) -> tuple[list[Ring], list[Ring]]:
    """Return the rings of an answer's update, and those of its statistics."""
    query = request.query
    statistics = [
        Ring(math.prod(query.statistics[name].shape), request.grid_of(name), setup.links.asked)
        for name in query.statistics.names or ()
    ]
    return code.rings(query, scale) if query.update else [], statistics


class SecureServer(ServerSide):
    """Hands the plain server the sums. `estimates` is among its aggregators if the updates are estimates."""

    def __init__(
        self, plain: RoundServer, setup: Setup, code: Code, estimates: SummedEstimates | None
    ) -> None:
        self._plain, self._setup, self._code, self._estimates = plain, setup, code, estimates
        self._collector = Collector(setup.agents)
        self._messages: Payloads = {}
        self._note, self._samples_each = Note(0.0, 0), 0.0
        self._follow()

    def participants(self, round: int) -> Sequence[int]:
        return self._plain.participants(round)

    def contributors(self) -> list[int]:
        return self._plain.contributors()

    def fewest_answers(self) -> int | None:
        return self._plain.fewest_answers()

    def broadcast(self, round: int, exchange: ExchangeName) -> Payloads:
        return self._plain.broadcast(round, exchange) if exchange is ExchangeName.HELLO else self._messages

    def collect(self, round: int, exchange: ExchangeName, payloads: Payloads) -> None:
        collector, quorum = self._collector, self.fewest_answers()
        asked = self.participants(round) if exchange is ExchangeName.HELLO else list(self._messages)
        check_senders(round, asked, payloads, quorum)
        answers = {agent: payload.data for agent, payload in payloads.items()}
        if exchange is ExchangeName.HELLO:
            self._messages = _as_payloads(collector.open(answers, quorum, self._note.pack()))
        elif exchange is ExchangeName.SHARE:
            self._messages = _as_payloads(collector.deposit(answers))
        elif exchange is ExchangeName.MASK:
            self._add(round, answers)
        elif exchange is ExchangeName.CONFIRM:
            self._messages = _as_payloads(collector.confirm(answers))
        else:
            self._close_round(round, collector.unmask(answers))

    def _add(self, round: int, terms: Mapping[int, bytes]) -> None:
        request = self._plain.request(round)
        of_update, of_statistics = _rings(self._setup, self._code, request, self._note.scale)
        self._update_rings, self._layout = of_update, Layout([*of_update, *of_statistics])
        messages = self._collector.add(terms, self._layout, self._plain.members.dropped(round))
        self._senders = sorted(terms)
        if self.fewest_answers() is None:
            self._close_round(round, self._collector.masked_total)
        else:
            self._messages = _as_payloads(messages)

    def _close_round(self, round: int, total: Digits) -> None:
        query, rings, scale = self._plain.request(round).query, self._update_rings, self._note.scale
        arrived, sums = self._plain.arrivals(round, self._senders), self._layout.decode(total)
        of_update, of_statistics = sums[: len(rings)], sums[len(rings) :]
        updates = SummedUpdates(arrived, self._code.total(of_update) if query.update else np.zeros(0))
        statistics = as_total(query, np.concatenate([np.zeros(0), *of_statistics]))
        self._plain.close_round(round, self._senders, updates, statistics)

        if query.update and arrived:
            scale = as_scale(self._code.next_scale(of_update, len(arrived), scale))
        self._note = self._note._replace(scale=scale)
        # An agent whose answer is lost has drawn samples too. It counts with the mean in the latest sum.
        if query.counts_samples and arrived:
            self._samples_each = float(statistics["samples"][0]) / len(arrived)
        self.samples = self._samples_each * len(self._senders) if query.counts_samples else None
        self._follow()

    def _follow(self) -> None:
        plain = self._plain
        self.params, self.finished, self.counted = plain.params, plain.finished, plain.counted
        if self._estimates is not None and self._estimates.epoch != self._note.epoch:
            self._note = Note(0.0, self._estimates.epoch)  # whole estimates are far larger than their changes

    def forget(self, agent: int) -> None:
        self._plain.forget(agent)
        self._follow()

    def leave(self, agent: int) -> None:
        self._plain.leave(agent)
        self._follow()

    def abandon(self, round: int) -> None:
        self._plain.abandon(round)
        self.samples = self._plain.samples
        self._follow()

    def state(self) -> Arrays:
        own = {
            "mask_scale": np.array(self._note.scale, np.float32),
            "samples_each": np.array(self._samples_each),
        }
        return self._plain.state() | own

    def restore(self, state: Arrays) -> None:
        state = upgrade.masked_server(state)
        scale = float(saved_array(state, "mask_scale", np.zeros((), np.float32)))
        self._samples_each = float(saved_array(state, "samples_each", np.zeros(())))
        self._plain.restore(state)
        self._note = Note(as_scale(scale), 0 if self._estimates is None else self._estimates.epoch)
        self._follow()


class SecureAgents(AgentSide):
    """Masks what the plain agents answer. Their state holds no key."""

    def __init__(self, plain: RoundAgents, setup: Setup, agents: Collection[int], summands: Summands) -> None:
        self._plain, self._setup, self._summands = plain, setup, summands
        keys: HandedOver = {}
        self._members = {agent: Member(agent, setup.agents, handed_over=keys) for agent in agents}
        self._promises = dict.fromkeys(agents, _Promise())

    def identify(self, agent: int, identity: bytes, check: KeyCheck | None, terms: str) -> None:
        """Let an agent use a lasting secret key of 32 bytes, and show `check` the others' public keys.

        Its term can then be opened only in a sum with agents that have the same `terms`.
        """
        self._members[agent] = Member(agent, self._setup.agents, identity, check, terms.encode())

    def respond(self, round: int, exchange: ExchangeName, messages: Payloads) -> Payloads:
        if exchange is ExchangeName.HELLO:
            return _as_payloads(self._hello(round, messages))
        if exchange is ExchangeName.MASK:
            return _as_payloads(self._mask(round, messages))
        step = {
            ExchangeName.SHARE: Member.share,
            ExchangeName.CONFIRM: Member.confirm,
            ExchangeName.REVEAL: Member.reveal,
        }[exchange]
        answers = {}
        for agent, message in messages.items():
            with blame(agent):
                answers[agent] = step(self._members[agent], message.data)
        return _as_payloads(answers)

    def _hello(self, round: int, broadcasts: Payloads) -> dict[int, bytes]:
        self._plain.receive(round, broadcasts)
        subject = digest(self._plain.question(next(iter(broadcasts))))  # the same for a process's agents
        members = self._plain.members
        asked = members.participants(round)
        return {
            agent: self._members[agent].hello(asked, members.quorum, round, subject) for agent in broadcasts
        }

    def _mask(self, round: int, messages: Payloads) -> dict[int, bytes]:
        for agent, message in messages.items():
            with blame(agent):
                self._members[agent].prepare(message.data)
                note = Note.unpack(self._members[agent].note)  # the same for all the agents of a process
                self._promises[agent] = self._promises[agent].renewed(round, note)
        answers = self._plain.answer(round, list(messages))
        of_update, of_statistics = _rings(self._setup, self._summands.code, answers.request, note.scale)
        layout, terms = Layout([*of_update, *of_statistics]), {}
        names = answers.request.query.statistics.names or ()
        for place, agent in enumerate(messages):
            with blame(agent, f"the answer of agent {agent} does not fit the secure sum"):
                vectors = self._update_of(round, agent, answers, of_update, note.epoch)
                vectors += [answers.records[name][place] for name in names]
                terms[agent] = layout.pack(self._members[agent].mask(layout.encode(vectors)))
        for agent in self._plain.members.dropped(round).intersection(messages):
            self._summands.take_back(round, agent)
        return terms

    def _update_of(
        self, round: int, agent: int, answers: Answers, rings: list[Ring], epoch: int
    ) -> list[Numbers]:
        if not answers.request.query.update:
            return []
        update = np.frombuffer(answers.updates[agent].data, "<f4")
        return self._summands.send(round, agent, update, rings, self._plain.params, epoch)

    def discard(self, round: int, agent: int) -> None:
        self._plain.discard(round, agent)
        self._summands.take_back(round, agent)

    def leave(self, agent: int) -> None:
        self._plain.leave(agent)

    def state(self, agent: int) -> Arrays:
        return self._plain.state(agent) | self._summands.state(agent) | self._promises[agent].state()

    def restore(self, agent: int, state: Arrays) -> None:
        state = upgrade.masked_agent(state, self._summands.state(agent))
        self._plain.restore(agent, state)
        self._summands.restore(agent, state)
        self._promises[agent] = self._promises[agent].restored(state)


def _as_payloads(messages: Mapping[int, bytes]) -> Payloads:
    return {agent: Payload(data, 8 * len(data)) for agent, data in messages.items()}
