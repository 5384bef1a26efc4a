"""The one round, made of parts. The line numbers are those of Algorithm 1 in `algorithms/compfedrl.py`.

server's parameters -> downlink -> learner -> uplink -> aggregator -> server's parameters
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cfrl.compressors.base import Vector
from cfrl.compressors.link import Link
from cfrl.compressors.payload import Payload
from cfrl.errors import NotFiniteError, blame
from cfrl.federation.aggregator import Aggregator
from cfrl.federation.batches import DenseBatch, Payloads
from cfrl.federation.downlink import Broadcaster, Downlink, Listener
from cfrl.federation.learner import BatchLearner
from cfrl.federation.members import ContributorRecord, Members
from cfrl.federation.query import (
    Query,
    Records,
    Request,
    Statistics,
    attach_request,
    attach_statistics,
    detach_request,
    detach_statistics,
    make_records,
)
from cfrl.federation.setup import Setup
from cfrl.federation.sides import AgentSide, ExchangeName, ServerSide, check_senders
from cfrl.federation.updates import Updates, read_updates
from cfrl.federation.uplink import Sender
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cython_ext.batches import first_not_finite

_BATCH_ENTRIES = 2**20  # agents learn so many entries at a time, which bounds the memory of a round
_NO_UPDATE = Payload(b"", 0)


class RoundServer(ServerSide):
    """The server's half."""

    def __init__(
        self,
        setup: Setup,
        queries: Sequence[Query],
        start: Vector,
        downlink: Downlink,
        uplink: Link,
        aggregator: Aggregator,
        members: Members,
        contributors: ContributorRecord,
    ) -> None:
        self.members, self._contributors = members, contributors
        self._setup, self._queries, self._aggregator = setup, queries, aggregator
        self._downlink, self._uplink = Broadcaster(downlink, setup.agents), uplink
        self.params = start  # line 2
        self._weights: Payloads | None = None  # the reply to this round's visits, if they were asked for

    def participants(self, round: int) -> Sequence[int]:
        return self.members.participants(round)

    def fewest_answers(self) -> int | None:
        return self.members.quorum

    def contributors(self) -> list[int]:
        return self._contributors.numbers()

    def request(self, round: int) -> Request:
        """Return what the agents are asked in this round."""
        return self._aggregator.request(round)

    def broadcast(self, round: int, exchange: ExchangeName) -> Payloads:
        if exchange is ExchangeName.UPDATE and self._weights is not None:
            return self._weights
        messages = self._downlink.send(round, self.params, self.participants(round))  # line 8
        return attach_request(self._queries, self._aggregator.request(round), messages)

    def collect(self, round: int, exchange: ExchangeName, payloads: Payloads) -> None:
        setup, senders = self._setup, sorted(payloads)
        asked = self.participants(round) if self._weights is None else list(self._weights)
        check_senders(round, asked, senders, self.members.quorum)
        if exchange is ExchangeName.VISITS:
            self._weights = dict.fromkeys(senders, self._aggregator.weigh_visits(round, payloads))
            return

        query, arrived = self.request(round).query, self.arrivals(round, senders)
        records, updates = detach_statistics(query, round, payloads, setup.screen)
        if not query.update:
            _refuse_updates(round, updates)
        # An agent whose answer `dropout` takes has drawn its samples all the same.
        samples = math.fsum(records["samples"].tolist()) if query.counts_samples else None
        if len(arrived) < len(senders):
            records = records[np.searchsorted(senders, arrived)]
        self.close_round(round, senders, read_updates(self._uplink, round, updates, arrived), records)
        self.samples = samples

    def arrivals(self, round: int, senders: list[int]) -> list[int]:
        """Return those of a round's senders whose answers `dropout` lets through."""
        dropped = self.members.dropped(round)
        return [agent for agent in senders if agent not in dropped] if dropped else senders

    def close_round(self, round: int, senders: Sequence[int], updates: Updates, records: Records) -> None:
        """End a round with the updates and the statistics of the answers that have arrived."""
        params = self._downlink.origin(round, self.params)
        if updates.agents:
            params = self._next_params(round, params, updates, records)
            self._contributors.record(updates.agents, self._aggregator.aggregated)
        self._move_on(round, params, senders)

    def abandon(self, round: int) -> None:
        self.samples = 0.0
        self._move_on(round, self._downlink.origin(round, self.params), [])

    def _move_on(self, round: int, params: Vector, senders: Sequence[int]) -> None:
        self._downlink.close_round(round, self.params, senders)
        self.params, self.counted, self._weights = params, senders, None
        self.finished = self._aggregator.finished

    def _next_params(self, round: int, origin: Vector, updates: Updates, records: Records) -> Vector:
        query = self.request(round).query
        statistics = Statistics(query, updates.agents, self._downlink.held(round, self.params), records)
        if query.update:
            params = self._aggregator.combine(round, origin, updates, statistics)  # line 21
        else:
            params = self._aggregator.survey(round, origin, statistics)
        if self._setup.infeasible.size:
            params[self._setup.infeasible] = 0
        if first_not_finite(params) is not None:
            raise NotFiniteError("the server's table is not finite")
        return params

    def forget(self, agent: int) -> None:
        self._aggregator.forget(agent)
        self._downlink.forget(agent)

    def leave(self, agent: int) -> None:
        if agent not in self.members.left:
            self.members.check_leaving(agent)
            self._aggregator.leave(agent)
            self.members.leave(agent)
            self._weights = None

    def state(self) -> Arrays:
        state = {"q": self.params} | self.members.state() | self._contributors.state()
        return state | self._downlink.state() | self._aggregator.state()

    def restore(self, state: Arrays) -> None:
        self.params, self._weights = saved_array(state, "q", self.params), None
        self.members.restore(state)
        self._contributors.restore(state)
        self._downlink.restore(state)
        self._aggregator.restore(state)
        self.finished = self._aggregator.finished


