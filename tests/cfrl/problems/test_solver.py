"""`cfrl.solve` against closed forms, exact fractions and QuantEcon."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from quantecon.markov import DiscreteDP
from random_mdps import bellman, mdps, random_mdp
from scipy import sparse

import cfrl
from cfrl.problems.mdp import discounted
from cfrl.problems.mdp.linear import Evaluator
from cython_ext.solver import Bellman, Chain
from gym_noisygrid import NoisyGridEnv, generate_maze


def quantecon_values(mdp, gamma):
    """Return V* by QuantEcon's policy iteration, with one more state for terminated outcomes to lead to."""
    pairs, end = np.flatnonzero(mdp.feasible), mdp.states
    row = np.repeat(np.arange(pairs.size), np.diff(mdp.offsets)[pairs])
    P = np.zeros((pairs.size + 1, end + 1))
    np.add.at(P, (row, np.where(mdp.terminated, end, mdp.next_state)), mdp.probability)
    P[-1, end] = 1
    R = np.bincount(row, mdp.probability * mdp.reward, pairs.size + 1)
    states, actions = np.divmod(np.append(pairs, end * mdp.actions), mdp.actions)
    return DiscreteDP(R, P, gamma, states, actions).solve("policy_iteration").v[:end]


def exact_values(mdp, gamma, policy):
    """Return V* by policy iteration in fractions, starting from `policy`."""
    gamma, states = Fraction(gamma), range(mdp.states)

    def equation(state, action):
        """Return γ times the probability of going on to each state, and the mean reward."""
        pair, row = state * mdp.actions + action, [Fraction(0)] * (mdp.states + 1)
        outcomes = range(mdp.offsets[pair], mdp.offsets[pair + 1])
        total = sum(Fraction(mdp.probability[o]) for o in outcomes)
        for o in outcomes:
            share = Fraction(mdp.probability[o]) / total
            row[mdp.next_state[o]] += 0 if mdp.terminated[o] else gamma * share
            row[-1] += share * Fraction(mdp.reward[o])
        return np.array(row, object)

    options = [{a: equation(s, a) for a in np.flatnonzero(mdp.feasible[s])} for s in states]
    while True:
        system = np.array([options[s][policy[s]] for s in states])
        system[states, states] -= 1
        for s in states:
            pivot = system[s] / system[s, s]
            system -= np.outer(system[:, s], pivot)
            system[s] = pivot
        values = np.append(-system[:, -1], 1)
        policy = [max(options[s], key=lambda a, s=s: options[s][a] @ values) for s in states]
        if all(options[s][policy[s]] @ values == values[s] for s in states):
            return values[:-1].astype(float)


def assert_as_promised(values, truth, mdp, gamma):
    scale = max(np.abs(truth).max(), np.abs(mdp.reward).max())
    assert np.abs(values - truth).max() <= max(1e-12, 1e-15 / (1 - gamma)) * scale


def sparse_mdp(states, successors, seed=0):
    rng, pairs = np.random.default_rng(seed), 3 * states
    probability = rng.dirichlet(np.ones(successors), pairs).ravel()
    columns = rng.integers(states, size=probability.size)
    P = sparse.csr_array((probability, columns, np.arange(pairs + 1) * successors), (pairs, states))
    return cfrl.MDP.from_arrays(P, rng.normal(size=(states, 3)))


@given(mdps(max_states=40, max_actions=6), st.sampled_from([0, 0.3, 0.8, 0.95, 0.999]))
def test_random_mdps_agree_with_quantecon(mdp, gamma):
    q = cfrl.solve(mdp, gamma)
    assert (q.shape, q.dtype) == (mdp.feasible.shape, np.float64)
    np.testing.assert_allclose(q.max(axis=1), quantecon_values(mdp, gamma), rtol=0, atol=2e-12 / (1 - gamma))
    np.testing.assert_allclose(q, bellman(mdp, q, gamma), rtol=0, atol=2e-12 / (1 - gamma))


