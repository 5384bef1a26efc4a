"""The one round, made of parts. The line numbers are those of Algorithm 1 in `compfedrl.py`.

    server's table -> downlink -> learner -> uplink -> aggregator -> server's table

A round may have a second exchange, between the downlink and the uplink: the learner first reports something,
and hears the aggregator's reply.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

import numpy as np

from cfrl.compressors.base import Vector
from cfrl.errors import NotFiniteError
from cfrl.federation.aggregator import Aggregator
from cfrl.federation.blocks import BlockSums, blocks_of
from cfrl.federation.downlink import Broadcaster, Downlink, Listener
from cfrl.federation.learner import Learner, Worlds
from cfrl.federation.method import AgentSide, ServerSide, check_senders
from cfrl.federation.rule import Aggregation
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.federation.uplink import Payloads, Updates
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cython_ext.batches import first_not_finite
from cython_ext.tables import padded_zeros

_BATCH_ENTRIES = 2**20  # agents learn so many entries at a time, which bounds the memory of a round


@dataclass(frozen=True, eq=False, kw_only=True)
class RoundAlgorithm(Aggregation):
    """An algorithm that names a learner and an aggregator, and gets the rest."""

    @abstractmethod
    def make_learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> Learner:
        """Return what these agents compute."""

    @abstractmethod
    def make_aggregator(self, setup: Setup) -> Aggregator:
        """Return how their updates become the next table."""

    def make_downlink(self, setup: Setup) -> Downlink:
        """Return what both ends of the downlink begin with."""
        return Downlink(self.link_down(setup), self.start(setup), setup.infeasible)

    def plain_server(self, setup: Setup) -> ServerSide:
        """Return the server, apart from a secure sum."""
        return RoundServer(self, setup)

    def plain_agents(self, setup: Setup, worlds: Worlds, threads: Threads) -> AgentSide:
        """Return the agents, apart from a secure sum."""
        return RoundAgents(self, setup, worlds, threads)

    @final
    def server(self, setup: Setup) -> ServerSide:
        if not self.secure:
            return self.plain_server(setup)
        from cfrl.federation.secure import SecureServer

        return SecureServer(self.plain_server(setup), self, setup)

    @final
    def agents(self, setup: Setup, worlds: Worlds, threads: Threads) -> AgentSide:
        if not self.secure:
            return self.plain_agents(setup, worlds, threads)
        from cfrl.federation.secure import SecureAgents

        return SecureAgents(self.plain_agents(setup, worlds, threads), self, setup, worlds)


class RoundServer(ServerSide):
    """The server's half."""

    def __init__(self, algorithm: RoundAlgorithm, setup: Setup) -> None:
        self._algorithm, self._setup = algorithm, setup
        self._downlink = Broadcaster(algorithm.make_downlink(setup), setup.agents)
        self._uplink = algorithm.link_up(setup)
        self._aggregator = algorithm.behind_rule(setup, algorithm.make_aggregator(setup))
        self.q = algorithm.start(setup)  # line 2
        self._replies: Payloads = {}

    def broadcast(self, round: int, exchange: int) -> Payloads:
        if exchange:
            return self._replies
        return self._downlink.send(round, self.q, self._algorithm.participants(self._setup, round))  # line 8

    def collect(self, round: int, exchange: int, payloads: Payloads) -> None:
        algorithm, senders = self._algorithm, sorted(payloads)
        asked = list(self._replies) if exchange else algorithm.participants(self._setup, round)
        check_senders(round, asked, senders, algorithm.quorum)
        if exchange + 1 < algorithm.plain_exchanges:
            self._replies = dict.fromkeys(senders, self._aggregator.reply(round, payloads))
            return

        q, dropped = self.q, algorithm.dropped(self._setup, round)
        if arrived := sorted(set(senders) - dropped) if dropped else senders:
            q = self._aggregator.combine(round, q, Updates(self._uplink, round, payloads, arrived))  # line 21
            if self._setup.infeasible.size:
                q[self._setup.infeasible] = 0
            if first_not_finite(q) is not None:
                raise NotFiniteError("the server's table is not finite")
        self._downlink.close_round(round, self.q, senders)
        self.q, self.counted = q, senders
        self.finished = self._aggregator.finished

    def forget(self, agent: int) -> None:
        self._aggregator.forget(agent)
        self._downlink.forget(agent)

    def state(self) -> Arrays:
        return {"q": self.q} | self._downlink.state() | self._aggregator.state()

    def restore(self, state: Arrays) -> None:
        self.q = saved_array(state, "q", self.q)
        self._downlink.restore(state)
        self._aggregator.restore(state)
        self.finished = self._aggregator.finished


