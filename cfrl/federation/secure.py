"""`secure=True`: the round's uplink becomes a secure sum, so that the server learns no single update.

Both classes stand around the plain side. Its broadcast goes down with the sum's first step, and its update,
in fixed point, goes up under masks.
"""

from collections.abc import Mapping

import numpy as np

from cfrl.compressors.link import Link
from cfrl.compressors.payload import Payload
from cfrl.errors import blame
from cfrl.federation.batches import Payloads
from cfrl.federation.learner import Worlds
from cfrl.federation.query import as_numbers, as_total
from cfrl.federation.round import RoundAgents, RoundServer
from cfrl.federation.setup import Setup
from cfrl.federation.sides import AgentSide, ExchangeName, ServerSide, check_senders
from cfrl.federation.updates import SummedUpdates
from cfrl.io.archive import Arrays
from cfrl.privacy.collector import Collector
from cfrl.privacy.errors import ProtocolError
from cfrl.privacy.fixed_point import FixedPoint
from cfrl.privacy.member import KeyCheck, Member

_ANSWERS = {
    ExchangeName.SHARE: Member.share,
    ExchangeName.CONFIRM: Member.confirm,
    ExchangeName.REVEAL: Member.reveal,
}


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


def _code(setup: Setup) -> FixedPoint:
    remedy = "raise secure_limit, unless the run is diverging"
    return FixedPoint(
        "updates", 64, setup.links.secure_limit, setup.links.asked, remedy, digits=62, binary=True
    )


class SecureServer(ServerSide):
    """Hands the plain server the sum of the updates."""

    def __init__(self, plain: RoundServer, setup: Setup) -> None:
        self._plain, self._setup = plain, setup
        self._collector, self._code = Collector(setup.agents, setup.links.quorum), _code(setup)
        self._messages: Payloads = {}
        self._follow()

    def broadcast(self, round: int, exchange: ExchangeName) -> Payloads:
        return self._plain.broadcast(round, exchange) if exchange is ExchangeName.HELLO else self._messages

    def collect(self, round: int, exchange: ExchangeName, payloads: Payloads) -> None:
        setup, collector = self._setup, self._collector
        asked = setup.participants(round) if exchange is ExchangeName.HELLO else list(self._messages)
        check_senders(round, asked, payloads, setup.links.quorum)
        answers = {agent: data for agent, (data, _) in payloads.items()}
        query = self._plain.query(round)
        entries = self._plain.uplink.size if query.update else 0
        if exchange is ExchangeName.HELLO:
            self._messages = _as_payloads(collector.open(answers))
        elif exchange is ExchangeName.SHARE:
            self._messages = _as_payloads(collector.relay(answers))
        elif exchange is ExchangeName.CONFIRM:
            self._messages = _as_payloads(collector.confirm(answers))
        elif exchange is ExchangeName.MASK:
            size, lost = entries + query.numbers, setup.dropped(round)
            messages, self._senders = collector.add(answers, self._code, size, lost), sorted(answers)
            if setup.links.quorum:
                self._messages = _as_payloads(messages)
        if exchange is secure_exchanges(setup)[-1]:
            total = self._code.decode(
                collector.unmask(answers) if setup.links.quorum else collector.masked_total
            )
            if np.abs(total).max() > 1.001 * self._code.limit * self._code.terms:
                raise ProtocolError(f"the masks of round {round} do not cancel: an agent's message is wrong")
            updates = SummedUpdates(self._plain.arrivals(round, self._senders), total[:entries])
            sums = as_total(query, total[entries:])
            self._plain.close_round(round, self._senders, updates, sums)
            self.samples = float(sums["samples"][0].round()) if query.counts_samples else None
            self._follow()

    def _follow(self) -> None:
        self.params, self.finished, self.counted = (
            self._plain.params,
            self._plain.finished,
            self._plain.counted,
        )

    def forget(self, agent: int) -> None:
        self._plain.forget(agent)

    def state(self) -> Arrays:
        return self._plain.state()

    def restore(self, state: Arrays) -> None:
        self._plain.restore(state)
        self._follow()


class SecureAgents(AgentSide):
    """Masks what the plain agents answer. Their state holds no key."""

    def __init__(self, plain: RoundAgents, setup: Setup, worlds: Worlds, uplink: Link) -> None:
        self._plain, self._setup, self._uplink = plain, setup, uplink
        self._members = {agent: Member(agent, setup.agents, setup.links.quorum) for agent in worlds}
        self._code = _code(setup)

    def identify(self, agent: int, identity: bytes, check: KeyCheck | None, terms: str) -> None:
        """Let an agent use a lasting secret key of 32 bytes, and show `check` the others' public keys.

        Its term can then be opened only in a sum with agents that have the same `terms`.
        """
        self._members[agent] = Member(
            agent, self._setup.agents, self._setup.links.quorum, identity, check, terms.encode()
        )

    def respond(self, round: int, exchange: ExchangeName, messages: Payloads) -> Payloads:
        if exchange is ExchangeName.HELLO:
            self._broadcasts, asked = messages, self._setup.participants(round)
            return _as_payloads({agent: self._members[agent].hello(asked, round) for agent in messages})
        answers = {}
        for agent, (data, _) in messages.items():
            with blame(agent):
                if exchange is ExchangeName.MASK:
                    self._members[agent].prepare(data)
                else:
                    answers[agent] = _ANSWERS[exchange](self._members[agent], data)
        if exchange is ExchangeName.MASK:
            query, records, updates = self._plain.answer(
                round, {agent: self._broadcasts[agent] for agent in messages}
            )
            for agent, summand in zip(updates, as_numbers(records), strict=True):
                with blame(agent):
                    if query.update:
                        summand = np.concatenate([self._uplink.decode(updates[agent], agent, round), summand])
                    term = self._code.encode(summand, f"agent {agent}")
                answers[agent] = self._members[agent].mask(term)
        return _as_payloads(answers)

    def discard(self, round: int, agent: int) -> None:
        self._plain.discard(round, agent)

    def state(self, agent: int) -> Arrays:
        return self._plain.state(agent)

    def restore(self, agent: int, state: Arrays) -> None:
        self._plain.restore(agent, state)


def _as_payloads(messages: Mapping[int, bytes]) -> Payloads:
    return {agent: Payload(data, 8 * len(data)) for agent, data in messages.items()}
