"""`cfrl.evaluate`, and a result that drives an environment."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from runs import Simulated

import cfrl
from gym_noisygrid import NoisyGridEnv


def played(env):
    """Hide the model behind a wrapper that might change the rewards."""
    return wrappers.TransformReward(env, lambda reward: reward)


def test_a_model_gives_the_exact_value():
    rng = np.random.default_rng(0)
    P, R, policy = rng.dirichlet(np.ones(7), (7, 3)), rng.normal(size=(7, 3)), rng.integers(3, size=7)
    truth = np.linalg.solve(np.eye(7) - 0.95 * P[range(7), policy], R[range(7), policy])
    evaluation = cfrl.evaluate(cfrl.MDP.from_arrays(P, R), policy, 0.95)
    np.testing.assert_allclose(evaluation.values, truth, rtol=1e-10)
    assert float(evaluation) == pytest.approx(truth.mean())
    assert (evaluation.interval, evaluation.episodes) == ((evaluation.value,) * 2, 0)
    assert str(evaluation).endswith("(exact)")


def test_a_result_brings_its_own_gamma_and_drives_the_environment():
    env = NoisyGridEnv(["S..", "#.G"])
    result = cfrl.run(env, gamma=0.9, seed=0)
    assert cfrl.evaluate(env, result).value == pytest.approx(0.81)
    assert cfrl.evaluate(env, result, 0.5).value == pytest.approx(0.25)
    state, ends = env.reset(seed=0)[0], []
    for _ in range(3):
        state, _, terminated, _, _ = env.step(result.policy[state])
        ends.append(terminated)
    assert (state, ends) == (5, [False, False, True])


def test_a_result_drives_toy_text():
    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    result = cfrl.run(env, agents=1, rounds=10, learning_rate=1)
    state = env.reset(seed=0)[0]
    for _ in range(6):
        state, reward, *_ = env.step(result.policy[state])
    assert reward == 1


@pytest.mark.parametrize("kind", ["played", "simulated"])
def test_the_interval_covers_the_truth_19_times_in_20(kind):
    env = played(NoisyGridEnv(["S.G"])) if kind == "played" else Simulated(["S.G"])
    if kind == "simulated":
        env.initial_state_distrib = [1, 0, 0]
    found = [cfrl.evaluate(env, [3, 3, 3], 0.8, episodes=10, seed=seed) for seed in range(300)]
    low, high = np.array([evaluation.interval for evaluation in found]).T
    assert 0.9 < np.mean((low < 0.8) & (high > 0.8)) < 0.99
    assert (found[0].values, found[0].episodes) == (None, 10)
    assert found[0].value == cfrl.evaluate(env, [3, 3, 3], 0.8, episodes=10, seed=0).value != found[1].value


def test_a_simulator_starts_where_its_reset_does():
    class Counter:
        observation_space, action_space = spaces.Discrete(3), spaces.Discrete(1)

        def reset(self, seed=None):
            return 1, {}

        def sample_all(self, rng):
            return [[1], [2], [2]], [[1], [10], [100]], [[False], [False], [True]]

    assert cfrl.evaluate(Counter(), [0, 0, 0], 0.5).interval == (60, 60)


def test_a_reset_that_cannot_tell_the_start_is_warned_of():
    class Table:
        def __init__(self):
            self.P = [[[(1.0, 0, 0.0, True)]], [[(1.0, 0, 1.0, True)]]]

    class OldStyle(Table):
        def reset(self):
            return 1

    assert cfrl.evaluate(Table(), [0, 0]).value == 0.5
    with pytest.warns(RuntimeWarning, match="OldStyle are taken to start in any state"):
        assert cfrl.evaluate(OldStyle(), [0, 0]).value == 0.5


def test_a_rollout_ends_where_the_environment_truncates():
    env = played(NoisyGridEnv(["S.G"], noise_std=0, max_steps=2))
    assert cfrl.evaluate(env, [0, 0, 0], 0.5, episodes=2).value == -1.5


def test_cutting_rollouts_short_is_warned_of():
    env = played(NoisyGridEnv(["S.G"], noise_std=0, max_steps=None))
    assert cfrl.evaluate(env, [0, 0, 0], 0.5, episodes=2).value == pytest.approx(-2, abs=1e-5)
    with pytest.warns(UserWarning, match="max_steps=2 cut 5 of 5 rollouts"):
        assert cfrl.evaluate(env, [0, 0, 0], 0.5, episodes=5, max_steps=2).value == -1.5


def test_a_list_gives_the_mean_over_its_worlds():
    envs, policy = [NoisyGridEnv(slip=0.1), NoisyGridEnv(slip=0.3)], cfrl.solve(NoisyGridEnv()).argmax(axis=1)
    first, second = (cfrl.evaluate(env, policy) for env in envs)
    both = cfrl.evaluate([*envs, envs[0]], policy)
    assert both.value == pytest.approx((2 * first.value + second.value) / 3)
    assert both.values == pytest.approx((2 * first.values + second.values) / 3)


@pytest.mark.parametrize(
    ("policy", "keywords", "message"),
    [
        ([0, 0, 0], {}, "2 actions, one a state"),
        (np.zeros((2, 2)), {}, "for a Q-table, pass q.argmax"),
        ([0, 2], {}, "policy must hold integers from 0 to 1"),
        ([0, 1], {}, "infeasible action 1 in state 1"),
        ([0, 0], {"gamma": 1.1}, "gamma must be"),
        ([0, 0], {"episodes": 1}, "episodes must be at least 2"),
    ],
)
def test_wrong_arguments_are_named(policy, keywords, message):
    mdp = cfrl.MDP.from_arrays(np.full((2, 2, 2), 0.5), [[0, 0], [0, -np.inf]])
    with pytest.raises(ValueError, match=message):
        cfrl.evaluate(mdp, policy, **keywords)
