"""γ = 1, against closed forms and against trying every policy."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from random_mdps import random_mdp
from scipy import sparse
from toy_text import CLIFF

import cfrl
from gym_noisygrid import NoisyGridEnv, generate_maze


def moves(targets, rewards, **keywords):
    """Return the MDP in which action a takes state s to targets[s][a]."""
    return cfrl.MDP.from_arrays(np.eye(len(targets))[targets], rewards, **keywords)


@pytest.mark.parametrize(
    ("env", "value"),
    [
        ("FrozenLake-v1", 14 / 17),
        ("FrozenLake8x8-v1", 1),
        (CLIFF, -13),
        (NoisyGridEnv(generate_maze(21, 21, seed=0)), 1),
        (moves([[1], [1]], [[3], [0]], start=0), 3),  # at rest, though never terminal
        (moves([[0, 1], [1, 1]], [[0, -1], [0, 0]], terminal=[1]), 0),  # better to wait for ever
        (
            moves([[0, 1], [2, 2], [2, 2]], [[0, 5], [-6, -6], [0, 0]], start=0),
            0,
        ),  # a gain that is lost again
        (moves([[1, 1], [0, 2], [2, 2]], [[1, 1], [-1, 4], [0, 0]], start=0), 5),  # a loop that is no use
        (
            moves([[0, 1], [1, 1]], [[-1e-9, -1], [0, 0]], start=0),
            -1,
        ),  # a slow loss, which discounting prefers
    ],
)
def test_the_total_reward_and_a_greedy_policy_that_earns_it(env, value):
    mdp, q = cfrl.MDP.from_env(env), cfrl.solve(env, gamma=1)
    assert mdp.start @ q.max(axis=1) == pytest.approx(value, abs=1e-12)
    assert cfrl.evaluate(env, q.argmax(axis=1), gamma=1).value == pytest.approx(value, abs=1e-12)


def test_the_gamblers_ruin():
    states = 2001
    walk = sparse.diags_array([0.5, 0.5], offsets=[-1, 1], shape=(states, states))
    steps = np.pad(np.ones(states - 2), 1)
    values = cfrl.solve(cfrl.MDP.from_arrays(walk, steps, terminal=[0, states - 1]), gamma=1)[:, 0]
    np.testing.assert_allclose(values, np.arange(states) * np.arange(states)[::-1], rtol=1e-11)


@pytest.mark.parametrize(
    ("mdp", "words"),
    [
        (moves([[1], [1]], [[0], [1]]), "state 1 an episode can go on gaining"),
        (moves([[1], [1]], [[0], [-1]]), "state 1 an episode cannot end"),
        (moves([[0, 1], [1, 1]], [[1e-8, 1], [0, 0]], terminal=[1]), "state 0 an episode can go on gaining"),
        (moves([[1, 2], [0, 2], [2, 2]], [[3, 0], [-2, 0], [0, 0]]), "state . an episode can go on gaining"),
        (moves([[1, 2], [0, 2], [2, 2]], [[1, -9], [-1, -9], [0, 0]]), "state 0 .* never settle"),
    ],
)
def test_an_endless_reward_names_a_state(mdp, words):
    with pytest.raises(ValueError, match=f"not finite: from {words}"):
        cfrl.solve(mdp, gamma=1)


def test_a_long_loop_that_barely_pays_is_found_at_once():
    """One improvement after another would find it a state at a time."""
    states = 30_000
    onwards = np.append(np.roll(np.arange(states), -1), states)
    P = [sparse.eye_array(states + 1, format="csr")[to] for to in (onwards, np.full(states + 1, states))]
    R = np.array([[states, -5]] + [[-1, -5]] * (states - 1) + [[0, 0]])
    with pytest.raises(ValueError, match="gaining for ever"):
        cfrl.solve(cfrl.MDP.from_arrays(P, R, action_first=True, terminal=[states]), gamma=1)


def test_a_policy_is_refused_only_if_an_episode_can_reach_its_endless_loop():
    policy = cfrl.solve(CLIFF).argmax(axis=1)
    policy[0] = 0
    evaluation = cfrl.evaluate(CLIFF, policy, gamma=1)
    assert (evaluation.value, np.flatnonzero(np.isnan(evaluation.values)).tolist()) == (-13, [0])
    with pytest.raises(ValueError, match="from state 36"):
        cfrl.evaluate(CLIFF, np.zeros(48, int), gamma=1)


def best_sums(mdp, doublings):
    """Return the most that any stationary policy earns from each state in 2 ** doublings steps."""
    P = np.zeros((mdp.feasible.size, mdp.states))
    pair = np.repeat(np.arange(mdp.feasible.size), np.diff(mdp.offsets))
    np.add.at(P, (pair, mdp.next_state), mdp.probability * ~mdp.terminated)
    rows = np.array(list(itertools.product(range(mdp.actions), repeat=mdp.states)))
    rows += np.arange(mdp.states) * mdp.actions
    power, total = P[rows], np.bincount(pair, mdp.probability * mdp.reward)[rows][..., None]
    for _ in range(doublings):
        power, total = power @ power, total + power @ total
    return total[..., 0].max(axis=0)


def test_random_problems_against_every_policy():
    rng, solved, refused = np.random.default_rng(0), 0, 0
    for trial in range(200):
        mdp = random_mdp(rng, 4, 2, deterministic=trial % 2, terminating=True)
        mdp = replace(mdp, reward=mdp.reward * (rng.random(mdp.reward.size) < 0.6))
        truth = best_sums(mdp, 24)
        if np.abs(truth).max() > 1e3:
            with pytest.raises(ValueError, match="not finite"):
                cfrl.solve(mdp, gamma=1)
            refused += 1
        else:
            q = cfrl.solve(mdp, gamma=1)
            np.testing.assert_allclose(q.max(axis=1), truth, atol=1e-7)
            np.testing.assert_allclose(cfrl.evaluate(mdp, q.argmax(axis=1), 1).values, truth, atol=1e-7)
            solved += 1
    assert min(solved, refused) > 30
