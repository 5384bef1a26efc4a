"""The return that a result reports comes from fresh episodes."""

import gymnasium
import numpy as np
import pytest
from boxes import Corridor, Treadmill
from gymnasium.wrappers import TimeLimit

import cfrl

SHORT = {"agents": 2, "gamma": 0.5, "rounds": 12, "copies": 2, "local_steps": 4}


class Lottery(gymnasium.Env):
    """One step, whose reward is noise that depends on the action. Every policy is worth `mean`."""

    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Discrete(4)

    def __init__(self, mean=0):
        self.mean = mean

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.np_random.normal(self.mean, size=4)[action], True, False, {}


def test_choosing_the_best_evaluation_does_not_flatter_the_score():
    keywords = SHORT | {"evaluate_every": 1, "features": "fourier", "evaluation_episodes": 1}
    results = [cfrl.run(Lottery(), "linear", seed=seed, **keywords) for seed in range(30)]
    assert np.mean([np.nanmax(result.evaluations) for result in results]) > 0.5
    assert abs(np.mean([result.score.value for result in results])) < 0.12
    assert sum(low < 0 < high for low, high in (result.score.interval for result in results)) >= 26
    assert not any(result.score.differs for result in results)


@pytest.mark.parametrize("algorithm", ["linear", "ppo"])
def test_agents_that_differ_get_the_mean_and_the_worst_of_their_own_worlds(algorithm):
    result = cfrl.run([Lottery(10), Lottery(-20)], algorithm, seed=0, **SHORT)
    low, high = result.score.interval
    assert -6 < low < -5 < high < -4
    np.testing.assert_allclose(result.score.by_agent, [10, -20], atol=1)
    assert "20 fresh episodes); the worst is agent 1's, -" in str(result)


def test_masks_leave_the_score_and_its_interval_as_they_are():
    keywords = SHORT | {"seed": 0, "compressor": "none", "downlink": "none"}
    plain, masked = (
        cfrl.run(Lottery(1e7), "ppo", secure=secure, **keywords).score for secure in (False, True)
    )
    assert masked.interval == pytest.approx(plain.interval, abs=1)
    assert masked.by_agent is None


def test_under_a_robust_rule_no_one_report_sets_the_score():
    worlds = [Lottery(1000), Lottery(), Lottery()]
    assert abs(cfrl.run(worlds, "ppo", seed=0, aggregator="median", **SHORT | {"agents": 3}).score.value) < 1


class Endless(Treadmill):
    def step(self, action):
        return np.zeros(1, np.float32), 1.0, False, False, {}


def test_episodes_run_to_their_time_limit_and_without_one_are_said_to_be_broken_off():
    keywords = SHORT | {"agents": 1, "rounds": 2, "final_episodes": 2, "seed": 0}
    assert cfrl.run(TimeLimit(Endless(), 1200), "ppo", **keywords).score.value == 1200
    assert "of which 2 were broken off" in str(cfrl.run(Endless(), "ppo", **keywords))


def test_the_closing_round_costs_bits_and_is_no_round_of_the_run():
    rounds, keywords = [], SHORT | {"seed": 0, "bounds": (0, 4)}
    scored = cfrl.run(Corridor(), "linear", callback=lambda round, q: rounds.append(round), **keywords)
    unscored = cfrl.run(Corridor(), "linear", final_episodes=0, **keywords)
    assert rounds == list(range(1, 13))
    assert (scored.rounds, unscored.score) == (12, None)
    np.testing.assert_array_equal(scored.q, unscored.q)
    np.testing.assert_array_equal(scored.samples, unscored.samples)
    assert (scored.uplink_bits - unscored.uplink_bits).tolist() == [0] * 12 + [8 + 16 + 10 * 32]
