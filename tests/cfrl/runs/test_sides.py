import io
import json
from pathlib import Path

import numpy as np
import pytest
from run_cases import CASES, GRID

import cfrl

SAMPLES = Path(__file__).parents[2] / "samples"


def sides(env, **settings):
    """Return a server that has seen no environment, and its agents."""
    envs = env if isinstance(env, list) else [env] * settings["agents"]
    shape = env.feasible if isinstance(env, cfrl.MDP) else cfrl.problems.as_problem(env).feasible.shape
    return cfrl.Server(shape, **settings), [cfrl.Agent(own, i, **settings) for i, own in enumerate(envs)]


def answers(server, agents, round):
    return {
        i: agents[i].respond(round, server.broadcast(round, i)) for i in reversed(server.participants(round))
    }


def finish(server, agents, start=0, stop=None):
    """Return the bits sent up."""
    bits = 0
    for round in range(start, server.rounds if stop is None else stop):
        server.collect(round, payloads := answers(server, agents, round))
        bits += sum(payload.bits for payload in payloads.values())
    return bits


def through_a_file(state):
    np.savez(file := io.BytesIO(), **state)
    return np.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_sides_give_the_table_and_the_bits_of_a_run(case):
    (server, agents), expected = sides(**case), cfrl.run(**case)
    assert finish(server, agents) / len(agents) == expected.uplink_bits[-1]
    assert server.q.tobytes() == expected.q.tobytes()


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_new_sides_go_on_from_saved_states(case):
    server, agents = sides(**case)
    finish(server, agents, stop=2)
    states = [side.state() for side in (server, *agents)]
    finish(server, agents, start=2)  # which must not reach into the states
    new_server, new_agents = sides(**case)
    for side, state in zip((new_server, *new_agents), states, strict=True):
        with through_a_file(state) as file:
            side.restore(file)
    finish(new_server, new_agents, start=2)
    assert new_server.q.tobytes() == server.q.tobytes()


@pytest.mark.parametrize("name", ["dense", "topk", "function", "fedasynq", "fewshot"])
def test_a_bad_update_is_refused_by_its_agent_and_changes_nothing(name):
    server, agents = sides(**CASES[name])
    for round in range(server.rounds):
        good = answers(server, agents, round)
        agent = max(good)
        data, bits = good[agent]
        ones = b"\xff" * max(len(data), 1)
        for bad in [(data[:-1], bits - 8), (data + b"\1", bits + 8), (ones, bits), data, None]:
            with pytest.raises((TypeError, ValueError), match=f"agent {agent}"):
                server.collect(round, good | {agent: bad})
        with pytest.raises(ValueError, match=f"agent {agent} is missing"):
            server.collect(round, {other: good[other] for other in good if other != agent})
        with pytest.raises(ValueError, match="agent 99 takes no part"):
            server.collect(round, good | {99: good[agent]})
        server.collect(round, {np.int64(i): [bytearray(data), bits] for i, (data, bits) in good.items()})
    assert server.q.tobytes() == cfrl.run(**CASES[name]).q.tobytes()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_update_that_is_not_finite_is_refused(value):
    server, agents = sides(**CASES["dense"])
    bad = np.r_[np.zeros(99), value].astype("<f4").tobytes(), 3200
    with pytest.raises(ValueError, match=r"agent 2 .* not finite"):
        server.collect(0, answers(server, agents, 0) | {2: bad})


@pytest.mark.parametrize("name", ["topk", "fedasynq", "fewshot"])
def test_a_broadcast_that_is_cut_or_comes_twice_does_no_harm(name):
    server, agents = sides(**CASES[name])
    for round in range(server.rounds):
        data, bits = server.broadcast(round)
        with pytest.raises(ValueError, match=r"data|refused"):
            agents[server.participants(round)[0]].respond(
                round, (data[:-1] if data else b"\1", abs(bits - 8))
            )
        first = answers(server, agents, round)
        assert answers(server, agents, round) == first
        server.collect(round, first)
    assert server.q.tobytes() == cfrl.run(**CASES[name]).q.tobytes()


def test_an_agent_that_saved_and_died_before_sending_repeats_its_answer():
    server, agents = sides(**CASES["topk"])
    answer, reborn = answers(server, agents, 0)[0], sides(**CASES["topk"])[1][0]
    reborn.restore(agents[0].state())
    assert reborn.respond(0, server.broadcast(0)) == answer


