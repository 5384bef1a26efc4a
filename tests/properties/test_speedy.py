"""Speedy's tables: without noise none strays further from Q*, and both ends of each link hold the same."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from random_mdps import mdps

import cfrl

FATES = ["counts", "absent", "late", "late and restarted"]
ROUNDS = st.lists(st.tuples(*[st.sampled_from(FATES)] * 3), min_size=1, max_size=12)
LINKS = [{}, {"compressor": "topk", "k": 1}, {"compressor": "randk", "k": 1, "downlink": "sign"}]


def play(mdp, rounds, **keywords):
    """Yield the server's state after each round, with those of the agents and of the ones that were asked."""
    keywords |= {"algorithm": "speedy", "agents": 3, "seed": 0, "quorum": 1, "rounds": 99, "samples": 500}
    keywords.setdefault("gamma", 0.8)
    server, agents = cfrl.Server(mdp, **keywords), [cfrl.Agent(mdp, i, **keywords) for i in range(3)]
    for round, fates in enumerate(rounds):
        if "counts" not in fates:
            fates = (*fates[: round % 3], "counts", *fates[round % 3 + 1 :])
        asked = [i for i in range(3) if fates[i] != "absent"]
        answers = {i: agents[i].respond(round, server.broadcast(round, i)) for i in asked}
        server.collect(round, {i: answers[i] for i in asked if fates[i] == "counts"})
        for i in asked:
            if fates[i] == "late and restarted":
                state, agents[i] = agents[i].state(), cfrl.Agent(mdp, i, **keywords)
                agents[i].restore(state)
            if fates[i] != "counts":
                agents[i].discard(round)
        yield server.state(), [agent.state() for agent in agents], asked


@settings(max_examples=40)
@given(mdps(deterministic=True, noise=False), ROUNDS, st.sampled_from([0.3, 0.9]), st.data())
def test_without_noise_the_largest_distance_of_w_and_every_g_never_grows(mdp, rounds, gamma, data):
    k, downlink_k = (data.draw(st.integers(1, mdp.feasible.size)) for _ in range(2))
    q0 = np.random.default_rng(data.draw(st.integers(0, 99))).uniform(-20, 20, mdp.feasible.shape)
    links = {"compressor": "topk", "k": k, "downlink": "topk", "downlink_k": downlink_k}
    feasible, q_star = mdp.feasible.ravel(), cfrl.solve(mdp, gamma).ravel()
    largest = np.abs(q0.ravel() - q_star)[feasible].max()
    for server, _, _ in play(mdp, rounds, gamma=gamma, q0=q0, **links):
        distance = np.abs(np.vstack([server["held"], server["claims"]]) - q_star)[:, feasible].max()
        assert distance <= largest + 1e-4
        largest = distance


@settings(max_examples=40)
@given(mdps(), ROUNDS, st.sampled_from(LINKS), st.sampled_from([0, 0.4]))
def test_server_and_agents_hold_the_same_w_and_g_under_any_absence_and_loss(mdp, rounds, links, dropout):
    for server, agents, asked in play(mdp, rounds, dropout=dropout, **links):
        np.testing.assert_array_equal([agent["tracked"] for agent in agents], server["claims"])
        for i in asked:
            np.testing.assert_array_equal(agents[i]["held"], server["held"])
