"""The engine "hub": the one round, with each agent at a site that may be slow, away or wrong."""

import base64
import time
from collections.abc import Callable, Iterator

from cfrl.engines.base import PayloadEngine
from cfrl.engines.plan import Plan
from cfrl.errors import culprit
from cfrl.federation.batches import Payloads, bits_of
from cfrl.federation.robust.estimates import TooFewEstimatesError
from cfrl.federation.robust.suspects import suspects
from cfrl.federation.sides import ExchangeName
from cfrl.io.archive import Arrays
from cfrl.network.departures import Departures
from cfrl.network.exchange import Exchange
from cfrl.network.hub_state import HubState
from cfrl.network.messages import Ask, Kind
from cfrl.network.sessions import News, Session, Sessions
from cfrl.privacy.errors import ProtocolError
from cfrl.results.history import History
from cfrl.transport.connections import log
from cfrl.transport.messages import pack_json
from cfrl.transport.wait_log import TICK, WaitLog
from cfrl.words import listed
from cython_ext.distances import Reference

_TABLE_SECONDS = 60  # between two tables of the sites in the log


class _PlayAgain(Exception):
    """The round cannot end with the sites that began it."""


class _Abandon(Exception):
    """The round cannot end at all. To play it with other sites would show the hub two sums of one round."""


class SavedEngine(PayloadEngine):
    """A hub as it was after its last saved round. It plays no more."""

    name = "hub"

    def __init__(self, plan: Plan, reference: Reference, state: HubState) -> None:
        super().__init__(plan, reference)
        self._state = state

    @property
    def finished(self) -> bool:
        return True

    def recall(self, history: History) -> None:
        self._state.load(self.server, history)

    def deliver(self, round: int, exchange: ExchangeName, messages: Payloads) -> Payloads:
        raise ValueError("the run has been stopped")

    def agent_states(self) -> Iterator[tuple[int, Arrays]]:
        raise ValueError("each site keeps its own state")

    def restore(self, server: Arrays, agent_state: Callable[[int], Arrays]) -> None:
        raise ValueError("a hub goes on from its own folder")


