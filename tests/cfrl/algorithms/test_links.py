"""A compressed downlink, lost answers and quorums."""

import numpy as np
import papers
import pytest
from run_cases import GRID, Ring, assert_same, stop_at
from runs import COMPRESSORS, PROBLEMS

import cfrl
from cfrl.compressors import Function, Identity, TopK

SMALL = {"agents": 5, "seed": 3, "rounds": 12, "learning_rate": 0.1}
TOP_5 = {"compressor": "topk", "k": 5, "downlink": "topk", "downlink_k": 5}
ONE = cfrl.MDP.from_arrays([[[1.0]]], [[1.0]])


def down(name):
    return {
        "downlink" if key == "compressor" else f"downlink_{key}": value
        for key, value in COMPRESSORS[name].items()
    }


def sides(env, **settings):
    return cfrl.Server(env, **settings), [cfrl.Agent(env, i, **settings) for i in range(settings["agents"])]


@pytest.mark.parametrize("name", COMPRESSORS)
@pytest.mark.parametrize("problem", ["no noise", "infeasible"])
def test_every_compressor_works_on_the_downlink(name, problem):
    keywords = {"agents": 4, "seed": 0, "rounds": 600, "local_epochs": 1, "learning_rate": 0.03}
    whole, result = (papers.run(PROBLEMS[problem], **keywords, **link) for link in ({}, down(name)))
    assert result.rmse[-1] < 1.5 * whole.rmse[-1] + 0.02 * whole.rmse[0]
    assert (result.downlink_bits[-1] < whole.downlink_bits[-1] / 3) == (name != "none")
    assert result.total_saving == pytest.approx(whole.total_bits[-1] / result.total_bits[-1])
    assert_same(result, papers.run(PROBLEMS[problem], **result.config))


def test_agents_learn_from_what_they_hold_and_the_result_is_the_servers_table():
    # Two states that loop, paying 2 and 1. With gamma = 0 an update is the reward less what agents hold.
    loops = cfrl.MDP.from_arrays([[[1, 0]], [[0, 1]]], [2, 1])
    keywords = {"gamma": 0, "agents": 1, "learning_rate": 1, "server_rate": 1, "local_epochs": 1}
    tables = []
    result = papers.run(
        loops, rounds=3, downlink=TopK(1), callback=lambda _, q: tables.append(q.ravel().tolist()), **keywords
    )
    # W is (0, 0), then (2, 0), then (2, 2).
    assert tables == [[2, 1], [2, 2], [2, 1]]
    assert result.total_bits.tolist() == [0, 97, 194, 291]


@pytest.mark.parametrize(
    "settings",
    [
        TOP_5 | {"participation": 0.4},
        {"downlink": "sign", "participation": 0.2, "dropout": 0.3, "rounds": 60},
        {"downlink": "topk", "downlink_k": 40, "participation": 0.4},  # W whole is soon the shorter
        {"downlink": Function(lambda v: v / 2, bits=100), "participation": 0.4},
        TOP_5
        | {"algorithm": "fedasynq", "local_steps": 37, "participation": 0.6, "dropout": 0.3, "quorum": 2},
    ],
    ids=str,
)
def test_sides_checkpoints_and_a_run_agree_and_catching_up_is_counted(settings, tmp_path):
    keywords, bits = papers.settings(**SMALL | settings), 0
    expected, (server, agents) = papers.run(GRID, **keywords), sides(GRID, **keywords)
    for round in range(server.rounds):
        messages = {i: server.broadcast(round, i) for i in server.participants(round)}
        server.collect(round, {i: agents[i].respond(round, message) for i, message in messages.items()})
        bits += sum(message.bits for message in messages.values())
        assert max(message.bits for message in messages.values()) <= 8 + 32 * 100
    assert (server.q.tobytes(), bits / 5) == (expected.q.tobytes(), expected.downlink_bits[-1])
    papers.run(GRID, **keywords, checkpoint=tmp_path / "run", callback=stop_at(7))
    assert_same(papers.run(GRID, **keywords, checkpoint=tmp_path / "run"), expected)


def test_an_agent_that_missed_rounds_gets_each_of_them():
    server, agents = sides(GRID, **SMALL, **TOP_5, quorum=1)
    for round in range(3):
        server.collect(round, {0: agents[0].respond(round, server.broadcast(round, 0))})
    # 5 entries of 39 bits are 25 bytes, and each has a byte for its length.
    assert (server.broadcast(3, 0).bits, server.broadcast(3, 1).bits) == (195, 8 + 4 * 26 * 8)
    with pytest.raises(ValueError, match=r"broadcast\(round, agent\)"):
        server.broadcast(3)
    data = server.broadcast(3, 1).data
    for damaged in (data[:-1], data[:-26], b"\2" + data[1:], b"", b"\1" + b"\xff" * 99):
        with pytest.raises(ValueError, match="agent 1 cannot answer"):
            agents[1].respond(3, (damaged, 8 * len(damaged)))
    for i in (0, 1):
        agents[i].respond(3, server.broadcast(3, i))
    assert agents[0].state()["held"].tobytes() == agents[1].state()["held"].tobytes()


