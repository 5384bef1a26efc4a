"""Collected episodes follow the problem and the policy, in the kernel and step by step."""

import copy

import gymnasium
import numpy as np
import pytest

import cfrl

P = np.array([[[0.2, 0.8, 0], [0.5, 0, 0.5]], [[0.6, 0.3, 0.1], [0, 0.1, 0.9]], [[0, 0, 1], [0, 0, 1]]])
R = np.array([[0.1, 0.2], [0.3, 0.4], [0, 0]])
POLICY = np.array([[0.75, 0.25], [0.5, 0.5], [1, 0]])


class Played(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(3), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(2))
        return self.state, {}

    def step(self, action):
        reward = R[self.state, action]
        self.state = int((self.np_random.random() >= P[self.state, action].cumsum()[:-1]).sum())
        return self.state, reward, self.state == 2, False, {}


class Sampled(Played):
    def sample_all(self, rng):
        following = (rng.random((3, 2, 1)) >= P.cumsum(axis=2)[..., :-1]).sum(axis=2)
        return following, R, following == 2


@pytest.mark.parametrize("env", [cfrl.MDP.from_arrays(P, R, terminal=[2]), Played(), Sampled()])
def test_frequencies_episodes_and_the_seed(env):
    log = cfrl.collect(env, POLICY, 1500, seed=0, max_steps=3)
    counts = np.zeros(P.shape)
    np.add.at(counts, (log.state, log.action, log.next_state), 1)
    expected = counts.sum(axis=(1, 2))[:, None, None] * POLICY[..., None] * P
    assert (abs(counts - expected) <= 4 * np.sqrt(expected)).all()
    np.testing.assert_allclose(log.reward, R[log.state, log.action], rtol=1e-7)

    frame = log.to_frame()
    assert (frame.episode.nunique(), frame.step.max()) == (1500, 2)
    assert (frame.terminated == (frame.next_state == 2)).all()
    assert (frame.truncated == ((frame.step == 2) & ~frame.terminated)).all()
    assert (frame.state == frame.next_state.shift())[frame.step > 0].all()
    prints = [cfrl.collect(env, episodes=20, seed=seed).fingerprint for seed in (1, 1, 2)]
    assert prints[0] == prints[1] != prints[2]


def test_noise_time_limits_and_infeasible_actions():
    grid = gymnasium.make("NoisyGrid-v0", layout=["S..G"], noise_std=0.2, noise_clip=0.5, max_episode_steps=7)
    log = cfrl.collect(grid, np.zeros(4, int), episodes=10_000, seed=0)
    assert len(log) == 70_000
    assert (log.reward.min(), log.reward.max()) == (-1.5, -0.5)
    assert log.reward.std() == pytest.approx(0.198, abs=0.003)

    endless = cfrl.MDP.from_arrays([[[1], [1]]], [[-np.inf, 1]])
    assert cfrl.collect(endless, episodes=2).action.tolist() == [1] * 2000
    for policy, message in (
        ([0], "infeasible"),
        ([[0, 0.5]], "sum to 1"),
        ([1, 1], "shape"),
        ([2], "0 to 1"),
    ):
        with pytest.raises(ValueError, match=message):
            cfrl.collect(endless, policy)


def test_a_log_stays_read_only_when_it_is_copied():
    log = copy.deepcopy(cfrl.collect("FrozenLake-v1", episodes=2, seed=0))
    with pytest.raises(ValueError, match="read-only"):
        log.state[0] = 99


@pytest.mark.parametrize("env", ["CartPole-v1", gymnasium.make("CartPole-v1").unwrapped])
def test_box_observations_become_measurements(env):
    log = cfrl.collect(env, lambda seen: [0.25, 0.75], episodes=70, seed=0, max_steps=15)
    frame = log.to_frame()
    assert (frame.episode.nunique(), frame.step.max()) == (70, 14)
    assert (frame.propensity == np.where(frame.action == 1, 0.75, 0.25)).all()
    assert frame.action.mean() == pytest.approx(0.75, abs=0.05)
    assert frame.next_state_0.to_numpy() == pytest.approx(frame.state_0 + 0.02 * frame.state_1, abs=1e-6)
    assert (frame.terminated == (frame.next_state_2.abs() > np.radians(12))).all()
    assert (frame.state_3 == frame.next_state_3.shift())[frame.step > 0].all()


def test_the_policies_that_play_box_observations():
    by_rule = cfrl.collect("CartPole-v1", lambda seen: seen[3] > 0, episodes=2, seed=0)
    assert (by_rule.action == (by_rule.measurements[:, 3] > 0)).all()
    assert by_rule.propensity is None
    for policy, message in ((lambda _: 2, "an action of"), (lambda _: [0.5, 0.6], "sum to 1")):
        with pytest.raises(ValueError, match=message):
            cfrl.collect("CartPole-v1", policy)
    with pytest.raises(ValueError, match="must be discrete"):
        cfrl.collect("Pendulum-v1")