def test_a_restarted_agent_does_not_lose_its_memory_in_silence():
    server, agents = sides(**CASES["topk"])
    finish(server, agents, stop=3)
    with pytest.raises(ValueError, match="agent 1 has missed round 0"):
        sides(**CASES["topk"])[1][1].respond(3, server.broadcast(3))


def test_rounds_out_of_turn():
    server, agents = sides(**CASES["sparsified"])
    old, absent = server.broadcast(0), min(set(range(5)) - set(server.participants(0)))
    with pytest.raises(ValueError, match="takes no part in round 0"):
        agents[absent].respond(0, old)
    finish(server, agents, stop=2)
    with pytest.raises(ValueError, match="cannot go back"):
        agents[server.participants(1)[0]].respond(0, old)
    with pytest.raises(ValueError, match="round must be 2"):
        server.collect(1, {})
    with pytest.raises(ValueError, match="round must be between 0 and 11"):
        server.broadcast(12)


def test_there_is_no_state_between_the_two_exchanges_of_fedasynq():
    server, agents = sides(**CASES["fedasynq"])
    finish(server, agents, stop=1)
    with pytest.raises(ValueError, match="only after every 2 rounds"):
        server.state()


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_refused_state_changes_nothing(case):
    server, agents = sides(**case)
    finish(server, agents, stop=2)
    earlier = [side.state() for side in (server, agents[0])]
    finish(server, agents, start=2, stop=4)
    for side, state in zip((server, agents[0]), earlier, strict=True):
        before = side.state()
        for damaged in state.keys() - {"last_answer", "broadcast"}:  # which may hold any bytes
            with pytest.raises(ValueError, match="state does not fit"):
                side.restore(state | {damaged: np.full((7, 3, 2), np.nan)})
            np.testing.assert_equal(side.state(), before)
    finish(server, agents, start=4)
    assert server.q.tobytes() == cfrl.run(**case).q.tobytes()


def test_the_state_of_another_side_is_refused():
    server, (first, second, *_) = sides(**CASES["topk"])
    state = first.state()
    newer = np.frombuffer(state["header"].tobytes().replace(b'"version": 2', b'"version": 3'), np.uint8)
    for side, wrong, message in [
        (second, state, "does not fit agent 1: it is that of agent 0"),
        (server, state, "does not fit the server"),
        (sides(**CASES["topk"] | {"seed": 4})[1][0], state, "seed was 3, not 4"),
        (first, state | {"memory": np.zeros(3, np.float32)}, "memory must be"),
        (first, state | {"header": newer}, "its version"),
        (first, {}, "it has no 'header'"),
        (first, "state.npz", "must be the dict"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            side.restore(wrong)
    sides(**CASES["topk"] | {"rounds": 99})[1][0].restore(state)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cfrl.Server((25, 4), seed=None), "seed"),
        (lambda: cfrl.Server((0, 4), seed=1), "state"),
        (lambda: cfrl.Server((25.5, 4), seed=1), "the states in env must be"),
        (lambda: cfrl.Server((25, 4), seed=1, checkpoint="run"), "'checkpoint'; only cfrl.run takes it"),
        (lambda: cfrl.Agent(GRID, 1, seed=1).respond(0, (b"cut", 24)), "agent 1 cannot answer .* round 0"),
        (lambda: cfrl.Server(np.zeros((25, 4)), seed=1), "env, as an array"),
        (lambda: cfrl.Server((25, 4), seed=1, compressor="topk", k=101), "k must be between 1 and 100"),
        (lambda: cfrl.Agent(GRID, 3, agents=3, seed=1), "index must be between 0 and 2"),
        (lambda: cfrl.Agent(GRID, 0, seed=1).respond(0, b"data"), "payload must be"),
        (lambda: cfrl.Server(GRID, seed=1).collect(0, []), "payloads must be a dict"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_the_samples_of_version_1_restore():
    server, agents = sides(GRID, agents=1, seed=1, rounds=4, compressor="topk", k=5)
    for side, name in [(server, "server"), (agents[0], "agent")]:
        with np.load(SAMPLES / f"side-1-{name}.npz") as file:
            side.restore(file)
            assert json.loads(file["header"].tobytes())["version"] == 1
            for member in set(file) - {"header"}:
                np.testing.assert_array_equal(side.state()[member], file[member], strict=True)
    finish(server, agents, start=2)