@pytest.mark.parametrize("successors", [1, 2, 5, 50])
@pytest.mark.parametrize("gamma", [0.8, 0.9999])
def test_larger_random_mdps_agree_with_quantecon(successors, gamma):
    mdp = sparse_mdp(90, successors)
    np.testing.assert_allclose(cfrl.solve(mdp, gamma).max(axis=1), quantecon_values(mdp, gamma), rtol=1e-10)


@given(mdps(max_states=6), st.sampled_from([0.9, 0.999999, 1 - 1e-9]))
def test_the_promised_accuracy_holds_against_fractions(mdp, gamma):
    q = cfrl.solve(mdp, gamma)
    assert_as_promised(q.max(axis=1), exact_values(mdp, gamma, q.argmax(axis=1)), mdp, gamma)


@pytest.mark.parametrize("gamma", [0.9, 0.999999])
@pytest.mark.parametrize("terminating", [False, True])
@pytest.mark.parametrize("reward", [0, 1, -3e30, 1e-30])
def test_equal_rewards(reward, terminating, gamma):
    P = np.random.default_rng(0).dirichlet(np.ones(5), (5, 2))
    if terminating:
        P = np.full((5, 2, 5), 0.2)
    R = np.full((5, 2), reward)
    R[4] *= not terminating
    mdp = cfrl.MDP.from_arrays(P, R, terminal=[4] if terminating else None)
    expected = reward / (1 - gamma * (0.8 if terminating else 1))
    np.testing.assert_allclose(cfrl.solve(mdp, gamma)[:4], expected, rtol=1e-9)


@pytest.mark.parametrize("forwards", [1.0, 0.6])
def test_a_long_ring_near_gamma_one(forwards):
    """The chain mixes as slowly as any, and the Fourier transform diagonalises it."""
    states, gamma = 3000, 0.999999
    ahead = sparse.eye_array(states, format="csr")[np.roll(np.arange(states), -1)]
    rewards = np.random.default_rng(0).normal(size=states)
    mdp = cfrl.MDP.from_arrays(forwards * ahead + (1 - forwards) * ahead.T, rewards)
    turn = np.exp(2j * np.pi * np.arange(states) / states)
    truth = np.fft.ifft(np.fft.fft(rewards) / (1 - gamma * (forwards * turn + (1 - forwards) / turn))).real
    np.testing.assert_allclose(cfrl.solve(mdp, gamma)[:, 0], truth, rtol=0, atol=1e-9 * np.abs(truth).max())


def test_a_corridor_is_worth_a_power_of_gamma():
    length, gamma = 20_000, 0.9999
    values = cfrl.solve(NoisyGridEnv(["S" + "." * (length - 1) + "G"]), gamma).max(axis=1)
    np.testing.assert_allclose(values[:-1], gamma ** np.arange(length)[::-1], rtol=1e-10)


@pytest.mark.parametrize("gamma", [0.8, 0.999999])
def test_a_slippery_maze(gamma):
    mdp = cfrl.MDP.from_env(NoisyGridEnv(generate_maze(7, 11, seed=0), slip=0.3))
    assert_as_promised(cfrl.solve(mdp, gamma).max(axis=1), quantecon_values(mdp, gamma), mdp, gamma)


def test_values_are_right_wherever_float64_holds_them_and_warned_of_beyond():
    q = cfrl.solve(NoisyGridEnv(["S" + "." * 2998 + "G"]), 0.8)
    np.testing.assert_allclose(q.max(axis=1)[:-1], 0.8 ** np.arange(2999)[::-1], rtol=1e-10)
    assert (q.argmax(axis=1)[:-1] == 3).all()
    with pytest.warns(RuntimeWarning, match="policy is arbitrary there; raise gamma"):
        cfrl.solve(NoisyGridEnv(["S" + "." * 3498 + "G"]), 0.8)


