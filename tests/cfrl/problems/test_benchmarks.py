"""Garnets, RandomMDP and WindyCliff, and a policy's value in each agent's world."""

import json

import gymnasium
import numpy as np
import pytest
from commands import mistake, output
from scipy import sparse

import cfrl

NAMES = ["Garnet", "RandomMDP", "WindyCliff"]


def matrix(mdp):
    return sparse.csr_array(
        (mdp.probability, mdp.next_state, mdp.offsets), (mdp.feasible.size, mdp.states)
    ).toarray()


@pytest.mark.parametrize("name", NAMES)
def test_heterogeneity_mixes_a_shared_world_with_each_agents_own(name):
    shared, mixed, own = (
        np.array([matrix(w) for w in cfrl.benchmark(name, heterogeneity=k)]) for k in (0, 0.3, 1)
    )
    assert (shared == shared[0]).all()
    assert len({world.tobytes() for world in own}) == 5
    np.testing.assert_allclose(mixed, 0.7 * shared + 0.3 * own, atol=1e-15)
    prints = [
        [w.fingerprint for w in cfrl.benchmark(name, agents=n, seed=s)] for n, s in ((2, 0), (3, 0), (2, 1))
    ]
    assert prints[0] == prints[1][:2] != prints[2]


def test_a_garnet_has_its_branching_and_no_favourite_state():
    P = matrix(cfrl.benchmark("Garnet", heterogeneity=0, states=6, actions=500, branching=4)[0])
    assert ((P > 0).sum(axis=1) == 4).all()
    np.testing.assert_allclose(P.mean(axis=0), 1 / 6, atol=0.015)


def test_a_random_mdps_own_moves_are_those_that_the_shared_one_lacks():
    shared, own = (matrix(cfrl.benchmark("RandomMDP", heterogeneity=k)[0]) for k in (0, 1))
    assert shared.shape == (25, 5)
    assert ((shared > 0) != (own > 0)).all()


def test_the_windy_cliff():
    world = cfrl.benchmark("WindyCliff", heterogeneity=0)[0]
    P = matrix(world).reshape(16, 4, 16)
    assert (P[9, 3, 10], P[9, 3, 13], P[9, 1, 13]) == pytest.approx((5 / 6, 1 / 6, 1))
    assert P[13:, :, 12] == pytest.approx(1)
    assert world.start[12] == 1
    np.testing.assert_allclose(cfrl.solve(world, 0)[:, 0], [-1] * 13 + [-100, -100, 100])


def test_by_agent_is_the_value_in_each_world_and_not_in_the_average():
    worlds = cfrl.benchmark("WindyCliff", heterogeneity=1)
    policy = cfrl.solve(worlds, 0.95).argmax(axis=1)
    evaluation = cfrl.evaluate(worlds, policy, 0.95)
    rewards = np.array([-1] * 13 + [-100, -100, 100])
    chains = [matrix(world)[4 * np.arange(16) + policy] for world in worlds]
    expected = [np.linalg.solve(np.eye(16) - 0.95 * chain, rewards)[12] for chain in chains]
    np.testing.assert_allclose(evaluation.by_agent, expected)
    assert evaluation.value == pytest.approx(np.mean(expected))
    np.testing.assert_allclose(cfrl.evaluate([worlds[1]] * 3, policy, 0.95).by_agent, [expected[1]] * 3)


def test_by_agent_from_rollouts():
    lake = gymnasium.make("FrozenLake-v1", desc=["SG"], is_slippery=False)
    lakes = [gymnasium.wrappers.TransformReward(lake, lambda reward, i=i: i * reward) for i in range(6)]
    assert cfrl.evaluate(lakes, [2, 2], episodes=2, seed=0).by_agent.tolist() == list(range(6))


def test_the_command_line():
    printed = json.loads(output("run RandomMDP --agents 3 --env-kwarg heterogeneity=0.8 --seed 1 --json"))
    result = cfrl.run(cfrl.benchmark("RandomMDP", agents=3, heterogeneity=0.8), seed=1)
    assert (printed["env"], printed["rmse"]) == ("RandomMDP", result.rmse[-1])
    assert "got 'branches'; did you mean 'branching'" in mistake("solve Garnet --env-kwarg branches=2")
    assert "heterogeneity must be in [0, 1]" in mistake("solve Garnet --env-kwarg heterogeneity=2")
    assert "GB" in mistake("solve RandomMDP --env-kwarg states=1000000")
    assert "did you mean 'WindyCliff'" in mistake("solve windycliff")
