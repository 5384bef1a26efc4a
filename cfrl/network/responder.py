"""A site's agent, which learns from each round once, however often it is asked and whenever it is killed."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cfrl.compressors.payload import Payload
from cfrl.engines.plan import Plan
from cfrl.errors import fault_in
from cfrl.federation.sides import AgentSide, ExchangeName
from cfrl.io import upgrade
from cfrl.io.archive import Arrays
from cfrl.network.messages import Answer, Ask, Kind
from cfrl.network.site_state import SiteState
from cfrl.transport.connections import log


class Responder:
    """It saves `state` before it gives the answer that holds a round's update.

    The same question gets the same answer. A round of several exchanges may be played again with other
    sites, so there the agent goes back to where it was, but only for the same first broadcast, and only if
    nobody has left since: two sums of one round could differ by a single update.
    """

    def __init__(self, plan: Plan, index: int, agent: AgentSide, state: SiteState, path: Path) -> None:
        self._plan, self._index, self._agent, self._state, self._path = plan, index, agent, state, path
        self._round, self._opening, self._before = state.answered - 1, state.opening, state.before
        self._last, self._due = (state.question, state.answer), 0  # the exchange that can follow
        if state.answered:
            try:
                self._restore(state.agent)
            except (KeyError, ValueError) as error:
                raise ValueError(f"{path} is damaged: {fault_in(error)}") from None
        self.go_on_without([*plan.setup.absent, *state.left])

    def go_on_without(self, sites: Sequence[int]) -> None:
        """Hear that these sites have left for good, or refuse that with a ValueError."""
        if self._index in sites:
            raise ValueError("the hub says that this very site has left")
        for site in sites:
            self._agent.leave(site)
        if not set(sites) <= set(self._state.left):
            self._state.left, self._due = sorted({*self._state.left, *sites}), 0

    def respond(self, ask: Ask, start: int) -> bytes:
        """Return the message that answers a broadcast from this start of the hub."""
        plan, state = self._plan, self._state
        if ask.round >= plan.rounds or ask.exchange >= len(plan.exchanges):
            raise ValueError("the run has no such round")
        exchange = plan.exchanges[ask.exchange]
        if ask.round < state.first_round:
            raise ValueError("this site has been in a sum of that round, before it rejoined afresh")
        left = b"".join(b"without %d " % site for site in state.left)
        question = hashlib.sha256(left + b"%d %d " % ask[:2] + ask.payload.data).hexdigest()[:32]
        if question == self._last[0]:
            return self._last[1]
        if (ask.round, self._opening) == (self._round, upgrade.ANY_QUESTION):
            if len(plan.exchanges) == 1:
                return self._last[1]
            self._opening = question
        if not ask.exchange:
            self._begin(ask, question)
        elif (ask.round, ask.exchange) != (self._round, self._due):
            return bytes([Kind.LOST])
        elif exchange is ExchangeName.REVEAL:
            self._commit_to_sum(self._last[0])  # the question before told whose updates have arrived
        payload = self._agent.respond(ask.round, exchange, {self._index: ask.payload})[self._index]
        answer = Answer(ask.round, payload).pack()
        self._last, self._due = (question, answer), ask.exchange + 1
        if exchange.carries_update:
            state.revealed = state.revealed if state.answered == ask.round + 1 else ""
            state.answered, state.start, state.opening = ask.round + 1, start, self._opening
            state.question, state.answer = self._last
            state.agent, state.before = self._snapshot(), self._before
            state.write(self._path)
        return answer

    def catch_up(self, broadcasts: Sequence[Payload]) -> None:
        """Work out again, from the broadcasts so far, what a lost agent knew."""
        if self._state.answered or self._plan.privacy:
            raise ValueError("it sends past rounds to a site that needs none")
        for round, payload in enumerate(broadcasts):
            if self._index in self._plan.participants(round):
                self._agent.respond(round, ExchangeName.UPDATE, {self._index: payload})
        self._state.confirmed = len(broadcasts)

    def _begin(self, ask: Ask, opening: str) -> None:
        state, again = self._state, ask.round == self._round
        if ask.round < self._round or (again and opening != self._opening):
            raise ValueError(
                f"this site has answered round {self._round + 1} for another broadcast or set of sites"
            )
        if again:
            return self._restore(self._before)
        if ask.counted not in (state.confirmed, state.answered):
            raise ValueError("the hub has counted an answer that this site does not know of; start it again")
        if ask.counted < state.answered:
            self._agent.discard(state.answered - 1, self._index)
            if self._round == state.answered - 1:
                log.warning("round %d has closed without this site's answer", state.answered)
        state.confirmed, self._round, self._opening = ask.counted, ask.round, opening
        if len(self._plan.exchanges) > 1:
            self._before = self._snapshot()

    def _commit_to_sum(self, question: str) -> None:
        """Help to unmask a round for one set of sites only: two sums could differ by a single update."""
        if self._state.revealed not in ("", question):
            raise ValueError("this site has already helped to unmask that round, for another set of sites")
        self._state.revealed = question
        self._state.write(self._path)

    def _snapshot(self) -> Arrays:
        return {name: np.array(array) for name, array in self._agent.state(self._index).items()}

    def _restore(self, arrays: Arrays) -> None:
        self._agent.restore(self._index, {name: np.array(array) for name, array in arrays.items()})
