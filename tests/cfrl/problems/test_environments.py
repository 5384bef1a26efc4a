"""Gymnasium environments as models, and those that must not be taken for one."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import papers
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv
from toy_text import TAXI

import cfrl
from cfrl import MDP
from gym_noisygrid import NoisyGridEnv

TOY_TEXT = ["FrozenLake-v1", "FrozenLake8x8-v1", TAXI]
TOY_TEXT += [name for name in gymnasium.registry if name.startswith("CliffWalking")]


def value_iteration(env, gamma):
    table, q = env.unwrapped.P, np.zeros((env.observation_space.n, env.action_space.n))
    rows = [(s, a, *outcome) for s in table for a in table[s] for outcome in table[s][a]]
    state, action, probability, to, reward, ends = map(np.array, zip(*rows, strict=True))
    for _ in range(400):
        values, q = q.max(axis=1), np.zeros_like(q)
        np.add.at(q, (state, action), probability * (reward + gamma * ~ends * values[to]))
    return q


@pytest.mark.parametrize("name", TOY_TEXT)
def test_toy_text_is_solved_and_learnt_on_the_fused_kernel(name):
    truth = value_iteration(gymnasium.make(name), 0.9)
    np.testing.assert_allclose(cfrl.solve(name, 0.9), truth, rtol=0, atol=1e-10)
    rates = np.geomspace(0.5, 0.005, 400)
    result = cfrl.run(name, gamma=0.9, agents=20, rounds=400, learning_rate=rates, seed=0)
    assert result.engine == "fused"
    assert np.sqrt(np.mean((result.q - truth) ** 2)) < 0.02 * result.rmse[0]


def test_taxi_does_not_bootstrap_past_the_end():
    mdp = MDP.from_env(TAXI)
    assert mdp.start @ cfrl.solve(mdp, 0.99).max(axis=1) == pytest.approx(6.3275, abs=5e-5)


def test_a_fickle_passenger_has_no_model_but_can_be_played():
    env = gymnasium.make(TAXI)
    env.unwrapped.fickle_passenger = True
    for use in (MDP.from_env, cfrl.solve, papers.run):
        with pytest.raises(ValueError, match=r"fickle_passenger=True.*not what its step does.*fedasynq"):
            use(env)


def test_a_time_limit_is_not_a_terminal_state():
    limited = wrappers.TimeLimit(FrozenLakeEnv(), 3)
    assert MDP.from_env(limited).max_steps == 3
    np.testing.assert_array_equal(cfrl.solve(limited, 0.9), cfrl.solve(FrozenLakeEnv(), 0.9))


def test_both_rewards_of_one_next_state_are_sampled():
    cliff = SimpleNamespace(P={0: {0: [(0.75, 0, -1, False), (0.25, 0, -100, False)]}})
    one_draw = {"gamma": 0, "agents": 1, "local_epochs": 1, "learning_rate": 1, "server_rate": 1}
    draws = []
    cfrl.run(cliff, rounds=2000, seed=0, callback=lambda _, q: draws.append(q.item()), **one_draw)
    assert set(draws) == {-1, -100}
    assert draws.count(-100) == pytest.approx(500, abs=100)


def test_a_p_of_lists_where_an_action_has_no_outcomes():
    env = SimpleNamespace(P=[[[(1.0, 1, 1, False)], []], [[(1.0, 1, 2, True)], [(1.0, 0, 0, False)]]])
    np.testing.assert_allclose(cfrl.solve(env, 0.5), [[2, -np.inf], [2, 1]])


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        ([(0.5, 0, 0, False)], r"\(s, a\) = \(0, 1\) sum to 0.5"),
        ([(1.0, 1, 0, False)], r"\(0, 1\) has the next state 1"),
        ([(1.0, 0.5, 0, False)], r"\(0, 1\) has the next state 0.5"),
        ([(1.0, 0, 0)], r"P\[0\]\[1\] must be a list of \(probability, next state, reward, terminated\)"),
    ],
)
def test_a_wrong_p_is_refused(outcomes, message):
    with pytest.raises(ValueError, match=message):
        cfrl.solve(SimpleNamespace(P={0: {0: [(1.0, 0, 0, False)], 1: outcomes}}))


def test_an_environment_and_its_mdp_give_the_same_run():
    env = gymnasium.make("NoisyGrid-5x5w-v0", slip=0.2, noise_std=0.3, max_steps=9)
    for algorithm in ("compfedrl", "fedasynq"):
        one, other = (
            cfrl.run(form, algorithm, agents=2, rounds=5, seed=0) for form in (env, MDP.from_env(env))
        )
        np.testing.assert_array_equal(one.q, other.q)


def test_wrappers_that_only_watch_keep_the_model():
    env = wrappers.RecordEpisodeStatistics(gymnasium.make("FrozenLake-v1"))
    assert MDP.from_env(env).fingerprint == MDP.from_env("FrozenLake-v1").fingerprint


class Generous(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward + 1, *rest


@pytest.mark.parametrize(
    ("env", "name"),
    [
        (wrappers.TransformReward(FrozenLakeEnv(), lambda reward: -reward), "TransformReward"),
        (wrappers.TransformAction(NoisyGridEnv(), lambda action: 3 - action, None), "TransformAction"),
        (wrappers.TransformObservation(NoisyGridEnv(), lambda state: 0, None), "TransformObservation"),
        (Generous(), "Generous overrides step"),
    ],
)
def test_a_change_to_the_dynamics_is_refused_by_name(env, name):
    for use in (cfrl.solve, papers.run):
        with pytest.raises(ValueError, match=f"{name}.*fedasynq"):
            use(env)


def test_a_subclass_with_its_own_samples_is_honoured():
    class Doubled(NoisyGridEnv):
        def sample_all(self, rng):
            next_state, reward, terminated = super().sample_all(rng=rng)
            return next_state, 2 * reward, terminated

    result = cfrl.run(Doubled(["S.G"], noise_std=0), agents=1, rounds=20, learning_rate=1, seed=0)
    np.testing.assert_allclose(result.q, 2 * cfrl.solve(NoisyGridEnv(["S.G"])), atol=1e-5)


def with_spaces(observations):
    return SimpleNamespace(observation_space=observations, action_space=spaces.Discrete(2))


@pytest.mark.parametrize("algorithm", ["compfedrl", "fedasynq"])
@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("CartPole-v1", "observation_space of CartPole-v1 is continuous.*TransformObservation"),
        (with_spaces(spaces.Sequence(spaces.Discrete(3))), "has a Sequence space"),
        (with_spaces(spaces.Discrete(10**9)), "at most 100,000,000 states"),
        (with_spaces(spaces.Discrete(3)), "must have a toy-text P, a sample_all method, or reset and step"),
        (gymnasium.make_vec("NoisyGrid-v0", 2), "single environment"),
        (NoisyGridEnv, "call it first"),
        (np.ones((2, 2, 2)), "MDP.from_arrays"),
        ((np.ones((1, 1, 1)), np.ones(1)), "MDP.from_arrays"),
        ("Frozenlake-v1", "did you mean 'FrozenLake-v1'"),
        ("absent.npz", "there is no file 'absent.npz'"),
        ([], "empty list"),
        (["S..", "#.G"], r"^env\[0\]: there is no .*layout=rows"),
    ],
)
def test_what_cannot_be_taken_gets_one_sentence(env, message, algorithm):
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        cfrl.run(env, algorithm)
    assert "\n" not in str(caught.value)
    assert ". " not in str(caught.value)


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


def test_a_wrapper_with_its_own_table_is_believed_unless_that_is_the_one_inside():
    lake = gymnasium.make("FrozenLake-v1")
    env, table = Doubled(lake), lake.unwrapped.P
    for env.P in (table, {state: dict(row) for state, row in table.items()}):
        with pytest.raises(ValueError, match="the wrapper Doubled"):
            cfrl.solve(env)
    env.P = {s: {a: [(p, t, 2 * r, e) for p, t, r, e in row[a]] for a in row} for s, row in table.items()}
    np.testing.assert_allclose(cfrl.solve(env), 2 * cfrl.solve(lake))
    assert (cfrl.MDP.from_env(env).start[0], cfrl.MDP.from_env(env).max_steps) == (1, 100)


@pytest.mark.parametrize("in_the_class", [False, True])
def test_a_base_class_of_placeholders_has_no_say(in_the_class):
    class Base:
        def step(self, action):
            raise NotImplementedError("step")

        def reset(self):
            """Begin."""

    class Mine(Base):
        observation_space = action_space = gymnasium.spaces.Discrete(1)

        def step(self, action):
            return 0, 1.0, False, False, {}

        def reset(self):
            return 0, {}

    env = Mine()
    (Mine if in_the_class else env).P = {0: {0: [(1.0, 0, 1.0, False)]}}
    np.testing.assert_allclose(cfrl.solve(env), [[100]])


def test_a_state_that_only_ends_episodes_needs_no_actions():
    table = {0: {0: [(1.0, 1, 1.0, True)], 1: [(0.0, 0, -np.inf, False)]}, 1: {}}
    assert cfrl.solve(SimpleNamespace(P=table)).tolist() == [[1, -np.inf], [0, 0]]
    table[0][1] = [(1.0, 1, 0.0, False)]
    with pytest.raises(ValueError, match="state 1 has no feasible action"):
        cfrl.solve(SimpleNamespace(P=table))
