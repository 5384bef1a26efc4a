"""Everybody who takes part holds the server's W, whatever they have missed."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import cfrl

MDP = cfrl.MDP.from_env("NoisyGrid-5x5-v0")
FATES = st.tuples(*[st.sampled_from(["counts", "absent", "late", "late and restarted"])] * 2)


@settings(max_examples=30)
@given(
    st.lists(FATES, min_size=1, max_size=12),
    st.sampled_from([{"downlink": "rounding"}, {"downlink": "randk", "downlink_k": 30}]),
)
def test_under_any_absence_and_loss(rounds, link):
    keywords = {"agents": 3, "seed": 0, "quorum": 1, "compressor": "sign", "local_epochs": 1, **link}
    keywords |= {"gamma": 0.8}
    server, agents = cfrl.Server(MDP, **keywords), [cfrl.Agent(MDP, i, **keywords) for i in range(3)]
    for round, others in enumerate(rounds):
        fates = dict(enumerate(("counts", *others)))
        answers = {
            i: agents[i].respond(round, server.broadcast(round, i)) for i in fates if fates[i] != "absent"
        }
        server.collect(round, {i: answers[i] for i in answers if fates[i] == "counts"})
        server.restore(server.state())
        for i in answers:
            if fates[i] == "late and restarted":
                state, agents[i] = agents[i].state(), cfrl.Agent(MDP, i, **keywords)
                agents[i].restore(state)
            if fates[i] != "counts":
                agents[i].discard(round)
            np.testing.assert_array_equal(agents[i].state()["held"], server.state()["held"])
