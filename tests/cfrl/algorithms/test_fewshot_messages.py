"""What the two sides of few-shot learning send, and what they do with damaged payloads."""

import dataclasses
from functools import cache

import gymnasium
import numpy as np
import papers
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from runs import open_grid

import cfrl
from cfrl.algorithms.fewshot.protocol import PastBroadcasts, Solvers
from cfrl.runs.planning import make_plan
from cython_ext.integers import encode, nearest

WORLD = cfrl.MDP.from_env(gymnasium.make("NoisyGrid-v0", layout=["S..", "#.G"], slip=0.2))
AGENTS = 3
MOMENTS = [(corrections, round) for corrections in (1, 2) for round in range(1 + 3 * corrections)]

pytestmark = pytest.mark.filterwarnings("ignore:the few-shot table")  # 50 samples are few


@dataclasses.dataclass
class Exchange:
    server_state: dict
    agent_states: list
    broadcast: tuple
    answers: dict


def keywords(corrections):
    return papers.settings("fewshot", agents=AGENTS, samples=50, corrections=corrections, seed=0)


def converse(world, **shared):
    """Carry a run's payloads by hand, to a server that knows only the shape."""
    server = cfrl.Server(world.feasible, **shared)
    agents, exchanges = [cfrl.Agent(world, index, **shared) for index in range(shared["agents"])], []
    for round in range(server.rounds):
        states, broadcast = [agent.state() for agent in agents], server.broadcast(round)
        answers = {index: agents[index].respond(round, broadcast) for index in server.participants(round)}
        exchanges.append(Exchange(server.state(), states, broadcast, answers))
        server.collect(round, answers)
    return server.q, exchanges


@cache
def recorded(corrections):
    return converse(WORLD, **keywords(corrections))


def same(one, other):
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


@pytest.mark.parametrize("corrections", [1, 2])
def test_the_bits_counted_are_those_of_the_payloads(corrections):
    (q, exchanges), result = recorded(corrections), papers.run(WORLD, **keywords(corrections))
    np.testing.assert_array_equal(result.q, q)
    up = [sum(bits for _, bits in exchange.answers.values()) for exchange in exchanges]
    down = [exchange.broadcast[1] * len(exchange.answers) for exchange in exchanges]
    np.testing.assert_allclose(np.diff(result.uplink_bits) * AGENTS, up)
    np.testing.assert_allclose(np.diff(result.downlink_bits) * AGENTS, down)
    for exchange in exchanges:
        for data, bits in (exchange.broadcast, *exchange.answers.values()):
            assert len(data) == (bits + 7) // 8


def test_no_single_agent_sends_more_than_2050_bits():
    world = cfrl.MDP.from_env("NoisyGrid-11x11-v0")
    _, exchanges = converse(world, algorithm="fewshot", agents=50, gamma=0.8, seed=0)
    assert max(sum(exchange.answers[agent][1] for exchange in exchanges) for agent in range(50)) <= 2050


@pytest.mark.parametrize(("corrections", "round"), [moment for moment in MOMENTS if moment[1]])
def test_after_its_samples_an_agent_never_looks_at_its_world(corrections, round):
    exchange = recorded(corrections)[1][round]
    elsewhere = dataclasses.replace(WORLD, reward=WORLD.reward + 9, next_state=WORLD.next_state[::-1].copy())
    for index, answer in exchange.answers.items():
        agent = cfrl.Agent(elsewhere, index, **keywords(corrections))
        agent.restore(exchange.agent_states[index])
        assert agent.respond(round, exchange.broadcast) == answer


@given(st.integers(1, 30), st.integers(1, 70), st.booleans(), st.integers(0, 300))
def test_every_entry_has_exactly_one_solver(count, agents, take_turns, round):
    solvers = Solvers(agents, take_turns)
    parts = {agent: range(count)[solvers.part(count, agent, round)] for agent in range(agents)}
    assert [entry for part in parts.values() for entry in part] == list(range(count))
    assert list(solvers.of(count, round)) == [agent for agent, part in parts.items() if part]


def test_the_agents_rounding_errors_average_out():
    past = PastBroadcasts(make_plan(open_grid(7), "fewshot", agents=400, gamma=0.8, seed=0).setup)
    dithers = np.array([past.dither(agent, 2) for agent in range(400)])
    np.testing.assert_allclose(np.mean(np.rint(0.3 + dithers) - dithers, axis=0), 0.3, atol=0.1)


@st.composite
def damaged(draw, payload):
    """Draw random bytes, the payload with a bit flipped, or a sound stream of wild numbers."""
    data, bits = payload
    kind = draw(st.sampled_from(["bytes", "flip", "numbers", "numbers"]))
    if kind == "flip" and bits:
        flipped = int.from_bytes(data, "little") ^ 1 << draw(st.integers(0, bits - 1))
        return flipped.to_bytes(len(data), "little"), bits
    if kind == "bytes":
        data = draw(st.binary(max_size=40))
        return data, max(8 * len(data) - draw(st.integers(0, 7)), 0)
    count, rng = draw(st.sampled_from([2, 6, 8, 24])), np.random.default_rng(draw(st.integers(0, 99)))
    powers = draw(st.lists(st.sampled_from([0, 5, 8, 60, 125, 135, 390]), min_size=1, max_size=2))
    return encode(*(nearest(rng.uniform(-1, 1, count) * 2.0**power) for power in powers))


@pytest.mark.parametrize(("corrections", "round"), MOMENTS)
@settings(max_examples=40)
@given(data=st.data())
@pytest.mark.filterwarnings("ignore:agent . has sent a number above")
def test_the_server_refuses_a_damaged_update_and_changes_nothing_or_stays_finite(corrections, round, data):
    exchange, server = recorded(corrections)[1][round], cfrl.Server(WORLD, **keywords(corrections))
    server.restore(exchange.server_state)
    sender = min(exchange.answers)
    try:
        server.collect(round, exchange.answers | {sender: data.draw(damaged(exchange.answers[sender]))})
    except ValueError as error:
        message = str(error)
    else:
        assert all(np.isfinite(array).all() for array in server.state().values())
        return
    assert f"agent {sender}" in message or "float32" in message
    assert same(server.state(), exchange.server_state)


@pytest.mark.parametrize(("corrections", "round"), MOMENTS)
@settings(max_examples=40)
@given(data=st.data())
def test_an_agent_refuses_a_damaged_broadcast_and_changes_nothing_or_stays_finite(corrections, round, data):
    exchange = recorded(corrections)[1][round]
    index = min(exchange.answers)
    agent = cfrl.Agent(WORLD, index, **keywords(corrections))
    agent.restore(exchange.agent_states[index])
    try:
        agent.respond(round, data.draw(damaged(exchange.broadcast)))
    except ValueError as error:
        message = str(error)
    else:
        assert all(np.isfinite(array).all() for array in agent.state().values())
        return
    assert f"agent {index}" in message or "payload" in message or "float32" in message
    assert same(agent.state(), exchange.agent_states[index])