def _refuse_updates(round: int, updates: Payloads) -> None:
    """Refuse whatever follows the statistics of a query that has no update."""
    if isinstance(updates, DenseBatch):  # from this process
        return
    for agent in updates:
        if updates[agent].data:
            with blame(agent):
                raise ValueError(f"the report of agent {agent} in round {round} is too long")


class Answers(NamedTuple):
    """What some agents have to say to a query, before it is joined into their messages."""

    request: Request
    records: Records
    updates: Payloads


class RoundAgents(AgentSide):
    """The agents' half."""

    params: Vector  # as they hold them in this round
    _request: Request

    def __init__(
        self,
        setup: Setup,
        queries: Sequence[Query],
        agents: Sequence[int],
        downlink: Downlink,
        learner: BatchLearner,
        uplink: Sender,
        members: Members,
    ) -> None:
        self.members, self._queries = members, queries
        self._downlink = Listener(downlink, alone=len(agents) == 1)
        self._learner, self._uplink = learner, uplink
        # The round after the last one in which the server had an agent's answer; -1 if it has lost that one.
        self._answered = dict.fromkeys(agents, downlink.first_heard)
        self._tracks_answers = setup.links.lossy or not downlink.is_whole
        self._saves_answers = setup.links.quorum is not None or not downlink.is_whole
        self._awaits_weights = False

    def respond(self, round: int, exchange: ExchangeName, messages: Payloads) -> Payloads:
        if exchange is ExchangeName.VISITS:
            self.receive(round, messages)
            self._awaits_weights = True
            return self._learner.report_visits(round, self.params, list(messages))
        if self._awaits_weights:
            self._learner.hear_weights(next(iter(messages.values())))
        else:
            self.receive(round, messages)
        request, records, updates = self.answer(round, list(messages))
        return attach_statistics(request.query, records, updates)

    def receive(self, round: int, messages: Payloads) -> None:
        """Take a round's broadcast. Taking it twice changes nothing."""
        first = next(iter(messages))
        self._request, messages = detach_request(self._queries, messages)
        self.params = self._downlink.receive(round, messages, first, self._answered[first] == round)

    def question(self, agent: int) -> bytes:
        """Return all that an agent is told for this answer. An honest server gives all agents the same."""
        query = self._request.query
        arguments = [values.tobytes() for values in (self._request.arguments or {}).values()]
        premises = [values.tobytes() for _, values in sorted(self._learner.premises(agent, query).items())]
        params = self.params + np.float32(0)  # without the sign of a zero, which a compressor may drop
        return b" ".join([query.name.encode(), *arguments, *premises, params.tobytes()])

    def answer(self, round: int, agents: Sequence[int]) -> Answers:
        """Let these agents learn from what has been received."""
        # Kept until the next are made: if all of a round's arrays are freed at once, the allocator hands them
        # back to the system, and their page faults take 6% of a linear run.
        self._last_answers = answers = self._in_batches(round, agents)
        self._awaits_weights = False
        if self._tracks_answers:
            self._answered |= dict.fromkeys(agents, round + 1)
            if dropped := self.members.dropped(round).intersection(agents):
                self._uplink.take_back(dropped)
        return answers

    def _in_batches(self, round: int, agents: Sequence[int]) -> Answers:
        entries = max(self.params.size, self._request.query.statistics.itemsize // 4, 1)
        size = len(agents) if self._learner.together else max(1, _BATCH_ENTRIES // entries)
        if size >= len(agents):
            return self._learn(round, agents)
        records = []
        updates: dict[int, Payload] = {}
        for first in range(0, len(agents), size):
            batch = self._learn(round, agents[first : first + size])
            records.append(batch.records)
            updates.update(batch.updates)
        return Answers(self._request, np.concatenate(records), updates)

    def _learn(self, round: int, agents: Sequence[int]) -> Answers:
        request, memories = self._request, self._uplink.long_memories(agents)
        if memories and self._learner.learn_onto(round, self.params, agents, memories):
            # The same as below, in fewer passes over long tables, which saves a fifth of the time.
            return Answers(request, make_records(request.query, agents, {}), self._uplink.send_lists(agents))
        updates, statistics = self._learner.learn(round, self.params, agents, request)  # lines 9 to 12
        records = make_records(request.query, agents, statistics)
        if updates is None:
            self._uplink.send_nothing(agents)
            return Answers(request, records, dict.fromkeys(agents, _NO_UPDATE))
        return Answers(request, records, self._uplink.send(round, agents, updates))  # lines 13 to 19

    def discard(self, round: int, agent: int) -> None:
        self._awaits_weights = False
        if self._answered[agent] == round + 1:
            self._uplink.take_back([agent])
            self._answered[agent] = -1

    def leave(self, agent: int) -> None:
        self.members.leave(agent)

    def state(self, agent: int) -> Arrays:
        state = self._downlink.state() | self.members.state()
        if self._saves_answers:
            state["answered"] = np.array(self._answered[agent], np.int64)
        return state | self._uplink.state(agent) | self._learner.state(agent)

    def restore(self, agent: int, state: Arrays) -> None:
        self._learner.restore(agent, state)
        self._uplink.restore(agent, state)
        self._downlink.restore(state)
        left = self.members.left
        self.members.restore(state)
        self.members.left |= left  # an agent that goes back to play a round again still knows who has gone
        self._awaits_weights = False
        if self._saves_answers:
            self._answered[agent] = int(saved_array(state, "answered", np.array(0, np.int64)))