class HubEngine(SavedEngine):
    """It saves each round before it sends the next. A round that is cut short is played again."""

    def __init__(
        self, plan: Plan, reference: Reference, state: HubState, sessions: Sessions, departures: Departures
    ) -> None:
        super().__init__(plan, reference, state)
        self._sessions, self._departures, self._names = sessions, departures, sessions.names
        self._deadline = departures.deadline if plan.links.quorum else None
        self.absent: set[int] = set()  # sites that have been waited for once, or were refused
        self._fresh: dict[int, Session] = {}  # those whose new states the server has yet to hear of
        self._needed: set[int] = set()  # a robust rule cannot go on until one of these has answered
        self._used: dict[int, float] = {}
        self._awaited_in_vain: set[int] = set()  # in this round
        self._late_bits = self._tries = self._first_round = 0
        self._bits_up = self._bits_down = 0  # of this round's finished exchanges
        self._reported, self._logged = 0.0, time.monotonic()

    @property
    def finished(self) -> bool:
        return self.server.finished

    def recall(self, history: History) -> None:
        self._history = history
        self._state.begin(self.server, history)
        if history.rounds:
            log.info("going on after round %d", history.rounds)
        self.report()

    def advance(self, history: History, stop: int) -> None:
        while (round := history.rounds) < stop and not self.finished:
            self._used.clear()
            self._awaited_in_vain.clear()
            self._bits_up = self._bits_down = 0
            try:
                super().advance(history, round + 1)
            except _PlayAgain as why:
                log.warning("round %d begins again, since %s", round + 1, why)
                self._tries += 1
                self._state.rewind(self.server)
            except _Abandon as why:
                log.warning("round %d is left out, since %s", round + 1, why)
                self._abandon(round)
            else:
                self._count_answers(round)
                self._close_round(round)

    def play(self, round: int, exchange: ExchangeName) -> tuple[int, int, int]:
        messages = self._broadcast(round, exchange)
        if exchange is ExchangeName.REVEAL:
            self._state.summed = list(self._exchange.messages)  # those who were asked to confirm the sum
            self.save()
        self._open(round, exchange, messages)
        answers = self._collect(round, exchange, messages)
        if not self.server.forgets:
            data, bits = next(iter(messages.values()))
            self._state.past.append([base64.b64encode(data).decode(), bits])
        self._awaited_in_vain |= self._exchange.awaited
        if self._deadline is not None:
            self.absent |= self._exchange.awaited - self._sessions.ready.keys()
        up, down = bits_of(answers) + self._late_bits, sum(self._exchange.bits_down.values())
        self._late_bits, self._bits_up, self._bits_down = 0, self._bits_up + up, self._bits_down + down
        return up, down, len(answers)

    def deliver(self, round: int, exchange: ExchangeName, messages: Payloads) -> Payloads:
        current, wait_log = self._exchange, WaitLog(self._sessions.acceptor, self._deadline)
        while (seconds := current.seconds_left()) > 0:
            if news := self._sessions.receive(min(seconds, TICK)):
                self._hear(news)
            self._report_if_due()
            self._check_round_can_end()
            wait_log.tick(f"round {round + 1}", (self._names[site] for site in current.missing()))
        return {site: current.answers[site].payload for site in sorted(current.answers)}

    def save(self) -> None:
        """Write the hub's state. The server's is that between two rounds."""
        self._state.save(self.server, self._history)

    def report(self) -> None:
        """Bring the status up to date."""
        suspected = suspects(self.server.state())
        sites = {
            name: {"missed": missed, "suspect": site in suspected, "note": _note(suspected.get(site))}
            for site, (name, missed) in enumerate(zip(self._names, self._state.missed.tolist(), strict=True))
        }
        rounds = self.plan.learning_rounds
        length = rounds if self._sessions.announcement.has_fixed_length else None
        run = {"round": min(self._history.rounds, rounds), "rounds": length, "deadline": self._deadline}
        self._sessions.acceptor.report(run, sites)
        self._reported = time.monotonic()

    def _report_if_due(self) -> None:
        if (now := time.monotonic()) >= self._reported + TICK:
            self.report()
            if now >= self._logged + _TABLE_SECONDS:
                self._sessions.acceptor.log_status()
                self._logged = now

    def _collect(self, round: int, exchange: ExchangeName, messages: Payloads) -> Payloads:
        """Hand the server the answers, and return them. The sender of an unfit one is refused."""
        while True:
            answers = self.deliver(round, exchange, messages)
            try:
                self.server.collect(round, exchange, answers)
            except TooFewEstimatesError as error:
                self._needed = set(error.silent).intersection(self.server.participants(round))
                if self._needed:
                    raise _PlayAgain(str(error)) from None
                raise _Abandon(str(error)) from None
            except Exception as error:  # a user's compressor may raise anything
                if (site := culprit(error)) is None and isinstance(error, ProtocolError):
                    raise ValueError(
                        f"the sum of round {round + 1} is spoilt: {error}. Masks hide which site is at "
                        "fault; serve the hub again, or end the run with `cfrl stop`"
                    ) from None
                if site is None or site not in answers:
                    raise
                del self._exchange.answers[site]
                self._refuse(site, f"its answer to round {round + 1} is unfit: {error.__cause__ or error}")
            else:
                return answers

    def _check_round_can_end(self) -> None:
        current = self._exchange
        if leaving := self._departures.leaving(current):
            raise _Abandon(f"the run goes on without {listed([self._names[site] for site in leaving])}")
        if self.plan.links.quorum:
            current.awaited -= self._departures.revoked
        if current.round < self._first_round:
            raise _Abandon("a site has been in a sum of it before")
        if current.number and current.is_stuck(self._others, self._tries):
            raise _PlayAgain("it cannot end with the sites that began it")
        if self._state.summed and self._deadline and not current.number:
            enough = len(self._sessions.ready) >= (self.server.fewest_answers() or 0)
            away = [site for site in current.missing() if site not in self._sessions.ready]
            if enough and away and current.is_overdue(self._deadline):
                raise _Abandon("its sum was being unmasked, and not all of its sites are back")

    def _broadcast(self, round: int, exchange: ExchangeName) -> Payloads:
        """A round whose secure sum may have been unmasked is played again only with the same sites."""
        messages, summed = self.server.broadcast(round, exchange), self._state.summed
        return {site: messages[site] for site in summed if site in messages} if summed else messages

    def _open(self, round: int, exchange: ExchangeName, messages: Payloads) -> None:
        everybody = self._state.summed and exchange not in (ExchangeName.CONFIRM, ExchangeName.REVEAL)
        fewest = len(messages) if everybody else self.server.fewest_answers() or len(messages)
        self._exchange = Exchange(
            round, self.plan.exchanges.index(exchange), messages, fewest, self._deadline, self._used
        )
        self._exchange.needed = self._needed
        if self._deadline is not None:
            self._exchange.awaited -= self.absent
        self._check_round_can_end()
        for site in list(self._sessions.ready):
            self._offer(site)

    def _others(self) -> set[int]:
        """Return the sites that are free, and could take part if the round began again."""
        current = self._exchange
        asked = set(self._state.summed or self.server.participants(current.round))
        free = {site for site, session in self._sessions.ready.items() if session.question is None}
        return (free & asked) - current.answers.keys()

    def _hear(self, news: News) -> None:
        site = news.session.site
        if news.kind == "ready":
            self.absent.discard(site)
            if news.session.afresh or news.session.token != self._state.tokens[site]:
                self._fresh[site] = news.session
            if self.plan.links.secure:
                self._first_round = max(self._first_round, news.session.first_round)
        elif news.question is self._exchange:
            self._exchange.take(site, news.answer)
        elif news.answer and news.answer.round < self._exchange.round:
            log.info("the answer of %s to round %d came too late", self._names[site], news.answer.round + 1)
            self._late_bits += news.answer.payload.bits
        self._offer(site)

    def _offer(self, site: int) -> None:
        """Ask a site that is ready, if its answer is wanted and it has no other question."""
        current = self._exchange
        if current.round < self._first_round:
            return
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
        counted, before = int(state.counted[site]), current.messages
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
        # The others may have answered already, even to an earlier start of the hub. None answers twice.
        if counted and any(before[other] != current.messages[other] for other in before if other != site):
            raise _Abandon(f"the return of {self._names[site]} has changed its broadcast")

    def _refuse(self, site: int, reason: str) -> None:
        self._sessions.refuse(site, reason)
        self.absent.add(site)
        if self._deadline is None and site in self._exchange.messages:
            self._exchange.awaited.add(site)
        else:
            self._exchange.awaited.discard(site)

    def _count_answers(self, round: int) -> None:
        asked, state = self.server.participants(round), self._state
        counted = self.server.counted if self.plan.links.quorum else asked
        state.counted[list(counted)] = round + 1
        if missed := sorted({*asked} - {*counted}):
            state.missed[missed] += 1
            if waited := [self._names[site] for site in missed if site in self._awaited_in_vain]:
                log.warning("round %d has closed without %s", round + 1, listed(waited))

    def _abandon(self, round: int) -> None:
        """End a round with the parameters as they were, and let go the sites that are leaving."""
        current, server = self._exchange, self.server
        self._state.rewind(server)
        server.abandon(round)
        self._departures.let_go(server, round)
        up = self._bits_up + sum(answer.payload.bits for answer in current.answers.values())
        down = self._bits_down + sum(current.bits_down.values())
        self._history.extend([(*self._reference.measure(server.params, server.params), up, down, 0)])
        self._close_round(round)

    def _close_round(self, round: int) -> None:
        self._state.summed, self._needed, self._tries = [], set(), 0
        self.save()
        self._sessions.acceptor.report(
            {"round": min(round + 1, self.plan.learning_rounds), "waiting_for": []}
        )
        self._report_if_due()


def _note(share: float | None) -> str | None:
    return None if share is None else f"suspect: {share:.0%} of its entries were trimmed"
