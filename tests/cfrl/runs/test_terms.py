"""What a `Server` and an `Agent` on a user's own transport can find out about each other."""

import json

import gymnasium
import numpy as np
import pytest

import cfrl
from cfrl.compressors import Identity, TopK

GRID = "NoisyGrid-5x5-v0"


@pytest.mark.parametrize(
    ("there", "here", "words"),
    [
        ({"gamma": 0.9}, {}, "gamma is 0.99 here, and 0.9 there"),
        (
            {"compressor": "randk", "k": 5},
            {"compressor": "topk", "k": 4},
            "'topk' here, and 'randk' there; .*k is 4",
        ),
        ({}, {"seed": 1}, "seed is 1 here, and 0 there"),
        ({"q0": np.ones((25, 4))}, {"q0": np.zeros((25, 4))}, "q0 is '<array"),
        ({"algorithm": "speedy"}, {}, "algorithm is 'compfedrl' here, and 'speedy' there$"),
    ],
)
def test_a_difference_is_named(there, here, words):
    terms = cfrl.Server((25, 4), agents=2, seed=0, **there).terms()
    cfrl.Agent(GRID, 1, agents=2, seed=0, **there).check(terms)
    with pytest.raises(ValueError, match=f"agent 1 does not fit the server: .*{words}"):
        cfrl.Agent(GRID, 1, **{"agents": 2, "seed": 0} | here).check(terms)


def test_a_server_without_the_mask_is_asked_for_it():
    agent = cfrl.Agent(cfrl.MDP.from_arrays([[[1], [1]]], [[-1, -np.inf]]), 0, agents=1, seed=0)
    with pytest.raises(ValueError, match="give the server the mask of feasible pairs"):
        agent.check(cfrl.Server((1, 2), agents=1, seed=0).terms())
    agent.check(cfrl.Server(np.array([[True, False]]), agents=1, seed=0).terms())


def test_terms_of_another_release_or_of_nothing():
    agent, terms = cfrl.Agent(GRID, 0, agents=1, seed=0), cfrl.Server((25, 4), agents=1, seed=0).terms()
    with pytest.raises(ValueError, match=r"the release of CompFedRL is .* here, and '0\.0' there"):
        agent.check(json.dumps(json.loads(terms) | {"release": "0.0"}))
    for junk in (b"", b"[]", b"{}", terms[:-1], json.dumps(json.loads(terms) | {"settings": 3})):
        with pytest.raises(ValueError, match="these are not the terms of the server"):
            agent.check(junk)


@pytest.mark.parametrize("compressor", [Identity(), TopK(1)])
def test_an_absurd_update_names_its_agent(compressor):
    payloads = {0: compressor.encode([0.1]), 1: compressor.encode([1e30])}
    with pytest.warns(RuntimeWarning, match="agent 1 has sent a number above"):
        cfrl.Server((1, 1), agents=2, seed=0, compressor=compressor).collect(0, payloads)
    server = cfrl.Server((1, 1), agents=2, seed=0, compressor=compressor, max_update=10)
    with pytest.raises(ValueError, match=r"agent 1 .* max_update is 10"):
        server.collect(0, payloads)
    assert server.q.tolist() == [[0]]


class Till(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(1)
    pay, steps = 1, 0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, self.pay, True, False, {}


@pytest.mark.parametrize(("copy", "steps", "value"), [({}, 0, 1), ({"copy": False}, 1000, 5)])
def test_an_agent_steps_the_very_environment_if_asked(copy, steps, value):
    settings = {"agents": 1, "seed": 0, "averaging": "equal", "learning_rate": 1, "server_rate": 1}
    env, server = Till(), cfrl.Server((1, 1), "fedasynq", **settings)
    agent = cfrl.Agent(env, 0, "fedasynq", **settings, **copy)
    env.pay = 5
    server.collect(0, {0: agent.respond(0, server.broadcast(0))})
    assert (env.steps, server.q.tolist()) == (steps, [[value]])