class RoundAgents(AgentSide):
    """The agents' half."""

    _q: Vector  # as they hold it in this round

    def __init__(self, algorithm: RoundAlgorithm, setup: Setup, worlds: Worlds, threads: Threads) -> None:
        self._algorithm, self._setup = algorithm, setup
        self._downlink = Listener(algorithm.make_downlink(setup), alone=len(worlds) == 1)
        self._learner = algorithm.make_learner(setup, worlds, threads)
        self._uplink = algorithm.make_sender(setup, worlds)
        # The round after the last one in which the server had an agent's answer; -1 if it has lost that one.
        self._answered = dict.fromkeys(worlds, 0)
        self._tracks_answers = algorithm.lossy or bool(self._downlink.state())
        self._sums_blocks = len(worlds) > 1 and algorithm.sums_blocks(setup)
        self._totals: list[Vector] = []  # of blocks. Each round overwrites them, as fresh memory is slow

    def respond(self, round: int, exchange: int, messages: Payloads) -> Payloads:
        agents = list(messages)
        if exchange:
            self._learner.hear(messages[agents[0]])
        else:
            self._q = self._downlink.receive(round, messages, agents[0], self._answered[agents[0]] == round)
        if exchange + 1 < self._algorithm.plain_exchanges:
            return self._learner.report(round, self._q, agents)

        payloads = self._in_blocks(round, agents) if self._sums_blocks else self._in_batches(round, agents)
        if self._tracks_answers:
            self._answered |= dict.fromkeys(agents, round + 1)
            if dropped := self._algorithm.dropped(self._setup, round).intersection(agents):
                self._uplink.take_back(dropped)
        return payloads

    def _in_blocks(self, round: int, agents: Sequence[int]) -> Payloads:
        here, sums = set(agents), BlockSums()
        blocks = blocks_of(self._algorithm.participants(self._setup, round))
        blocks = [block for block in blocks if len(block) > 1 and here.issuperset(block)]
        self._totals += [padded_zeros(self._q.size) for _ in blocks[len(self._totals) :]]
        for block, total in zip(blocks, self._totals, strict=False):
            total.fill(0)
            added = self._learner.learn_onto(round, self._q, block, [total] * len(block))
            # A sum that is not finite is worked out again below, agent by agent, to name the one at fault.
            if added and first_not_finite(total[: self._q.size]) is None:
                sums.put(block, total[: self._q.size])
        if not sums:
            return self._in_batches(round, agents)
        if others := [agent for agent in agents if agent not in sums]:
            sums.update(self._in_batches(round, others))
        return BlockSums(sorted(sums.items()))

    def _in_batches(self, round: int, agents: Sequence[int]) -> Payloads:
        batch = len(agents) if self._learner.together else max(1, _BATCH_ENTRIES // self._q.size)
        if batch >= len(agents):
            return self._answer(round, agents)
        batches = (self._answer(round, agents[i : i + batch]) for i in range(0, len(agents), batch))
        return {agent: payload for answers in batches for agent, payload in answers.items()}

    def _answer(self, round: int, agents: Sequence[int]) -> Payloads:
        memories = self._uplink.long_memories(agents)
        if memories and self._learner.learn_onto(round, self._q, agents, memories):
            return self._uplink.send_lists(agents)  # the same as below, in fewer passes over long tables
        updates = self._learner.learn(round, self._q, agents)  # lines 9 to 12
        return self._uplink.send(round, agents, updates)  # lines 13 to 19

    def discard(self, round: int, agent: int) -> None:
        if self._answered[agent] == round + 1:
            self._uplink.take_back([agent])
            self._answered[agent] = -1

    def measured(self) -> dict[str, float]:
        return self._learner.measured()

    def state(self, agent: int) -> Arrays:
        state = self._downlink.state()
        if state or self._algorithm.quorum:
            state["answered"] = np.array(self._answered[agent], np.int64)
        return state | self._uplink.state(agent) | self._learner.state(agent)

    def restore(self, agent: int, state: Arrays) -> None:
        self._learner.restore(agent, state)
        self._uplink.restore(agent, state)
        self._downlink.restore(state)
        if self._downlink.state() or self._algorithm.quorum:
            self._answered[agent] = int(saved_array(state, "answered", np.array(0, np.int64)))
