"""The hub's talk with each site: it welcomes the site, and then holds it to one answer for each question."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from cfrl.arguments import check_flag, check_integer
from cfrl.network.announcement import Announcement
from cfrl.network.hub_state import HubState, SiteProgress
from cfrl.network.messages import Answer, Ask, Kind
from cfrl.transport.connections import Connection
from cfrl.transport.messages import kind_of, pack_json, unpack_json
from cfrl.transport.router import Router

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
    first_round: int = 0  # that the site will answer
    accepts_change: bool = False  # of the set of sites in a total
    departures: int = 0  # of which it has been told
    question: object = None
    round: int = 0


class News(NamedTuple):
    """A site is "ready" for questions, or "replies" to one. Without an `answer` it cannot."""

    kind: Literal["ready", "replies"]
    session: Session
    question: object = None
    answer: Answer | None = None


class Sessions:
    """`ready` has the sites that have accepted the run. A message out of turn ends its sender's session.

    A site that is not in the rounds gets no session. It stays connected, and waits for the result.
    """

    def __init__(
        self, router: Router, announcement: Announcement, state: HubState, run: Mapping[str, Any]
    ) -> None:
        self.router, self.acceptor, self.names = router, router.acceptor, announcement.sites
        self.announcement, self._state, self._run = announcement, state, run
        self._numbers = {
            name: site for site, name in enumerate(self.names) if name not in announcement.absent
        }
        self._open: dict[int, Session] = {}
        self.ready: dict[int, Session] = {}

    def ask(self, session: Session, ask: Ask, question: object) -> None:
        """Send a broadcast to a site that has none to answer, after any news of who has left."""
        if session.departures != len(self._state.left):
            session.departures = len(self._state.left)
            session.connection.send(pack_json(Kind.LEFT, {"sites": sorted(self._state.left)}))
        session.question, session.round, session.expected = question, ask.round, (Kind.ANSWER, Kind.LOST)
        session.connection.send(ask.pack())

    def refuse(self, site: int, reason: str) -> None:
        """End a site's session, if it has one."""
        self._close(site)
        self.router.refuse(self.names[site], reason)

    def receive(self, timeout: float) -> News | None:
        """Handle one event, and return what the engine must know of it."""
        if (event := self.router.receive(timeout)) is None:
            return None
        name = event.connection.site
        site = self._numbers.get(name)
        if site is None or site in self._state.left:
            if event.kind == "opened":
                self.router.send(name, self.announcement.without(name).pack())
        elif event.kind == "opened":
            self._close(site)
            self._open[site] = Session(site, event.connection)
            event.connection.send(self.announcement.pack())
        elif event.kind == "closed":
            self._close(site)
        else:
            try:
                return self._read(self._open[site], event.data)
            except ValueError as error:
                self.refuse(site, str(error))
        return None

    def _close(self, site: int) -> None:
        self._open.pop(site, None)
        self.ready.pop(site, None)

    def _read(self, session: Session, data: bytes) -> News | None:
        kind, question = kind_of(data, *session.expected), session.question
        if kind is Kind.HELLO:
            self._welcome(session, data)
            return None
        if kind is Kind.READY:
            with unpack_json(data) as content:
                session.token = check_integer("its token", content["token"], 1, _MOST)
                session.first_round = check_integer("its first round", content["first_round"], 0, _MOST)
                session.accepts_change = check_flag("accepts_change", content["accepts_change"])
            self.ready[session.site], session.expected = session, ()
            return News("ready", session)
        answer = Answer.unpack(data) if kind is Kind.ANSWER else None
        if answer and answer.round != session.round:
            raise ValueError(f"it was asked for round {session.round + 1}, and answered {answer.round + 1}")
        if answer and answer.payload.bits > _MOST_BITS_A_BYTE * len(answer.payload.data) + _SPARE_BITS:
            raise ValueError(f"it claims {answer.payload.bits:,} bits for {len(answer.payload.data):,} bytes")
        session.question, session.expected = None, ()
        return News("replies", session, question, answer)

    def _welcome(self, session: Session, data: bytes) -> None:
        with unpack_json(data) as content:
            progress = SiteProgress(
                *(check_integer(f"its {name}", content[name], 0, _MOST) for name in SiteProgress._fields)
            )
            known = content["run"] == self._run["digest"]
        session.afresh, session.expected = self._state.why_afresh(session.site, progress), (Kind.READY,)
        welcome = {"start": self._state.start, "afresh": session.afresh, "run": None if known else self._run}
        session.connection.send(pack_json(Kind.WELCOME, welcome))
