"""`secure=True`, as a user meets it: in a run, and between a Server and its Agents."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

import cfrl

GRID = "NoisyGrid-5x5-v0"
SMALL = {"agents": 5, "rounds": 6, "seed": 1}


@dataclass(frozen=True)
class Halving(cfrl.Algorithm):
    sees: int = 1

    def local(self, q, agents):
        return agents.sample().bellman(q) - q

    def combine(self, q, updates, server):
        assert len(updates) == self.sees
        return q + updates.mean(axis=0) / 2


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"participation": 0.6},
        {"downlink": "topk", "downlink_k": 30},
        {"dropout": 0.3, "quorum": 3},
        {"dropout": 0.3, "quorum": 3, "error_feedback": True, "downlink": "sign", "participation": 0.8},
        {"algorithm": "fedasynq", "averaging": "equal"},
    ],
    ids=str,
)
def test_the_table_is_the_plain_runs(settings):
    plain, secure = (cfrl.run(GRID, **SMALL, **settings, secure=flag) for flag in (False, True))
    assert np.abs(plain.q).max() > 0.01
    np.testing.assert_allclose(secure.q, plain.q, rtol=0, atol=1e-6)
    assert (secure.engine, secure.rounds, "secure sum" in str(secure)) == ("local", 6, True)
    assert secure.uplink_bits[-1] > 2 * plain.uplink_bits[-1]
    assert (cfrl.run(GRID, **secure.config).q == secure.q).all()


def test_an_own_algorithm_sees_only_the_mean():
    secure = cfrl.run(GRID, Halving(sees=1), **SMALL, secure=True)
    np.testing.assert_allclose(secure.q, cfrl.run(GRID, Halving(sees=5), **SMALL).q, rtol=0, atol=1e-6)


def test_a_checkpoint_resumes_and_holds_no_key(tmp_path):
    keywords = SMALL | {"secure": True, "dropout": 0.2}
    cfrl.run(GRID, **keywords | {"rounds": 3}, checkpoint=tmp_path / "run")
    with np.load(tmp_path / "run") as file:
        assert {name.rpartition("/")[2] for name in file} == {
            *("header", "history", "q_star", "q", "answered"),
            *("mask_scale", "samples_each", "masked_in", "scaled_in", "memory", "unsent"),
        }
    assert (cfrl.run(GRID, **keywords, checkpoint=tmp_path / "run").q == cfrl.run(GRID, **keywords).q).all()


def sides(**settings):
    settings = SMALL | settings
    return cfrl.Server((25, 4), **settings), [cfrl.Agent(GRID, i, **settings) for i in range(5)]


def exchange(server, agents, round, who):
    return {i: agents[i].respond(round, server.broadcast(round, i)) for i in who}


def plain_table(who):
    server, agents = sides(quorum=3)
    server.collect(0, exchange(server, agents, 0, who))
    return server.q


@pytest.mark.parametrize("first_gone", range(5))
@pytest.mark.parametrize("second_gone", range(5))
def test_a_round_survives_agents_that_leave_at_any_step(first_gone, second_gone):
    server, agents = sides(secure=True, quorum=3)
    left = [[i for i in range(5) if step < {0: first_gone, 3: second_gone}.get(i, 5)] for step in range(5)]
    for step, who in enumerate(left):
        server.collect(step, exchange(server, agents, step, who))
    np.testing.assert_allclose(server.q, plain_table(left[2]), rtol=0, atol=1e-7)


@pytest.mark.parametrize("failing", range(5))
def test_below_the_threshold_nothing_goes_on(failing):
    server, agents = sides(secure=True, quorum=3)
    for step in range(failing):
        server.collect(step, exchange(server, agents, step, range(5)))
    with pytest.raises(ValueError, match="at least quorum=3"):
        server.collect(failing, exchange(server, agents, failing, [1, 2]))
    assert not server.q.any()


def test_a_late_message_is_refused_and_its_own_mask_stays_secret():
    server, agents = sides(secure=True, quorum=3)
    for step in range(2):
        server.collect(step, exchange(server, agents, step, range(5)))
    masked = exchange(server, agents, 2, range(5))
    server.collect(2, {i: masked[i] for i in range(4)})
    tags = exchange(server, agents, 3, range(4))
    with pytest.raises(ValueError, match="agent 4 takes no part"):
        server.collect(3, tags | {4: masked[4]})
    # A server that now says that it has all five terms gets no second confirmation.
    with pytest.raises(ValueError, match="cannot go back"):
        agents[0].respond(3, (bytes([0b11111000]), 8))


@pytest.mark.parametrize("quorum", [None, 3])
def test_a_message_looks_like_noise_and_a_restart_changes_its_masks(quorum):
    words = []
    for _ in range(2):
        server, agents = sides(secure=True, quorum=quorum)
        for step in range(2 if quorum else 1):
            server.collect(step, exchange(server, agents, step, range(5)))
        masked = exchange(server, agents, step + 1, range(5))
        words.append(np.frombuffer(b"".join(data for data, _ in masked.values()), np.uint8))
    assert (words[0] == words[1]).mean() < 0.02
    # Keys come from the operating system, so the bar is one that noise misses once in 1e9 runs.
    assert stats.chisquare(np.bincount(words[0], minlength=256)).pvalue > 1e-9


def test_the_bits_are_those_of_the_real_messages():
    server, agents = sides(secure=True, quorum=3, rounds=2)
    up = down = 0
    for step in range(server.rounds):
        down += sum(8 * len(server.broadcast(step, i).data) for i in range(5))
        server.collect(step, answers := exchange(server, agents, step, range(5)))
        up += sum(8 * len(data) for data, _ in answers.values())
    result = cfrl.run(GRID, **SMALL | {"rounds": 2}, secure=True, quorum=3)
    assert (up / 5, down / 5) == (result.uplink_bits[-1], result.downlink_bits[-1])
    assert result.total_saving < 0.5


@pytest.mark.parametrize("step", range(5))
def test_a_damaged_answer_names_its_agent_and_changes_nothing(step):
    server, agents = sides(secure=True, quorum=3)
    for round in range(5):
        good = exchange(server, agents, round, range(5))
        for data in (good[2].data[:-1], good[2].data + b"\0") if round == step else ():
            with pytest.raises(ValueError, match="agent 2"):
                server.collect(round, good | {2: (data, 8 * len(data))})
        server.collect(round, good)
    np.testing.assert_allclose(server.q, plain_table(range(5)), rtol=0, atol=1e-7)


def test_an_update_beyond_a_limit_that_was_given_is_refused():
    rich = cfrl.MDP.from_arrays([[[1.0]]], [[1e9]])
    with pytest.raises(ValueError, match=r"agent 0.*overflow.*raise secure_limit"):
        cfrl.run(rich, **SMALL, secure=True, secure_limit=1e6)
    masked = cfrl.run(rich, **SMALL, secure=True, secure_limit=1e9)
    assert masked.q == pytest.approx(cfrl.run(rich, **SMALL).q)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"compressor": "topk", "k": 5}, "must be 'rounding' or 'none'"),
        ({"agents": 1}, "at least 2 agents"),
        ({"participation": 0.1}, "at least 2 agents"),
        ({"agents": 4, "quorum": 2}, "quorum must be at least 3"),
        ({"algorithm": "fedasynq"}, "averaging='equal'"),
        ({"secure": "yes"}, "secure must be True or False"),
    ],
)
def test_what_cannot_be_hidden_is_refused(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cfrl.run(GRID, **SMALL | {"secure": True} | settings)
