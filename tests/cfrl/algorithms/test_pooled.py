"""The baseline of all samples in one place."""

import numpy as np
from gymnasium.spaces import Discrete

import cfrl


class Loop:
    """One state and one action, which pays the next of some rewards."""

    observation_space = action_space = Discrete(1)

    def __init__(self, rewards):
        self._rewards = iter(rewards)

    def sample_all(self, rng):
        return np.zeros((1, 1), int), np.full((1, 1), next(self._rewards, 0.0)), np.zeros((1, 1), bool)


def test_it_solves_the_model_of_all_the_samples():
    result = cfrl.run([Loop([1] * 99), Loop([4] * 99)], "pooled", samples=30, gamma=0.9)
    np.testing.assert_allclose(result.q, [[2.5 / (1 - 0.9)]], rtol=1e-5)
    assert result.samples[-1] == 30


def test_its_error_falls_with_the_root_of_the_agents():
    one, many = (
        np.mean(
            [
                cfrl.run("NoisyGrid-5x5-v0", "pooled", agents=n, samples=100, gamma=0.5, seed=seed).rmse[-1]
                for seed in range(4)
            ]
        )
        for n in (1, 25)
    )
    assert 4 < one / many < 6
