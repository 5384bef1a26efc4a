"""Uncompressed updates on long tables, which the agents' process adds up block by block."""

from collections import Counter

import numpy as np
import pytest
from runs import assert_same_bits, grid, open_grid, trace

import cfrl
from cfrl.compressors.payload import Payload
from cfrl.engines.dask import deal
from cfrl.errors import NotFiniteError, culprit
from cfrl.federation.blocks import BlockSums
from cfrl.federation.threads import Threads
from cfrl.runs.planning import make_plan
from cython_ext.rounds import MANY_AGENTS

LONG = open_grid(65)  # its table is no multiple of the kernels' padding
SLIPPERY = open_grid(65, slip=0.2)
RUN = {"seed": 5, "rounds": 3, "local_epochs": 1, "agents": 19}


def sides(env, numbers, **keywords):
    """Return a server, and these agents' answers to its first broadcast."""
    plan = make_plan(env, **RUN | keywords)
    server = plan.algorithm.server(plan.setup)
    agents = plan.algorithm.agents(plan.setup, {i: plan.world_of(i) for i in numbers}, Threads())
    messages = server.broadcast(0, 0)
    return server, agents.respond(0, 0, {agent: messages[agent] for agent in numbers})


def carriers(answers):
    return [agent for agent, payload in answers.items() if payload.data]


@pytest.mark.parametrize(
    ("env", "keywords"),
    [
        (LONG, {}),
        (LONG, {"agents": 17, "local_epochs": 3}),
        (LONG, {"agents": 30, "participation": 0.6}),
        (LONG, {"downlink": "topk", "downlink_k": 500}),
        (LONG, {"agents": MANY_AGENTS + 11, "rounds": 1}),
        ([LONG, SLIPPERY] * 5, {"agents": 10, "local_epochs": 2}),
    ],
)
def test_the_bits_are_the_fused_kernels(env, keywords):
    assert_same_bits(*(trace(engine, env, **RUN | keywords).result for engine in ("local", "fused")))


def test_only_whole_blocks_are_summed_and_every_agent_is_counted():
    server, first = sides(LONG, range(11))
    _, second = sides(LONG, range(11, 19))
    assert carriers(first) == [0, 8, 9, 10]
    assert carriers(second) == [11, 12, 13, 14, 15, 16]
    assert {payload.bits for payload in (first | second).values()} == {32 * server.q.size}
    server.collect(0, 0, BlockSums(first | second))
    assert server.q.tobytes() == cfrl.run(LONG, **RUN | {"rounds": 1}).q.astype(np.float32).tobytes()


@pytest.mark.parametrize(
    ("env", "keywords"),
    [
        (grid(), {}),
        (LONG, {"aggregator": "median"}),
        (LONG, {"attack": "flip", "attackers": 1}),
        (LONG, {"dropout": 0.2}),
        (LONG, {"error_feedback": True}),
        (LONG, {"compressor": "sign"}),
    ],
)
def test_single_updates_travel_where_they_are_needed_or_short(env, keywords):
    assert carriers(sides(env, range(19), **keywords)[1]) == list(range(19))


def test_a_server_takes_no_sum_from_an_engine_that_does_not_vouch_for_it():
    server, answers = sides(LONG, range(19))
    with pytest.raises(ValueError, match="update of agent 1 in round 0 is refused"):
        server.collect(0, 0, dict(answers))


@pytest.mark.parametrize("agent", [8, 10])
def test_a_malformed_block_is_refused(agent):
    server, answers = sides(LONG, range(19))
    answers[agent] = Payload(b"four", 32)
    with pytest.raises(ValueError, match=r"update of agent [89] in round 0 is refused"):
        server.collect(0, 0, answers)


def test_an_update_that_is_not_finite_is_still_traced_to_its_agent():
    class Overflowing:
        def __init__(self, learner):
            self.learner, self.together = learner, False

        def learn(self, round, q, agents):
            updates = self.learner.learn(round, q, agents)
            updates[np.array(agents) == 11] = np.inf
            return updates

        def learn_onto(self, round, q, agents, tables):
            tables[0][: q.size] += self.learn(round, q, agents).sum(axis=0)
            return True

    plan = make_plan(LONG, **RUN)
    agents = plan.algorithm.agents(plan.setup, dict.fromkeys(range(19), plan.world_of(0)), Threads())
    agents._learner = Overflowing(agents._learner)
    with pytest.raises(NotFiniteError) as caught:
        agents.respond(0, 0, plan.algorithm.server(plan.setup).broadcast(0, 0))
    assert culprit(caught.value) == 11


@pytest.mark.parametrize(
    ("agents", "workers", "shares"),
    [(50, "ab", [24, 26]), (50, "abc", [16, 16, 18]), (16, "abcd", [4] * 4), (3, "abc", [1] * 3)],
)
def test_workers_get_whole_blocks_unless_some_would_then_wait(agents, workers, shares):
    dealt = deal(agents, workers, in_blocks=True)
    assert dealt == sorted(dealt)
    assert Counter(dealt) == dict(zip(workers, shares, strict=True))


def test_no_worker_is_left_without_an_agent():
    for count in range(1, 25):
        for agents in range(count, 10 * count):
            assert len(set(deal(agents, [str(i) for i in range(count)], in_blocks=True))) == count
