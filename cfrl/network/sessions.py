"""The hub's talk with each site: it welcomes the site, and then holds it to one answer for each question."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from cfrl.arguments import check_integer
from cfrl.network.hub_state import HubState, SiteProgress
from cfrl.network.messages import Answer, Ask, Kind, kind_of, pack_json, unpack_json
from cfrl.transport.acceptor import Acceptor
from cfrl.transport.connections import Connection

_MOST = 2**53
_MOST_BITS_A_BYTE, _SPARE_BITS = 32, 2**16  # a compressor of the user's may count more than it sends


@dataclass
class Session:
    """One connection. `question` is what the engine has asked on it, until the answer comes."""

    site: int
    connection: Connection
    expected: tuple[Kind, ...] = (Kind.HELLO,)
    afresh: str | None = None  # why it has been told to begin so
    token: int = 0
    question: object = None
    round: int = 0


class News(NamedTuple):
    """A site is "ready" for questions, "replies" to one, or is "done". Without an `answer` it cannot."""

    kind: Literal["ready", "replies", "done"]
    session: Session
    question: object = None
    answer: Answer | None = None


class Sessions:
    """`ready` has the sites that have accepted the run. A message out of turn ends its sender's session."""

    def __init__(self, acceptor: Acceptor, names: list[str], state: HubState, run: Mapping[str, Any]) -> None:
        self.acceptor, self.names, self._state, self._run = acceptor, names, state, run
        self._numbers = {name: site for site, name in enumerate(names)}
        self._open: dict[int, Session] = {}
        self.ready: dict[int, Session] = {}

    def ask(self, session: Session, ask: Ask, question: object) -> None:
        """Send a broadcast to a site that has none to answer."""
        session.question, session.round, session.expected = question, ask.round, (Kind.ANSWER, Kind.LOST)
        session.connection.send(ask.pack())

    def hand_over(self, session: Session, result: bytes) -> None:
        """Send the result, even to a site that is still at work."""
        session.expected += (Kind.DONE,)
        session.connection.send(bytes([Kind.RESULT]) + result)

    def refuse(self, site: int, reason: str) -> None:
        """End a site's session, if it has one."""
        self.ready.pop(site, None)
        if session := self._open.pop(site, None):
            session.connection.refuse(reason)

    def receive(self, timeout: float) -> News | None:
        """Handle one event, and return what the engine must know of it."""
        if (event := self.acceptor.receive(timeout)) is None:
            return None
        site = self._numbers[event.connection.site]
        if event.kind == "opened":
            self._open[site] = Session(site, event.connection)
        elif event.kind == "closed" or event.connection.refused is not None:
            self._open.pop(site, None)
            self.ready.pop(site, None)
        else:
            try:
                return self._read(self._open[site], event.data)
            except ValueError as error:
                self.refuse(site, str(error))
        return None

    def _read(self, session: Session, data: bytes) -> News | None:
        kind, question = kind_of(data, *session.expected), session.question
        if kind is Kind.HELLO:
            self._welcome(session, data)
            return None
        if kind is Kind.READY:
            with unpack_json(data) as content:
                session.token = check_integer("its token", content["token"], 1, _MOST)
            self.ready[session.site], session.expected = session, ()
            return News("ready", session)
        if kind is Kind.DONE:
            session.expected = ()
            return News("done", session)
        answer = Answer.unpack(data) if kind is Kind.ANSWER else None
        if answer and answer.round != session.round:
            raise ValueError(f"it was asked for round {session.round + 1}, and answered {answer.round + 1}")
        if answer and answer.payload.bits > _MOST_BITS_A_BYTE * len(answer.payload.data) + _SPARE_BITS:
            raise ValueError(f"it claims {answer.payload.bits:,} bits for {len(answer.payload.data):,} bytes")
        session.question, session.expected = None, (Kind.DONE,) * (Kind.DONE in session.expected)
        return News("replies", session, question, answer)

    def _welcome(self, session: Session, data: bytes) -> None:
        with unpack_json(data) as content:
            progress = SiteProgress(
                *(check_integer(f"its {name}", content[name], 0, _MOST) for name in SiteProgress._fields)
            )
            known = content["run"] == self._run["digest"]
        session.afresh, session.expected = self._state.why_afresh(session.site, progress), (Kind.READY,)
        welcome = {"index": session.site, "start": self._state.start, "afresh": session.afresh}
        session.connection.send(pack_json(Kind.WELCOME, welcome | {"run": None if known else self._run}))
