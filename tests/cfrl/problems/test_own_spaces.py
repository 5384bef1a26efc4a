"""Finite environments whose spaces are not numbered from 0, and those with action masks."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from toy_text import TAXI

import cfrl

SHORT = {"agents": 2, "rounds": 10, "local_steps": 100, "gamma": 0.9, "seed": 0}


class Pointer(gymnasium.Env):
    """Shows one of three elements of a space, and pays for the action with the same place in its list."""

    def __init__(self, observation_space, shown, action_space, right):
        self.observation_space, self.shown = observation_space, shown
        self.action_space, self.right = action_space, right

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.integers(3)
        return self.shown[self.place], {}

    def step(self, action):
        assert action in self.action_space
        return self.shown[self.place], float(np.array_equal(action, self.right[self.place])), True, False, {}


SPACES = [
    (Discrete(3, start=-1), [-1, 0, 1], Discrete(3, start=5), [7, 5, 6]),
    (Tuple([Discrete(2), Discrete(3)]), [(0, 2), (1, 0), (1, 1)], Discrete(3), [2, 0, 1]),
    (
        MultiDiscrete([2, 2]),
        np.array([[0, 1], [1, 0], [1, 1]]),
        MultiDiscrete([2, 2]),
        [[1, 1], [0, 1], [1, 0]],
    ),
    (
        Dict(a=Discrete(2), b=Discrete(2)),
        [{"a": 0, "b": 1}, {"b": 0, "a": 1}, {"a": 1, "b": 1}],
        Discrete(3),
        [1, 2, 0],
    ),
]


@pytest.mark.parametrize("spaces", SPACES)
def test_a_saved_result_acts_in_the_environments_own_terms(spaces, tmp_path):
    env = Pointer(*spaces)
    cfrl.run(env, **SHORT).save(tmp_path / "result.npz")
    result = cfrl.load(tmp_path / "result.npz")
    assert result.config.algorithm == "fedasynq"
    for shown, right in zip(env.shown, env.right, strict=True):
        np.testing.assert_array_equal(result.act(shown), right)
    assert cfrl.evaluate(env, result, episodes=20, seed=0).value == 1
    assert cfrl.collect(env, result, episodes=20, seed=0).reward.min() == 1


def test_a_model_may_be_indexed_by_its_own_elements():
    env = Pointer(
        Tuple([Discrete(2), Discrete(3)]), [(0, 2), (1, 0), (1, 1)], Discrete(3, start=5), [7, 5, 6]
    )
    env.P = {
        shown: {action: [(1.0, shown, float(action == right), True)] for action in (5, 6, 7)}
        for shown, right in zip(env.shown, env.right, strict=True)
    }
    result = cfrl.run(env, agents=2, gamma=0.5, seed=0)
    assert (result.config.algorithm, result.value) == ("compfedrl", pytest.approx(1))
    assert [result.act(shown) for shown in env.shown] == env.right


def test_blackjack_runs_as_it_is():
    result = cfrl.run("Blackjack-v1", agents=2, rounds=2, gamma=0.8, seed=0)
    assert result.q.shape == (32 * 11 * 2, 2)
    assert result.act((20, 10, 0)) == 0


class Barred(gymnasium.Env):
    """Two states in a row. Action 0 would pay more, and is barred in the second."""

    action_space = Discrete(2)

    def __init__(self, where="info"):
        self.where = where
        self.observation_space = Discrete(2)
        if where == "observation":
            self.observation_space = Dict(observation=Discrete(2), action_mask=MultiBinary(2))

    def shown(self):
        mask = {"action_mask": np.int8([self.state == 0, 1])}
        return (self.state, mask) if self.where == "info" else ({"observation": self.state} | mask, {})

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return self.shown()

    def step(self, action):
        assert action == 1 or self.state == 0, "a barred action was taken"
        ends, self.state = self.state == 1, 1
        observation, info = self.shown()
        return observation, 5.0 if action == 0 else -1.0, ends, False, info


class BarredModel(Barred):
    P = tuple(
        [[(1.0, 1, reward, state == 1)] for reward in (5.0, -1.0)] for state in (0, 1)
    )  # fmt: skip


class BarredSimulator(Barred):
    def sample_all(self, rng):
        return np.ones((2, 2), int), np.array([[5.0, -1.0]] * 2), np.array([[False] * 2, [True] * 2])


MASKED = [
    (Barred(), "fedasynq", {"local_steps": 100, "rounds": 10}),
    (Barred("observation"), "fedasynq", {"local_steps": 100, "rounds": 10, "averaging": "equal"}),
    (BarredModel(), "fedasynq", {"local_steps": 100, "rounds": 10}),
    *(
        (env, algorithm, settings)
        for env in (BarredModel(), BarredSimulator())
        for algorithm, settings in {
            "compfedrl": {"rounds": 50, "learning_rate": 0.5, "local_epochs": 1},
            "speedy": {"samples": 100},
            "fewshot": {"samples": 100},
        }.items()
    ),
]


@pytest.mark.parametrize(("env", "algorithm", "settings"), MASKED)
def test_a_barred_action_is_neither_taken_nor_counted_on(env, algorithm, settings):
    result = cfrl.run(env, algorithm, agents=2, gamma=0.5, seed=0, **settings)
    np.testing.assert_allclose(result.q.ravel()[[0, 1, 3]], [4.5, -1.5, -1], atol=0.01)
    assert result.policy.tolist() == [0, 1]


def test_played_policies_keep_to_the_mask():
    assert cfrl.collect(Barred(), episodes=30, seed=0).action[1::2].all()
    assert cfrl.evaluate(Barred(), [0, 0], gamma=0.5, seed=0).value == 4.5


class Shifting(BarredModel):
    def shown(self):
        return self.state, {"action_mask": np.int8([self.state == 0 and self.np_random.integers(2), 1])}


def test_a_mask_that_varies_within_a_state_leaves_only_playing():
    env = Shifting()
    env.np_random = np.random.default_rng(0)
    with pytest.raises(ValueError, match="differs between visits"):
        cfrl.solve(env)


def test_taxis_mask_bars_nothing_of_use_so_its_model_stays_whole():
    assert cfrl.MDP.from_env(TAXI).feasible.all()