def test_a_lost_answer_costs_its_bits_and_is_lost_as_often_as_stated():
    keywords = {"agents": 1, "seed": 0, "rounds": 4000, "local_epochs": 1}
    lossy, whole = papers.run(GRID, dropout=0.3, **keywords), papers.run(GRID, **keywords)
    assert lossy.total_bits[-1] == whole.total_bits[-1]
    assert np.mean(lossy.update_size[1:] == 0) == pytest.approx(0.3, abs=0.03)
    quorate = papers.run(GRID, **keywords | {"agents": 2}, dropout=0.3, quorum=2)
    assert np.mean(quorate.update_size[1:] == 0) == pytest.approx(1 - 0.7**2, abs=0.03)


@pytest.mark.parametrize("compressor", [Identity(), Function(lambda v: v, bits=32)], ids=["kernel", "own"])
def test_a_discarded_answer_is_sent_again_with_the_next(compressor):
    keywords = {"agents": 2, "seed": 0, "gamma": 0, "learning_rate": 1, "server_rate": 0.5, "local_epochs": 1}
    keywords |= {"quorum": 1, "compressor": compressor, "error_feedback": True}
    server, agents = sides(ONE, **keywords)
    answers = [agent.respond(0, server.broadcast(0)) for agent in agents]
    server.collect(0, {0: answers[0]})
    reborn = cfrl.Agent(ONE, 1, **keywords)
    reborn.restore(agents[1].state())
    reborn.discard(0)
    reborn.discard(0)
    assert server.q.item() == 0.5
    said = [
        Identity().decode(agent.respond(1, server.broadcast(1)).data, 1).item()
        for agent in (agents[0], reborn)
    ]
    assert said == [0.5, 1 + 0.5]
    with pytest.raises(ValueError, match="too late"):
        reborn.discard(0)


def test_what_dropout_takes_stays_in_the_error_memory():
    # With gamma = 0 and so small a step, every update is all but 1e-6, and none may go missing.
    keywords = {
        "agents": 1,
        "seed": 0,
        "gamma": 0,
        "learning_rate": 1e-6,
        "server_rate": 1,
        "local_epochs": 1,
    }
    result = papers.run(ONE, **keywords, rounds=200, dropout=0.5, error_feedback=True)
    last_arrival = np.flatnonzero(result.update_size)[-1]
    assert result.q.item() == pytest.approx(1e-6 * last_arrival, rel=1e-3)


def test_a_quorum_takes_the_mean_of_those_who_answered():
    server = cfrl.Server((1, 1), agents=3, seed=0, quorum=2, server_rate=1)
    with pytest.raises(ValueError, match="at least quorum=2"):
        server.collect(0, {1: Identity().encode([1])})
    server.collect(0, {0: Identity().encode([1]), 2: Identity().encode([4])})
    assert server.q.item() == 2.5


def test_fedasynq_weighs_those_who_reported_when_others_are_away():
    keywords = papers.settings("fedasynq", seed=1, local_steps=50, learning_rate=0.1, rounds=3)
    server, agents = sides(GRID, agents=4, quorum=2, **keywords)
    for round in range(6):
        server.collect(round, {i: agents[i].respond(round, server.broadcast(round, i)) for i in (0, 1)})
    np.testing.assert_allclose(server.q, papers.run(GRID, agents=2, **keywords).q, rtol=0, atol=1e-6)


def test_a_link_that_is_not_compressed_claims_no_saving():
    assert "; no fewer up" in str(papers.run(GRID, **SMALL, downlink="sign"))


def test_fedasynqs_saving_counts_the_visit_counts_on_both_sides():
    keywords = {"algorithm": "fedasynq", "rounds": 20, "seed": 0}
    whole, result = (
        papers.run("NoisyGrid-5x5-v0", **keywords),
        papers.run("NoisyGrid-5x5-v0", compressor="topk", k=5, **keywords),
    )
    assert "4.8 times fewer up" in str(result)
    assert (whole.total_saving, result.total_saving) == pytest.approx(
        (1, whole.total_bits[-1] / result.total_bits[-1])
    )


def test_a_checkpoint_records_the_settings_that_were_not_given(tmp_path):
    result = papers.run(Ring(), **SMALL, checkpoint=tmp_path / "run")
    assert (result.config["downlink"], result.config["dropout"]) == ("none", 0)
    papers.run(Ring(), **SMALL, checkpoint=tmp_path / "run", downlink="none", dropout=0)
    with pytest.raises(ValueError, match="downlink was 'none', not 'sign'"):
        papers.run(Ring(), **SMALL, checkpoint=tmp_path / "run", downlink="sign")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"downlink": "topk"}, "downlink 'topk' needs downlink_k"),
        ({"downlink": "topk", "downlink_k": 101}, "downlink_k must be between 1 and 100"),
        ({"downlink_k": 5}, "downlink 'none' takes no downlink_k"),
        ({"downlink": "top"}, "downlink must be one of"),
        ({"downlink": Function(lambda v: v, bits=1, unbiased=True)}, "downlink must bring a vector nearer"),
        ({"dropout": 1}, r"dropout must be in \[0, 1\)"),
        ({"quorum": 5, "dropout": 0.7}, "quorum=5 is out of reach: with dropout=0.7, 1.5 of a round's 5"),
        ({"quorum": 3, "participation": 0.4}, "quorum must be between 1 and 2"),
    ],
)
def test_bad_arguments(keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        papers.run(GRID, **SMALL, **keywords)
