"""`secure=True`: the round's uplink becomes a secure sum, so that the server learns no single update.

Both classes stand around the plain side. Its broadcast goes down with the sum's first step, and its update,
in fixed point, goes up under masks.
"""

from collections.abc import Mapping

import numpy as np

from cfrl.compressors.payload import Payload
from cfrl.errors import blame
from cfrl.federation.learner import Worlds
from cfrl.federation.links import Links
from cfrl.federation.method import AgentSide, ServerSide, check_senders
from cfrl.federation.setup import Setup
from cfrl.federation.uplink import Payloads, Summed
from cfrl.io.archive import Arrays
from cfrl.privacy.collector import Collector
from cfrl.privacy.errors import ProtocolError
from cfrl.privacy.fixed_point import FixedPoint
from cfrl.privacy.member import KeyCheck, Member

_ANSWERS = {"share": Member.share, "confirm": Member.confirm, "reveal": Member.reveal}


def _code(algorithm: Links, setup: Setup) -> FixedPoint:
    remedy = "raise secure_limit, unless the run is diverging"
    return FixedPoint(
        "updates", 64, algorithm.secure_limit, algorithm.active(setup), remedy, digits=62, binary=True
    )


class SecureServer(ServerSide):
    """Hands the plain server the sum of the updates."""

    def __init__(self, plain: ServerSide, algorithm: Links, setup: Setup) -> None:
        self._plain, self._algorithm, self._setup = plain, algorithm, setup
        self._collector, self._code = Collector(setup.agents, algorithm.quorum), _code(algorithm, setup)
        self._messages: Payloads = {}
        self._follow()

    def broadcast(self, round: int, exchange: int) -> Payloads:
        return self._messages if exchange else self._plain.broadcast(round, 0)

    def collect(self, round: int, exchange: int, payloads: Payloads) -> None:
        algorithm, setup, collector = self._algorithm, self._setup, self._collector
        asked = list(self._messages) if exchange else algorithm.participants(setup, round)
        check_senders(round, asked, payloads, algorithm.quorum)
        answers, step = (
            {agent: data for agent, (data, _) in payloads.items()},
            algorithm.secure_steps[exchange],
        )
        if step == "hello":
            self._messages = _as_payloads(collector.open(answers))
        elif step == "share":
            self._messages = _as_payloads(collector.relay(answers))
        elif step == "confirm":
            self._messages = _as_payloads(collector.confirm(answers))
        elif step == "mask":
            size, lost = algorithm.summand_size(setup, round), algorithm.dropped(setup, round)
            messages, self._senders = collector.add(answers, self._code, size, lost), sorted(answers)
            if algorithm.quorum:
                self._messages = _as_payloads(messages)
        if exchange + 1 == algorithm.exchanges:
            total = self._code.decode(
                collector.unmask(answers) if algorithm.quorum else collector.masked_total
            )
            if np.abs(total).max() > 1.001 * self._code.limit * self._code.terms:
                raise ProtocolError(f"the masks of round {round} do not cancel: an agent's message is wrong")
            self._plain.collect(round, 0, Summed(self._senders, total))
            self._follow()

    def _follow(self) -> None:
        self.q, self.finished, self.counted = self._plain.q, self._plain.finished, self._plain.counted

    def forget(self, agent: int) -> None:
        self._plain.forget(agent)

    def state(self) -> Arrays:
        return self._plain.state()

    def restore(self, state: Arrays) -> None:
        self._plain.restore(state)
        self._follow()


class SecureAgents(AgentSide):
    """Masks what the plain agents answer. Their state holds no key."""

    def __init__(self, plain: AgentSide, algorithm: Links, setup: Setup, worlds: Worlds) -> None:
        self._plain, self._algorithm, self._setup = plain, algorithm, setup
        self._members = {agent: Member(agent, setup.agents, algorithm.quorum) for agent in worlds}
        self._code = _code(algorithm, setup)

    def identify(self, agent: int, identity: bytes, check: KeyCheck | None, terms: str) -> None:
        """Let an agent use a lasting secret key of 32 bytes, and show `check` the others' public keys.

        Its term can then be opened only in a sum with agents that have the same `terms`.
        """
        self._members[agent] = Member(
            agent, self._setup.agents, self._algorithm.quorum, identity, check, terms.encode()
        )

    def respond(self, round: int, exchange: int, messages: Payloads) -> Payloads:
        algorithm, setup, step = self._algorithm, self._setup, self._algorithm.secure_steps[exchange]
        if step == "hello":
            self._broadcasts, asked = messages, algorithm.participants(setup, round)
            return _as_payloads({agent: self._members[agent].hello(asked, round) for agent in messages})
        answers = {}
        for agent, (data, _) in messages.items():
            with blame(agent):
                if step == "mask":
                    self._members[agent].prepare(data)
                else:
                    answers[agent] = _ANSWERS[step](self._members[agent], data)
        if step == "mask":
            updates = self._plain.respond(round, 0, {agent: self._broadcasts[agent] for agent in messages})
            for agent, update in updates.items():
                with blame(agent):
                    term = self._code.encode(algorithm.summand(setup, round, agent, update), f"agent {agent}")
                answers[agent] = self._members[agent].mask(term)
        return _as_payloads(answers)

    def discard(self, round: int, agent: int) -> None:
        self._plain.discard(round, agent)

    def measured(self) -> dict[str, float]:
        return self._plain.measured()

    def state(self, agent: int) -> Arrays:
        return self._plain.state(agent)

    def restore(self, agent: int, state: Arrays) -> None:
        self._plain.restore(agent, state)


def _as_payloads(messages: Mapping[int, bytes]) -> Payloads:
    return {agent: Payload(data, 8 * len(data)) for agent, data in messages.items()}
