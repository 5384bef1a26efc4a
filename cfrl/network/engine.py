"""The engine "hub": the one round, with each agent at a site that may be slow, away or wrong."""

import base64
import time
from collections.abc import Callable, Iterator

from cfrl.engines.base import PayloadEngine
from cfrl.engines.plan import Plan
from cfrl.errors import culprit
from cfrl.federation.batches import Payloads, bits_of
from cfrl.federation.robust.suspects import suspects
from cfrl.federation.sides import ExchangeName
from cfrl.io.archive import Arrays
from cfrl.network.exchange import Exchange
from cfrl.network.hub_state import HubState
from cfrl.network.messages import Ask, Kind, pack_json
from cfrl.network.sessions import News, Session, Sessions
from cfrl.results.history import History
from cfrl.transport.connections import log
from cfrl.transport.status import listed, status_text
from cfrl.transport.wait_log import TICK, WaitLog
from cython_ext.distances import Reference

_TABLE_SECONDS = 60  # between two tables of the sites in the log


class _Stuck(Exception):
    """The round cannot end with the sites that began it."""


class HubEngine(PayloadEngine):
    """It saves each round before it sends the next. A round that is cut short is played again."""

    name = "hub"

    def __init__(
        self, plan: Plan, reference: Reference, sessions: Sessions, state: HubState, deadline: float | None
    ) -> None:
        super().__init__(plan, reference)
        self._sessions, self._state, self._deadline = sessions, state, deadline
        self._quorum, self._names = plan.links.quorum, sessions.names
        self.absent: set[int] = set()  # sites that have been waited for once, or were refused
        self._fresh: dict[int, Session] = {}  # those whose new states the server has yet to hear of
        self._used: dict[int, float] = {}
        self._late_bits = self._tries = 0
        self._reported, self._logged = 0.0, time.monotonic()

    def recall(self, history: History) -> None:
        self._history = history
        self._state.begin(self.server, history)
        if history.rounds:
            log.info("going on after round %d", history.rounds)
        self.report()

    def advance(self, history: History, stop: int) -> None:
        while (round := history.rounds) < stop and not self.finished:
            self._used.clear()
            try:
                super().advance(history, round + 1)
            except _Stuck:
                log.warning(
                    "round %d begins again, since it cannot end with the sites that began it", round + 1
                )
                self._tries += 1
                self._state.rewind(self.server)
            else:
                self._close_round(round)

    def play(self, round: int, exchange: ExchangeName) -> tuple[int, int, int]:
        messages = self._broadcast(round, exchange)
        if exchange is ExchangeName.REVEAL:
            self._state.summed = list(self._exchange.messages)  # those who were asked to confirm the sum
            self.save()
        self._open(round, exchange, messages)
        while True:
            answers = self.deliver(round, exchange, messages)
            try:
                self.server.collect(round, exchange, answers)
                break
            except Exception as error:  # a user's compressor may raise anything
                if (site := culprit(error)) not in answers or site is None:
                    raise
                del self._exchange.answers[site]
                self._refuse(site, f"its answer to round {round + 1} is unfit: {error.__cause__ or error}")
        if not self.server.forgets:
            data, bits = next(iter(messages.values()))
            self._state.past.append([base64.b64encode(data).decode(), bits])
        late, self._late_bits = self._late_bits, 0
        if self._deadline is not None:
            self.absent |= self._exchange.awaited - self._sessions.ready.keys()
        return bits_of(answers) + late, sum(self._exchange.bits_down.values()), len(answers)

    def deliver(self, round: int, exchange: ExchangeName, messages: Payloads) -> Payloads:
        current, reminder = self._exchange, WaitLog(self._sessions.acceptor, self._deadline)
        while (seconds := current.seconds_left()) > 0:
            if news := self._sessions.receive(min(seconds, TICK)):
                self._hear(news)
            else:
                self._pass_over_revoked()
                self._report_if_due()
            if current.number and current.is_stuck(self._others, self._tries):
                raise _Stuck
            reminder.tick(f"round {round + 1}", (self._names[site] for site in current.missing()))
        return {site: current.answers[site].payload for site in sorted(current.answers)}

    def save(self) -> None:
        """Write the hub's state. The server's is that between two rounds."""
        self._state.save(self.server, self._history)

    def report(self, finished: bool = False) -> None:
        """Bring the status up to date."""
        rounds, suspected = self._history.rounds, suspects(self.server.state())
        sites = {
            name: {"missed": missed, "suspect": site in suspected, "note": _note(suspected.get(site))}
            for site, (name, missed) in enumerate(zip(self._names, self._state.missed.tolist(), strict=True))
        }
        last = rounds if finished else self.plan.rounds
        self._sessions.acceptor.report({"round": rounds, "rounds": last, "finished": finished}, sites)
        self._reported = time.monotonic()

    def log_status(self) -> None:
        """Write the table of the sites into the log."""
        status, invited = self._sessions.acceptor.status.now(), self._sessions.acceptor.invited()
        sites = {name: facts | {"revoked": not invited[name]} for name, facts in status["sites"].items()}
        log.info("%s", status_text(status | {"sites": sites}))
        self._logged = time.monotonic()

    def _report_if_due(self) -> None:
        if (now := time.monotonic()) >= self._reported + TICK:
            self.report()
            if now >= self._logged + _TABLE_SECONDS:
                self.log_status()

    def _broadcast(self, round: int, exchange: ExchangeName) -> Payloads:
        """A round whose secure sum may have been unmasked is played again only with the same sites."""
        messages, summed = self.server.broadcast(round, exchange), self._state.summed
        return {site: messages[site] for site in summed if site in messages} if summed else messages

    def _open(self, round: int, exchange: ExchangeName, messages: Payloads) -> None:
        everybody = self._state.summed and exchange not in (ExchangeName.CONFIRM, ExchangeName.REVEAL)
        fewest = len(messages) if everybody else self._quorum or len(messages)
        self._exchange = Exchange(
            round, self.plan.exchanges.index(exchange), messages, fewest, self._deadline, self._used
        )
        if self._deadline is not None:
            self._exchange.awaited -= self.absent
        self._pass_over_revoked()
        for site in list(self._sessions.ready):
            self._offer(site)

    def _pass_over_revoked(self) -> None:
        invited = self._sessions.acceptor.invited()
        if self._quorum:
            self._exchange.awaited -= {
                site for site in self._exchange.awaited if not invited[self._names[site]]
            }

    def _others(self) -> set[int]:
        """Return the sites that are free, and could take part if the round began again."""
        current = self._exchange
        asked = set(self._state.summed or self.plan.participants(current.round))
        free = {site for site, session in self._sessions.ready.items() if session.question is None}
        return (free & asked) - current.answers.keys()

    def _hear(self, news: News) -> None:
        site = news.session.site
        if news.kind == "ready":
            self.absent.discard(site)
            if news.session.afresh or news.session.token != self._state.tokens[site]:
                self._fresh[site] = news.session
        elif news.question is self._exchange:
            self._exchange.take(site, news.answer)
        elif news.answer and news.answer.round < self._exchange.round:
            log.info("the answer of %s to round %d came too late", self._names[site], news.answer.round + 1)
            self._late_bits += news.answer.payload.bits
        self._offer(site)

    def _offer(self, site: int) -> None:
        """Ask a site that is ready, if its answer is wanted and it has no other question."""
        current = self._exchange
        if site in self._fresh:
            if current.number:  # the server can forget a site only before a round's first answers are in
                if current.wants(site):
                    current.take(site, None)
                return
            self._begin_afresh(site)
        if (session := self._sessions.ready.get(site)) and current.wants(site):
            current.reach(site)
            if session.question is None:
                message, counted = current.messages[site], int(self._state.counted[site])
                self._sessions.ask(session, Ask(current.round, current.number, counted, message), current)
                current.bits_down[site] = message.bits

    def _begin_afresh(self, site: int) -> None:
        session, state, current = self._fresh.pop(site), self._state, self._exchange
        if self._sessions.ready.get(site) is not session:
            return
        counted = int(state.counted[site])
        if counted and self.server.forgets:
            try:
                self.server.forget(site)
            except ValueError as error:
                return self._refuse(site, f"{session.afresh}, and {error}")
            state.counted[site] = 0
            current.messages = self._broadcast(current.round, self.plan.exchanges[0])
        elif counted:
            session.connection.send(pack_json(Kind.PAST, {"broadcasts": state.past[:counted]}))
        state.tokens[site] = session.token
        current.answers.pop(site, None)
        if counted:
            self.save()
        if session.afresh:
            log.warning("%s rejoins afresh: %s", self._names[site], session.afresh)

    def _refuse(self, site: int, reason: str) -> None:
        self._sessions.refuse(site, reason)
        self.absent.add(site)
        if self._deadline is None and site in self._exchange.messages:
            self._exchange.awaited.add(site)
        else:
            self._exchange.awaited.discard(site)

    def _close_round(self, round: int) -> None:
        asked, state = self.plan.participants(round), self._state
        counted = self.server.counted if self._quorum else asked
        state.counted[list(counted)] = round + 1
        if missed := sorted({*asked} - {*counted}):
            state.missed[missed] += 1
            if waited := [self._names[site] for site in missed if site in self._exchange.awaited]:
                log.warning("round %d has closed without %s", round + 1, listed(waited))
        state.summed, self._tries = [], 0
        self.save()
        self._sessions.acceptor.report({"round": round + 1, "waiting_for": []})
        self._report_if_due()

    def agent_states(self) -> Iterator[tuple[int, Arrays]]:
        raise ValueError("each site keeps its own state")

    def restore(self, server: Arrays, agent_state: Callable[[int], Arrays]) -> None:
        raise ValueError("a hub goes on from its own folder")


def _note(share: float | None) -> str | None:
    return None if share is None else f"suspect: {share:.0%} of its entries were trimmed"
