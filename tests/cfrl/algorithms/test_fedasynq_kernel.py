"""The kernel's trajectories have the MDP's distribution, and its table is what they teach."""

import numpy as np
import pytest
from hypothesis import given
from random_mdps import mdps, random_mdp
from scipy import stats

import cfrl
from cfrl.algorithms.fedasynq.behaviour import Behaviours
from cython_ext.trajectories import QLearning, Transitions
from gym_noisygrid import NoisyGridEnv

UNLIKELY = 1e-6
KEY = (0x9E3779B97F4A7C15, 0xD1B54A32D192ED03)


def walk(mdp, steps, behaviour="uniform", q=None, rate=0.25):
    """Return the table, the visits, and the steps' states, actions, rewards and next states."""
    q = np.where(mdp.feasible, 0 if q is None else q, -np.inf).astype(np.float32)
    policies, log = Behaviours(behaviour, mdp.feasible), np.empty((steps, 4))
    learner = QLearning(q, policies.cumulative(0), policies.exploration, 0.9, rate, KEY)
    learner.walk(Transitions(mdp), -1, 0, steps, log)
    state, action, _, to = log.T.astype(int)
    return q, learner.visits, (state, action, log[:, 2], to)


def assert_drawn_from(drawn, probabilities):
    counts, possible = np.bincount(drawn, minlength=len(probabilities)), np.asarray(probabilities) > 0
    assert not counts[~possible].any()
    expected = len(drawn) * np.asarray(probabilities)[possible]
    assert possible.sum() == 1 or stats.chisquare(counts[possible], expected).pvalue > UNLIKELY


@given(mdps())
def test_the_table_is_q_learning_on_one_unbroken_trajectory(mdp):
    q, visits, (state, action, reward, to) = walk(mdp, 300, behaviour=0.5)
    expected = np.where(mdp.feasible, 0, -np.inf)
    assert mdp.feasible[state, action].all()
    for s, a, r, next_state in zip(state, action, reward, to, strict=True):
        expected[s, a] += 0.25 * (
            r + (0 if next_state < 0 else 0.9 * expected[next_state].max()) - expected[s, a]
        )
    np.testing.assert_allclose(q, expected, rtol=0, atol=1e-4)
    np.testing.assert_array_equal(visits, np.bincount(state * mdp.actions + action, minlength=q.size))
    assert ((to[:-1] == state[1:]) | (to[:-1] < 0)).all()


def test_starts_actions_and_outcomes_have_their_probabilities():
    rng = np.random.default_rng(0)
    mdp = random_mdp(rng, 7, 3, terminating=True, infeasible=True)
    policy = rng.uniform(0.2, 1, (7, 3)) * mdp.feasible
    policy /= policy.sum(axis=1, keepdims=True)
    state, action, reward, to = walk(mdp, 300_000, policy)[2]
    assert_drawn_from(state[1:][to[:-1] < 0], mdp.start)
    for s in range(7):
        assert_drawn_from(action[state == s], policy[s])
    for pair in np.flatnonzero(mdp.feasible):
        row, here = slice(*mdp.offsets[pair : pair + 2]), 3 * state + action == pair
        outcome = np.abs(reward[here, None] - mdp.reward[row]).argmin(axis=1)  # each has its own reward
        assert_drawn_from(outcome, mdp.probability[row])
        np.testing.assert_array_equal(to[here], np.where(mdp.terminated, -1, mdp.next_state)[row][outcome])


def test_epsilon_greedy_shares_ties_and_explores_only_what_is_feasible():
    mdp = cfrl.MDP.from_arrays(np.ones((1, 5, 1)), [[0, 0, -np.inf, 0, 0]])
    action = walk(mdp, 50_000, 0.2, q=[[-1, -3, 0, -2, -1]], rate=0)[2][1]
    assert_drawn_from(action, [0.45, 0.05, 0, 0.05, 0.45])


@pytest.mark.parametrize("clip", [None, 0.4])
def test_rewards_get_fresh_clipped_noise(clip):
    mdp = cfrl.MDP.from_env(NoisyGridEnv(["S.G"], noise_std=0.3, noise_clip=clip))
    noise = walk(mdp, 50_000, np.eye(4)[[0, 0, 0]])[2][2] + 1
    bound = (clip or np.inf) - 1e-6
    inside = np.abs(noise) < bound
    assert np.abs(noise).max() <= bound + 2e-6
    assert inside.mean() == pytest.approx(1 - 2 * stats.norm.sf(bound / 0.3), abs=0.01)
    assert (
        stats.kstest(noise[inside], stats.truncnorm(-bound / 0.3, bound / 0.3, scale=0.3).cdf).pvalue
        > UNLIKELY
    )
    for lag in (1, 256):
        assert stats.pearsonr(noise[lag:], noise[:-lag]).pvalue > UNLIKELY


def test_the_time_limit_starts_a_new_episode():
    mdp = cfrl.MDP.from_env(NoisyGridEnv(["S....G"], max_steps=3))
    state, _, _, to = walk(mdp, 7, np.eye(4)[[3] * 6])[2]
    assert (state.tolist(), to.tolist()) == ([0, 1, 2, 0, 1, 2, 0], [1, 2, 3, 1, 2, 3, 1])


@pytest.mark.parametrize(
    "call",
    [
        lambda learner: learner.act(2),
        lambda learner: learner.learn(0, 4, 0, 0, False),
        lambda learner: learner.learn(0, 0, 0, -1, False),
        lambda learner: learner.walk(Transitions(cfrl.MDP.from_env(NoisyGridEnv())), -1, 0, 1),
        lambda learner: learner.walk(Transitions(cfrl.MDP.from_env(NoisyGridEnv(["SG"]))), 2, 0, 1),
    ],
)
def test_indices_outside_the_table_are_refused(call):
    with pytest.raises(ValueError, match="must"):
        call(QLearning(np.zeros((2, 4), np.float32), np.ones((2, 4)), 1, 0.9, 0.1, KEY))
