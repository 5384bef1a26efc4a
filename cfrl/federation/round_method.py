"""A method on the one round: it names a learner and an aggregator, and gets links, rules and masks."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import final

import numpy as np

from cfrl.compressors import names
from cfrl.compressors.base import Vector
from cfrl.compressors.dense import Identity
from cfrl.federation.aggregator import Aggregator
from cfrl.federation.downlink import Downlink
from cfrl.federation.learner import BatchLearner, Worlds
from cfrl.federation.links import Links
from cfrl.federation.members import ContributorRecord, Members
from cfrl.federation.method import Method
from cfrl.federation.query import LEARN, Query
from cfrl.federation.robust.attacks import Attacked
from cfrl.federation.robust.estimates import Estimates, RobustAggregation, SummedEstimates
from cfrl.federation.round import RoundAgents, RoundServer
from cfrl.federation.rule import Rule
from cfrl.federation.setup import Setup
from cfrl.federation.sides import AgentSide, ExchangeName, ServerSide
from cfrl.federation.summands import Code, EstimateChanges, Steps, Summands, code_for, first_estimate
from cfrl.federation.threads import Threads
from cfrl.federation.tracking import Tracking
from cfrl.federation.uplink import Sender
from cfrl.problems import World
from cfrl.settings import Count, Declaration, declared

ROUNDS = Declaration(Count(1, 10**12), 1000, "T", "rounds of communication")

_PATIENCE = 20  # in turns that an agent would have had. By chance it misses them all once in e²⁰ times
_LEAST_PATIENCE = 3
_COMPRESSION = {"error_feedback", *names.LINKS, *names.arguments("compressor"), *names.arguments("downlink")}


class RoundMethod(Method):
    """A subclass declares `rounds` among its settings, from `ROUNDS`."""

    rounds: int

    @abstractmethod
    def learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> BatchLearner:
        """Return what these agents compute."""

    @abstractmethod
    def aggregator(self, setup: Setup) -> Aggregator:
        """Return how their answers become the next parameters."""

    def queries(self, setup: Setup) -> tuple[Query, ...]:
        """Return all that the aggregator may ask. Their order is part of the messages' format."""
        return (LEARN,)

    def start(self, setup: Setup) -> Vector:
        """Return the flat parameters before round 0, which everybody knows."""
        return np.zeros(setup.size, np.float32)

    def downlink(self, setup: Setup) -> Downlink:
        """Return what both ends of the downlink begin with."""
        return Downlink(setup.link_down(), self.start(setup), setup.infeasible)

    def update_size(self, setup: Setup) -> int:
        """Return the entries of an update."""
        return setup.size

    def sender(self, setup: Setup, worlds: Worlds) -> Sender:
        """Return these agents' end of the uplink."""
        links = setup.links
        if self.is_tracked(setup):
            return self.tracking(setup).sender(list(worlds), links.lossy)
        return Sender(setup.link_up(self.update_size(setup)), list(worlds), links.error_feedback, links.lossy)

    def longest_answer(self, setup: Setup) -> int:
        # Under masks an entry of one byte may take three, and a float32 takes 36 unless it has a grid.
        statistics = max(query.statistics.itemsize for query in self.queries(setup))
        return super().longest_answer(setup) + 10 * statistics

    def is_tracked(self, setup: Setup) -> bool:
        """Return whether the server needs a dense estimate of every agent, and not only a round's steps."""
        return self.needs.estimates or setup.rule.is_robust

    @classmethod
    def settings(cls) -> dict[str, Declaration]:
        links = Links.settings()
        for name, default in cls.link_defaults.items():
            links[name] = dataclasses.replace(links[name], default=default, usual=None)
        if cls.needs.exact_updates:
            links = {name: declaration for name, declaration in links.items() if name not in _COMPRESSION}
        return links | declared(Rule) | declared(cls)

    def length(self) -> int:
        return self.rounds + self.closing_rounds()

    def exchanges(self, setup: Setup) -> tuple[ExchangeName, ...]:
        if not setup.links.secure:
            return (ExchangeName.UPDATE,)
        from cfrl.federation.secure import secure_exchanges

        return secure_exchanges(setup)

    def memory_needs(self, setup: Setup, worlds: Sequence[World]) -> dict[str, int]:
        links, rule = setup.links, setup.rule
        if links.secure:
            # An update, its widest message, and a memory or an estimate from before and after an answer.
            each = 4 + 36 + (16 if self.is_tracked(setup) else 8)
            return {f"the masked updates of agents={setup.agents}": each * setup.size * setup.agents}
        if self.is_tracked(setup) or rule.simulated_attack:
            tables = 4  # an agent's estimate on both sides, its change and its message
            tables += 1 if links.lossy else 0  # its estimate before its last answer
            tables += 3 if rule.is_robust else 0  # for sorting
            tables += 4 if rule.simulated_attack else 0
            return {f"the estimates of agents={setup.agents}": 4 * tables * setup.size * setup.agents}
        if not links.error_feedback:
            return {}
        padded = 64 * math.ceil(setup.size / 64)  # as the kernels lay it out
        tables = 2 if links.lossy else 1
        what = f"the error memory of agents={setup.agents}; use fewer, or error_feedback=False"
        return {what: 4 * tables * padded * setup.agents}

    @final
    def server(self, setup: Setup) -> ServerSide:
        aggregator = self._behind_rule(setup, self.aggregator(setup))
        server = RoundServer(
            setup,
            self.queries(setup),
            self.start(setup),
            self.downlink(setup),
            setup.link_up(self.update_size(setup)),
            aggregator,
            self._members(setup),
            ContributorRecord(setup.agents, self.needs.estimates),
        )
        if not setup.links.secure:
            return server
        from cfrl.federation.secure import SecureServer

        estimates = aggregator if isinstance(aggregator, SummedEstimates) else None
        return SecureServer(server, setup, self._code(setup), estimates)

    @final
    def agents(self, setup: Setup, worlds: Worlds, threads: Threads) -> AgentSide:
        agents = RoundAgents(
            setup,
            self.queries(setup),
            list(worlds),
            self.downlink(setup),
            self.learner(setup, worlds, threads),
            self._bare_sender(setup, worlds) if setup.links.secure else self.sender(setup, worlds),
            self._members(setup),
        )
        if not setup.links.secure:
            return agents
        from cfrl.federation.secure import SecureAgents

        return SecureAgents(agents, setup, worlds, self._summands(setup, worlds))

    def _members(self, setup: Setup) -> Members:
        return Members(setup, fixed=self.needs.exact_updates)

    def _bare_sender(self, setup: Setup, worlds: Worlds) -> Sender:
        """Under masks the updates pass as they are. The summands do the rounding, and keep the memory."""
        link = dataclasses.replace(setup.link_up(self.update_size(setup)), compressor=Identity())
        return Sender(link, list(worlds), feedback=False)

    def _code(self, setup: Setup) -> Code:
        return code_for(setup, self.update_size(setup), self.needs.exact_updates)

    def _summands(self, setup: Setup, worlds: Worlds) -> Summands:
        if self.is_tracked(setup):
            return EstimateChanges(setup, self._code(setup), worlds, self.start(setup))
        return Steps(setup, self._code(setup), worlds)

    def tracking(self, setup: Setup) -> Tracking:
        """Return the arithmetic that both ends of a tracked uplink share."""
        link = setup.link_up()
        start = self.start(setup) if self.needs.estimates else np.zeros(link.size, np.float32)
        return Tracking(link, start, isinstance(link.built_in, Identity), setup.infeasible)

    def robust_aggregation(self, setup: Setup) -> RobustAggregation:
        """Return what the server does with tracked estimates."""
        rule, turns = setup.rule, _PATIENCE
        if not rule.is_robust:  # or a short run's mean would end with an estimate from its first rounds
            turns = min(turns, max(_LEAST_PATIENCE, self.rounds // 3))
        patience = math.ceil(turns / setup.links.presence)
        return RobustAggregation(rule.aggregator, rule.trim, rule.simulated_attack, patience)

    def _behind_rule(self, setup: Setup, aggregator: Aggregator) -> Aggregator:
        """Return the method's own aggregator, behind the attack and the rule."""
        attack = setup.rule.simulated_attack
        if not self.is_tracked(setup):
            return Attacked(attack, aggregator) if attack else aggregator
        robust = self.robust_aggregation(setup)
        if setup.links.secure:
            start = self.start(setup)
            first = partial(first_estimate, self._code(setup), start)
            return SummedEstimates(aggregator, start, first, setup.agents, robust.patience)
        return Estimates(aggregator, self.tracking(setup), setup.agents, robust)