@pytest.mark.parametrize("scale", [1e-265, 1e-305])
def test_the_scale_of_the_rewards_changes_no_policy(scale):
    mdp = cfrl.MDP.from_arrays(
        np.eye(3)[[[0, 1], [1, 2], [2, 2]]], scale * np.array([[1, 0], [1, 0], [2, 2]])
    )
    np.testing.assert_allclose(cfrl.solve(mdp, 0.9)[0] / scale, [15.58, 16.2])


def river_swim(states, bank):
    here = np.arange(states)
    left, right = (
        sparse.eye_array(states, format="csr")[np.clip(here + by, 0, states - 1)] for by in (-1, 1)
    )
    R = np.zeros((states, 2))
    R[0, 0], R[-1, 1] = bank, 1
    swim = 0.05 * left + 0.6 * sparse.eye_array(states) + 0.35 * right
    return cfrl.MDP.from_arrays([left, swim], R, action_first=True)


def test_faint_values_keep_their_digits_where_moves_are_random():
    values = cfrl.solve(river_swim(1000, 0), 0.8).max(axis=1)
    fading = np.roots([0.8 * 0.05, 0.8 * 0.6 - 1, 0.8 * 0.35]).min()
    np.testing.assert_allclose(values[20:-1] / values[21:], fading, rtol=1e-7)


@pytest.mark.parametrize("gamma", [0.9999, 0.999999])
def test_a_long_river_takes_few_steps(gamma, monkeypatch):
    steps, note = [], discounted._Progress.note
    monkeypatch.setattr(discounted._Progress, "note", lambda *given: steps.append(0) or note(*given))
    q = cfrl.solve(mdp := river_swim(16_000, 0.005), gamma)
    np.testing.assert_allclose(bellman(mdp, q, gamma), q, rtol=1e-13)
    assert len(steps) < 30


def test_one_huge_penalty_does_not_blur_the_other_values():
    rng = np.random.default_rng(0)
    P, R = rng.dirichlet(np.ones(6), (6, 3)), rng.random((6, 3))
    R[2, 1] = -np.inf
    barred = cfrl.solve(cfrl.MDP.from_arrays(P, R), 0.99)
    R[2, 1] = -1e30
    np.testing.assert_allclose(
        cfrl.solve(cfrl.MDP.from_arrays(P, R), 0.99).max(axis=1), barred.max(axis=1), rtol=1e-12
    )


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("successors", [1, 5])
def test_policy_evaluation_solves_its_system_as_the_policy_changes(successors, ordered):
    """Newton's method would hide a wrong step behind many more of them."""
    mdp, gamma, rng = sparse_mdp(200, successors), 0.999, np.random.default_rng(0)
    P = sparse.csr_array((mdp.probability, mdp.next_state, mdp.offsets), (600, 200))
    evaluator = Evaluator(Bellman(mdp, gamma), ordered)
    for _ in range(3):
        policy, b = rng.integers(3, size=200, dtype=np.int32), rng.normal(1, 1, 200)
        x = evaluator.solve(policy, b, 1e-10)
        np.testing.assert_allclose(x - gamma * P[3 * np.arange(200) + policy] @ x, b, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("successors", "mixes_fast"), [(5, True), (1, False)])
def test_the_quick_method_serves_just_the_chains_that_mix_fast(successors, mixes_fast):
    states = np.arange(500, dtype=np.int32)
    chain = Chain(Bellman(sparse_mdp(500, successors), 0.999999), np.zeros_like(states), states)
    assert (chain.relax(np.random.default_rng(0).random(500), 1e-8) is not None) == mixes_fast


@pytest.mark.parametrize("gamma", [1.1, -0.1, float("nan"), 1 - 1e-14, "0.9"])
def test_a_wrong_gamma_is_named(gamma):
    with pytest.raises((TypeError, ValueError), match="gamma must be"):
        cfrl.solve(random_mdp(np.random.default_rng(0), 2, 2), gamma)
