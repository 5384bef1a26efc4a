"""What the Bellman operator and its sampled form guarantee. Norms are ℓ∞ over the feasible pairs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_mdps import bellman, mdps

import cfrl
from cfrl.problems.mdp.kernel_model import kernel_model
from cfrl.theory import certificate
from cython_ext.batches import AgentStreams, Start, local_progress

seeds, gammas = st.integers(0, 2**32 - 1), st.floats(0, 0.99)


def three_tables(mdp, seed):
    """Return a table, another, and a third that is nowhere below the first."""
    one, other = np.random.default_rng(seed).uniform(-5, 5, (2, *mdp.feasible.shape))
    return [np.where(mdp.feasible, table, 0) for table in (one, other, one + np.abs(other))]


def assert_monotone_contraction(operator, mdp, gamma, seed, slack):
    one, other, higher = three_tables(mdp, seed)
    image = operator(one)[mdp.feasible]
    assert np.abs(operator(other)[mdp.feasible] - image).max() <= gamma * np.abs(other - one).max() + slack
    assert (operator(higher)[mdp.feasible] >= image - slack).all()
    if not mdp.terminated.any():  # a constant shift attains the bound
        shifted = np.where(mdp.feasible, one + 1, 0)
        np.testing.assert_allclose(operator(shifted)[mdp.feasible] - image, gamma, atol=slack)


@given(mdps(), gammas, seeds)
def test_the_bellman_operator_is_a_monotone_contraction_whose_fixed_point_is_solved(mdp, gamma, seed):
    assert_monotone_contraction(lambda q: bellman(mdp, q, gamma), mdp, gamma, seed, 1e-12)
    q_star = cfrl.solve(mdp, gamma)
    np.testing.assert_allclose(bellman(mdp, q_star, gamma), q_star, atol=1e-8)


@given(mdps(), gammas, seeds)
def test_the_sampled_operator_with_its_draws_fixed_is_a_monotone_contraction(mdp, gamma, seed):
    def sampled(q):
        model, streams = kernel_model(mdp), AgentStreams((seed, 1), 0, np.arange(1), 0)
        return q + local_progress(
            [model], Start(model, q.ravel().astype(np.float32), gamma, 1), streams, 1
        ).reshape(q.shape)

    assert_monotone_contraction(sampled, mdp, gamma, seed, 1e-5)


@given(mdps(), gammas, seeds, st.integers(1, 30))
@pytest.mark.filterwarnings("ignore::cfrl.errors.RunWarning")
def test_the_residual_brackets_the_error(mdp, gamma, seed, rounds):
    q0 = three_tables(mdp, seed)[0]
    result = cfrl.run(mdp, gamma=gamma, q0=q0, agents=2, rounds=rounds, learning_rate=0.3, seed=seed)
    residual = np.abs(bellman(mdp, result.q, gamma)[mdp.feasible] - result.q[mdp.feasible]).max()
    bracket = residual / (1 + gamma), residual / (1 - gamma)
    assert bracket[0] - 1e-7 <= result.max_error[-1] <= bracket[1] + 1e-7
    np.testing.assert_allclose(certificate(mdp, result)[:2], bracket, atol=1e-7)
